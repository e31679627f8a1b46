// Checks and times the likely plans of each case on the GPU, with cold weights, and prints them as CSV.
// Usage: calibrate_sweep bf16|f32 MOST_PLANS_A_CASE LAYERS.csv...
#include <cmath>
#include <iostream>

#include "cases.hpp"
#include "cuda/backend.hpp"
#include "cuda/timer.hpp"
#include "plan/shortlist.hpp"
#include "tt/random_values.hpp"
#include "ttfuse/device.hpp"

namespace ttfuse::calibrate {
namespace {

constexpr int kMostCalls = 16;

std::vector<Plan> likely_plans(const CostModel& model, const Case& c, DType dtype, size_t most) {
  std::vector<Plan> plans = shortlist(packed_plans(model, c, dtype), most);
  if (plans.empty()) throw std::runtime_error(c.name + " has no pack that is small enough to time");
  if (plans.front().predicted_us > 60) plans.resize(std::min(plans.size(), most / 4));
  return plans;
}

class Bench {
 public:
  Bench(const Case& c, DType dtype)
      : case_(c),
        dtype_(dtype),
        x_bytes_(c.tokens * c.shape.in_features() * size_of(dtype)),
        y_bytes_(c.tokens * c.shape.out_features() * size_of(dtype)),
        x_(kGpu, kRotation * x_bytes_),
        y_(kGpu, kRotation * y_bytes_),
        packs_(kGpu, kMostCalls * kMostPackBytes),
        timer_(x_.data()) {
    std::vector<std::vector<std::byte>> values;
    Weights host{.cores = {}, .dtype = dtype};
    for (const CoreShape& core : c.shape.cores()) {
      const auto& bytes =
          values.emplace_back(random_values(core.elements(), dtype, neutral_deviation(core), values.size()));
      host.cores.push_back(CoreView::contiguous(bytes.data(), core));
      buffers_.emplace_back(kGpu, bytes.size()).upload(bytes.data());
      cores_.push_back(CoreView::contiguous(buffers_.back().data(), core));
    }
    const auto x = random_values(c.tokens * c.shape.in_features(), dtype, 1, kMaxCores);
    for (int i = 0; i < kRotation; ++i) backend_.copy(x_.data() + i * x_bytes_, x.data(), x_bytes_);
    std::vector<double> last_row(c.shape.in_features());
    convert(&x[x_bytes_ - x_bytes_ / c.tokens], dtype, last_row.data(), DType::f64, std::ssize(last_row));
    expected_ = reference(host, last_row);
  }

  void measure(const Plan& plan) {
    const Operands operands{cores_, dtype_, dtype_, nullptr};
    const size_t stride = pack_of(plan).bytes + kPackAlignment - pack_of(plan).bytes % kPackAlignment;
    if (packed_ != plan.pack) {
      for (int i = 0; i < kMostCalls; ++i)
        backend_.pack(operands, pack_of(plan), packs_.data() + i * stride, nullptr, 0);
      packed_ = plan.pack;
    }
    if (workspace_.size() < plan.workspace_bytes) workspace_ = Buffer(kGpu, plan.workspace_bytes);
    std::vector<std::byte> row(y_bytes_ / case_.tokens, std::byte{0xff});
    std::byte* last_row = y_.data() + y_bytes_ - row.size();
    backend_.copy(last_row, row.data(), row.size());
    const auto call = [&](int i, Stream stream) {
      backend_.run(plan, operands, packs_.data() + i * stride,
                   {.x = x_.data() + i % kRotation * x_bytes_,
                    .y = y_.data() + i % kRotation * y_bytes_,
                    .tokens = case_.tokens,
                    .x_stride = case_.shape.in_features(),
                    .workspace = workspace_.data(),
                    .workspace_bytes = plan.workspace_bytes,
                    .stream = stream});
    };
    const double us = timer_.us(case_.tokens > 600 ? kRotation : kMostCalls, call);
    backend_.copy(row.data(), last_row, row.size());
    std::cout << fmt::format("{},{},{:.2f},{:.2f},{:.1e}\n",
                             case_label(case_, dtype_, dynamic_cast<const GpuModel&>(backend_.cost_model()).traits()),
                             label(plan), plan.predicted_us, us, error_of(row));
  }

 private:
  static constexpr Device kGpu = Device::cuda();
  static constexpr int kRotation = 4;

  [[nodiscard]] double error_of(const std::vector<std::byte>& row) const {
    std::vector<double> found(expected_.size());
    convert(row.data(), dtype_, found.data(), DType::f64, std::ssize(found));
    double error = 0;
    double norm = 0;
    for (size_t i = 0; i < found.size(); ++i) {
      error += std::pow(found[i] - expected_[i], 2);
      norm += std::pow(expected_[i], 2);
    }
    return std::sqrt(error / norm);
  }

  const Backend& backend_ = cuda::backend(0);
  const Case& case_;
  DType dtype_;
  size_t x_bytes_, y_bytes_;
  Buffer x_, y_, packs_, workspace_;
  cuda::ColdTimer timer_;
  std::vector<Buffer> buffers_;
  std::vector<CoreView> cores_;
  std::vector<double> expected_;
  std::optional<PackLayout> packed_;
};

void sweep(const std::vector<std::string>& arguments) {
  const DType dtype = arguments.at(0) == "f32" ? DType::f32 : DType::bf16;
  for (const std::string& path : std::span(arguments).subspan(2)) {
    for (const Case& c : read_cases(path)) {
      std::vector<Plan> plans = likely_plans(cuda::backend(0).cost_model(), c, dtype, std::stoul(arguments.at(1)));
      std::ranges::stable_sort(plans, {}, [](const Plan& plan) {
        return std::tuple(pack_of(plan).bytes, pack_of(plan).format, plan.factors.first);
      });
      Bench bench(c, dtype);
      for (const Plan& plan : plans) bench.measure(plan);
      std::cout.flush();
    }
  }
}

}  // namespace
}  // namespace ttfuse::calibrate

int main(int count, char** arguments) {
  return ttfuse::calibrate::run_main(ttfuse::calibrate::sweep, count, arguments);
}
