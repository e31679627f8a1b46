#include "runtime/tuner_bench.hpp"

#include <random>

#include "runtime/backends.hpp"
#include "runtime/bench_memory.hpp"
#include "tt/random_values.hpp"

namespace ttfuse {
namespace {

constexpr size_t kMostActivationCopies = 4;

/// Zeros would not do: they let a GPU draw less power, and so run at a higher clock.
void fill_random(Device device, const void* values, int64_t count, DType dtype, double deviation) {
  auto* to = static_cast<std::byte*>(const_cast<void*>(values));
  const std::vector<std::byte> period = random_values(std::min(count, kRandomPeriod), dtype, deviation, 0);
  fill_repeating(device, to, count * size_of(dtype), period);
}

Buffer random_resident(const Engine& engine, int threads) {
  Buffer resident(engine.device(), engine.resident_bytes());
  const Weights held = engine.weights_in(resident.data());
  for (const CoreView& core : held.cores)
    fill_random(held.device, core.data, core.shape.elements(), held.dtype, neutral_deviation(core.shape));
  if (held.bias != nullptr) fill_random(held.device, held.bias, engine.spec().shape.out_features(), engine.dtype(), 1);
  engine.pack(resident.data(), nullptr, threads);
  return resident;
}

/// The highest rank for a call, or ranks drawn evenly from the allowed ones for its tokens.
Buffer random_ranks(const Engine& engine, const Plan& plan) {
  if (plan.rank_source == RankSource::host) return {};
  std::vector<int32_t> ranks(1, static_cast<int32_t>(plan.rank));
  if (plan.rank_source == RankSource::per_token) {
    const std::vector<int64_t>& declared = engine.spec().ranks;
    std::mt19937 random(0);
    ranks.resize(plan.tokens);
    for (int32_t& rank : ranks) {
      const auto drawn = static_cast<int64_t>(random());
      rank = static_cast<int32_t>(declared.empty() ? 1 + drawn % plan.rank
                                                   : std::min(declared[drawn % declared.size()], plan.rank));
    }
  }
  Buffer buffer(engine.device(), ranks.size() * sizeof(int32_t));
  buffer.upload(ranks.data());
  return buffer;
}

}  // namespace

TunerBench::TunerBench(const Engine& engine, const Plan& modelled, size_t workspace_bytes, int threads)
    : engine_(engine),
      calls_(measured_calls(engine.device(), modelled.predicted_us, engine.resident_bytes())),
      workspace_(engine.device(), workspace_bytes),
      ranks_(random_ranks(engine, modelled)),
      call_{.tokens = modelled.tokens,
            .rank = modelled.rank,
            .workspace = workspace_.data(),
            .workspace_bytes = workspace_bytes,
            .threads = threads,
            .rank_source = modelled.rank_source,
            .device_ranks = reinterpret_cast<const int32_t*>(ranks_.data())} {
  const Device device = engine.device();
  const Shape& shape = engine.spec().shape;
  const size_t copies = device.is_cuda() ? calls_ : 1;
  residents_ = with_copies(device, random_resident(engine, threads), copies);

  const size_t column_bytes = call_.tokens * size_of(engine.dtype());
  Buffer x(device, column_bytes * shape.in_features());
  Buffer y(device, column_bytes * shape.out_features());
  fill_random(device, x.data(), call_.tokens * shape.in_features(), engine.dtype(), 1);
  const size_t rotation = std::min({copies, kMostActivationCopies, kCopyBytes / (x.size() + y.size())});
  inputs_ = with_copies(device, std::move(x), rotation);
  outputs_ = with_copies(device, std::move(y), rotation);
  backend_of(device).synchronize();
  timer_ = call_timer(device, inputs_.front().data());
}

double TunerBench::time_us(const Plan& plan) const {
  return timer_(calls_, [&](int i, Stream stream) {
    Call call = call_;
    call.x = inputs_[i % inputs_.size()].data();
    call.y = outputs_[i % outputs_.size()].data();
    call.stream = stream;
    engine_.run(plan, residents_[i % residents_.size()].data(), call);
  });
}

}  // namespace ttfuse
