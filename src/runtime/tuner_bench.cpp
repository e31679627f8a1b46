#include "runtime/tuner_bench.hpp"

#include <chrono>
#include <random>

#include "runtime/backends.hpp"
#include "tt/random_values.hpp"

namespace ttfuse {
namespace {

/// A measurement repeats a call until it takes about this long, so that the clock and the launch do not count.
constexpr double kMeasurementUs = 400;
/// A limit on the copies of the weights, and another on those of x and y.
constexpr size_t kCopyBytes = size_t{256} << 20;
constexpr size_t kMostActivationCopies = 4;

int calls_for(const Engine& engine, const Plan& modelled) {
  const double wanted = kMeasurementUs / modelled.predicted_us;
  if (!engine.device().is_cuda()) return static_cast<int>(std::clamp(wanted, 1.0, 256.0));
  const double affordable = static_cast<double>(kCopyBytes) / static_cast<double>(engine.resident_bytes());
  return static_cast<int>(std::clamp(std::min(wanted, affordable), 2.0, 16.0));
}

/// Zeros would not do: they let a GPU draw less power, and so run at a higher clock.
void fill_random(Device device, const void* values, int64_t count, DType dtype, double deviation) {
  auto* to = static_cast<std::byte*>(const_cast<void*>(values));
  const std::vector<std::byte> period = random_values(std::min(count, kRandomPeriod), dtype, deviation, 0);
  const Backend& backend = backend_of(device);
  backend.copy(to, period.data(), period.size());
  const size_t bytes = count * size_of(dtype);
  for (size_t done = period.size(); done < bytes; done *= 2) backend.copy(to + done, to, std::min(done, bytes - done));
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

/// `first` and `count - 1` copies of it.
std::vector<Buffer> with_copies(Device device, Buffer first, size_t count) {
  std::vector<Buffer> buffers;
  buffers.push_back(std::move(first));
  while (buffers.size() < count) {
    Buffer copy(device, buffers.front().size());
    backend_of(device).copy(copy.data(), buffers.front().data(), copy.size());
    buffers.push_back(std::move(copy));
  }
  return buffers;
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

double wall_us(int calls, const std::function<void(int, Stream)>& call) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) call(i, nullptr);
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
}

}  // namespace

TunerBench::TunerBench(const Engine& engine, const Plan& modelled, size_t workspace_bytes, int threads)
    : engine_(engine),
      calls_(calls_for(engine, modelled)),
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
  timer_ = device.is_cuda() ? cuda::cold_timer(device.index, inputs_.front().data()) : wall_us;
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
