#include "cpu/backend.hpp"

#include <hwy/timer.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <new>
#include <vector>

#include "cpu/cascade.hpp"
#include "cpu/multiply.hpp"
#include "cpu/pack.hpp"
#include "cpu/schedule.hpp"
#include "cpu/two_gemms.hpp"
#include "plan/cpu_model.hpp"
#include "tt/check.hpp"
#include "ttfuse/engine.hpp"

namespace ttfuse::cpu {
namespace {

constexpr std::align_val_t kAlignment{Engine::kResidentAlignment};

// These are not inlined, so that a tactic's stack holds only its own scratch.

[[gnu::noinline]] void run_two_gemms(const Job& job, Factors& factors, const Team& team, PartialSums& partials) {
  TwoGemms contraction(job, factors);
  run_share(job, contraction, team, partials);
}

[[gnu::noinline]] void run_chain(const Job& job, int64_t rank, const Team& team, PartialSums& partials) {
  MergedFactors factors(job, rank);
  run_two_gemms(job, factors, team, partials);
}

[[gnu::noinline]] void run_cascade(const Job& job, int64_t rank, Factors& factors, const void* pack, const Team& team,
                                   PartialSums& partials) {
  const CascadePack layout = cascade_pack(job.kernels, job.operands, job.factors, rank);
  Cascade contraction(job, factors, layout, static_cast<const float*>(pack));
  run_share(job, contraction, team, partials);
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Kernels& kernels) : kernels_(kernels), model_(kernels.traits) {}

  [[nodiscard]] std::string_view target() const { return kernels_.target; }
  [[nodiscard]] const CostModel& cost_model() const override { return model_; }

  [[nodiscard]] std::string name() const override {
    std::array<char, 100> brand{};
    const std::string_view chip = hwy::platform::GetCpuString(brand.data()) ? brand.data() : "CPU";
    return fmt::format("{} ({})", chip.substr(0, chip.find_last_not_of(' ') + 1), target());
  }

  void pack(const Operands& operands, const PackLayout& layout, void* pack, Stream /*stream*/,
            int threads) const override {
    constexpr double kBytesPerUs = 8000;
    with_team(threads, static_cast<double>(layout.bytes) / kBytesPerUs,
              [&](const Team& team) { pack_halves(kernels_, team, operands, layout, static_cast<float*>(pack)); });
  }

  void run(const Plan& plan, const Operands& operands, const void* pack, const Call& call) const override {
    const bool rebuilds = plan.tactic == Tactic::rebuild;
    const Factoring factors = rebuilds ? as_dense(plan.factors) : plan.factors;
    const int64_t padded_m = plan.pack ? plan.pack->padded_m : default_padded_m(kernels_.traits, factors.m);
    const Job job{kernels_, operands, call, factors, padded_m, plan.tiling, plan.tactic == Tactic::cascade};
    PartialSums partials;
    with_team(call.threads, plan.predicted_us, [&](const Team& team) {
      if (plan.tactic == Tactic::chain) return run_chain(job, plan.rank, team, partials);
      if (rebuilds) {
        pack_dense(kernels_, team, operands, plan, static_cast<float*>(call.workspace));
        team.barrier();
      }
      PackedFactors packed({kernels_.traits, operands.dtype, plan.pack ? plan.pack->factors : factors, padded_m},
                           rebuilds ? call.workspace : pack);
      if (job.cascades) return run_cascade(job, plan.rank, packed, pack, team, partials);
      run_two_gemms(job, packed, team, partials);
    });
  }

  void multiply(std::span<const Product> products, Stream /*stream*/, int threads) const override {
    for (const Product& product : products) {
      const double us =
          model_.multiply_us(product.a.dtype, product.c.rows.count(), product.c.columns.count(), product.depth());
      with_team(threads, us, [&](const Team& team) { cpu::multiply(kernels_, team, product); });
    }
  }

  void copy_rows(const RowCopy& copy, Stream /*stream*/) const override {
    for (int64_t i = 0; i < std::ssize(copy.rows); ++i) {
      std::memcpy(copy.to.row(copy.gathers ? i : copy.rows[i]), copy.from.row(copy.gathers ? copy.rows[i] : i),
                  copy.to.row_bytes());
    }
  }

  [[nodiscard]] void* allocate(size_t bytes) const override {
    void* memory = ::operator new(bytes, kAlignment, std::nothrow);
    if (memory == nullptr) fail(ErrorKind::out_of_memory, "the cpu has no room for {} bytes", bytes);
    return memory;
  }
  void free(void* memory) const noexcept override { ::operator delete(memory, kAlignment); }
  void copy(void* to, const void* from, size_t bytes) const override { std::memcpy(to, from, bytes); }

  [[nodiscard]] double time_us(const std::function<void(Stream)>& call) const override {
    using Clock = std::chrono::steady_clock;
    constexpr size_t kLeastCalls = 5;
    const auto deadline = Clock::now() + std::chrono::milliseconds(50);
    std::vector<double> times;
    while (times.size() < kLeastCalls || Clock::now() < deadline) {
      const auto start = Clock::now();
      call(nullptr);
      times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    }
    const auto median = times.begin() + std::ssize(times) / 2;
    std::ranges::nth_element(times, median);
    return *median;
  }

 private:
  const Kernels& kernels_;
  CpuModel model_;
};

}  // namespace

const Backend& backend() {
  static const std::vector<CpuBackend> backends(supported_kernels().begin(), supported_kernels().end());
  const char* wanted = std::getenv("TTFUSE_CPU_TARGET");
  if (wanted == nullptr || *wanted == 0) return backends.front();
  const auto found = std::ranges::find(backends, wanted, &CpuBackend::target);
  if (found == backends.end()) {
    std::vector<std::string_view> targets;
    std::ranges::transform(backends, std::back_inserter(targets), &CpuBackend::target);
    fail(ErrorKind::device, "TTFUSE_CPU_TARGET is {}, expected one that this cpu runs: {}", wanted,
         fmt::join(targets, ", "));
  }
  return *found;
}

}  // namespace ttfuse::cpu
