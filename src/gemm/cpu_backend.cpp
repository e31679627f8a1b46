#include <fmt/format.h>

#include <map>
#include <mutex>

#include "cpu/backend.hpp"
#include "formats/block.hpp"
#include "gemm/backend.hpp"
#include "gemm/cpu_product.hpp"

namespace ttfuse::cpu {
namespace {

// Rough rates of one thread, which only decide whether to wake the others.
constexpr double kValuesPerUs = 4000;
constexpr double kMultiplyAddsPerUs = 100000;

/// Calls `work` with each thread's rows.
template <class Work>
void share_rows(int64_t rows, int64_t columns, const Site& site, const Work& work) {
  with_team(site.threads, static_cast<double>(rows * columns) / kValuesPerUs,
            [&](const Team& team) { work(team.share(rows)); });
}

class CpuGemmBackend final : public GemmBackend {
 public:
  explicit CpuGemmBackend(const Kernels& kernels) : kernels_(kernels), code_kernels_(code_kernels(kernels.target)) {}

  void find_scale(const QuantizeCall& call, const Site& site) const override {
    std::mutex mutex;
    int32_t largest = 0;
    share_rows(call.rows, call.columns, site, [&](Range rows) {
      const int32_t own = code_kernels_.largest(call, rows);
      const std::lock_guard lock(mutex);
      largest = std::max(largest, own);
    });
    *call.scale =
        formats::with_codec(call.format, [&]<class Codec>(Codec) { return formats::tensor_scale<Codec>(largest); });
  }

  [[nodiscard]] float read_scale(const float* scale, Stream /*stream*/) const override { return *scale; }

  void encode(const QuantizeCall& call, const Site& site) const override {
    std::fill_n(static_cast<std::byte*>(call.block_scales), call.block_scale_bytes, std::byte{});
    share_rows(call.rows, call.columns, site, [&](Range rows) { code_kernels_.encode(call, rows); });
  }

  void decode(const QuantizedMatrix& matrix, const float* scale, void* values, DType dtype,
              const Site& site) const override {
    share_rows(matrix.rows, matrix.columns, site,
               [&](Range rows) { code_kernels_.decode(matrix, scale == nullptr ? 1 : *scale, values, dtype, rows); });
  }

  [[nodiscard]] GemmAlgorithms algorithms(const GemmShape& shape, DType /*out_dtype*/) const override {
    // Dot products decode B again for every few rows, so with many rows they are not worth timing.
    constexpr int64_t kMostRowsForDots = 32;
    std::vector<int64_t> blocks(kRowBlocks.begin() + (shape.m > kMostRowsForDots ? 1 : 0), kRowBlocks.end());
    const auto first = std::ranges::lower_bound(blocks, std::min(shape.m, blocks.back()));
    std::rotate(blocks.begin(), first, first + 1);
    GemmAlgorithms found;
    for (const int64_t rows : blocks) found.listed.push_back({.identity = {rows}});
    return found;
  }

  void multiply(const GemmCall& call, DType out_dtype, const GemmAlgorithm& algorithm) const override {
    const auto b_values = static_cast<double>(call.b.rows * call.b.columns);
    const ScaledProduct product{kernels_, code_kernels_, call, out_dtype, algorithm.identity[0]};
    with_team(call.threads, b_values * static_cast<double>(call.a.rows + kMaxDotRows) / kMultiplyAddsPerUs,
              [&](const Team& team) { multiply_share(product, team); });
  }

 private:
  const Kernels& kernels_;
  CodeKernels code_kernels_;
};

}  // namespace

const GemmBackend& gemm_backend() {
  static std::mutex mutex;
  static auto& backends = *new std::map<const Backend*, CpuGemmBackend>;
  const Backend& chosen = backend();
  const std::lock_guard lock(mutex);
  if (const auto found = backends.find(&chosen); found != backends.end()) return found->second;
  // A backend's name ends in its instruction set.
  const auto kernels = std::ranges::find_if(supported_kernels(), [name = chosen.name()](const Kernels& candidate) {
    return name.ends_with(fmt::format("({})", candidate.target));
  });
  return backends.try_emplace(&chosen, *kernels).first->second;
}

}  // namespace ttfuse::cpu
