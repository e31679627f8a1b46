#include "cpu/backend.hpp"

#include <chrono>
#include <cmath>
#include <cstring>
#include <new>
#include <vector>

#include "plan/cpu_model.hpp"
#include "tt/check.hpp"
#include "ttfuse/engine.hpp"

namespace ttfuse::cpu {
namespace {

constexpr std::align_val_t kAlignment{Engine::kResidentAlignment};

class CpuBackend final : public Backend {
 public:
  [[nodiscard]] std::string name() const override { return "CPU"; }
  [[nodiscard]] const CostModel& cost_model() const override { return model_; }

  void pack(const Operands&, const PackLayout&, void*, Stream, int) const override {}
  void run(const Plan& plan, const Operands& operands, const void*, const Call& call) const override {
    const Weights weights{{operands.cores.begin(), operands.cores.end()}, operands.core_dtype};
    const int64_t in = weights.shape().in_features();
    const int64_t out = weights.shape().out_features();
    const auto read = [&](const void* from, int64_t at, int64_t count) {
      std::vector<double> values(count);
      const auto* bytes = static_cast<const std::byte*>(from);
      if (from) convert(bytes + at * size_of(operands.dtype), operands.dtype, values.data(), DType::f64, count);
      return values;
    };
    const auto bias = read(operands.bias, 0, out);
    for (int64_t t = 0; t < call.tokens; ++t) {
      auto y = reference(weights, read(call.x, t * call.x_stride, in), plan.rank);
      const auto residual = read(call.residual, t * out, out);
      for (int64_t i = 0; i < out; ++i) {
        double v = y[i] + bias[i];
        if (call.activation == Activation::relu && v < 0) v = 0;
        if (call.activation == Activation::gelu) v *= std::erfc(-v / std::sqrt(2.0)) / 2;
        if (call.activation == Activation::silu) v /= 1 + std::exp(-v);
        y[i] = v + residual[i];
      }
      convert(y.data(), DType::f64, static_cast<std::byte*>(call.y) + t * out * size_of(operands.dtype), operands.dtype,
              out);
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
  CpuModel model_;
};

}  // namespace

const Backend& backend() {
  static const CpuBackend instance;
  return instance;
}

}  // namespace ttfuse::cpu
