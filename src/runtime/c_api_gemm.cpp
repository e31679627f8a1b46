#include "runtime/c_boundary.hpp"
#include "ttfuse/scaled_gemm.hpp"

struct ttfuse_gemm_runner : ttfuse::ScaledGemmRunner {
  using ScaledGemmRunner::ScaledGemmRunner;
};

namespace {

using namespace ttfuse;
using namespace ttfuse::c_api;

static_assert(TTFUSE_BEST_ALGORITHM == kBestAlgorithm);

constexpr std::array kScalings{Scaling::checked, Scaling::unchecked, Scaling::given};

Site to_site(const ttfuse_site* site) {
  return site == nullptr ? Site{} : Site{to_device(site->device), site->stream, to_threads(site->threads)};
}

GemmCall to_call(const ttfuse_gemm_call* call) {
  const auto& [a, b, alpha, c, workspace, workspace_bytes, stream, threads] = checked(call, "call");
  return {to_matrix(a), to_matrix(b), alpha, c, workspace, workspace_bytes, stream, to_threads(threads)};
}

}  // namespace

ttfuse_status ttfuse_block_scale_bytes(ttfuse_format format, int64_t rows, int64_t columns, size_t* bytes) {
  return guarded([&] { checked(bytes, "bytes") = block_scale_bytes(to_format(format), rows, columns); });
}

ttfuse_status ttfuse_swizzle_block_scales(const void* plain, int64_t rows, int64_t columns, void* swizzled) {
  return guarded([&] { swizzle_block_scales(plain, rows, columns, swizzled); });
}

ttfuse_status ttfuse_quantize_matrix(const ttfuse_quantize_call* call, const ttfuse_site* site) {
  return guarded([&] {
    const auto& [format, rows, columns, values, dtype, codes, block_scales, bytes, scale, scaling] =
        checked(call, "call");
    quantize_matrix({to_format(format), rows, columns, values, to_dtype(dtype), codes, block_scales, bytes, scale,
                     from_code(kScalings, scaling, "scaling")},
                    to_site(site));
  });
}

ttfuse_status ttfuse_dequantize_matrix(const ttfuse_quantized_matrix* matrix, const float* scale, void* values,
                                       ttfuse_dtype dtype, const ttfuse_site* site) {
  return guarded(
      [&] { dequantize_matrix(to_matrix(checked(matrix, "matrix")), scale, values, to_dtype(dtype), to_site(site)); });
}

ttfuse_status ttfuse_gemm_runner_create(ttfuse_device device, ttfuse_dtype out_dtype, ttfuse_gemm_runner** runner) {
  return guarded([&] {
    checked(runner, "runner") = nullptr;
    *runner = new ttfuse_gemm_runner(to_device(device), to_dtype(out_dtype));
  });
}

void ttfuse_gemm_runner_destroy(ttfuse_gemm_runner* runner) { delete runner; }

ttfuse_status ttfuse_get_num_heuristic_algos(const ttfuse_gemm_runner* runner, const ttfuse_gemm_call* call,
                                             int32_t* count) {
  return guarded([&] {
    checked(count, "count") =
        static_cast<int32_t>(checked(runner, "runner").get_num_heuristic_algos(to_call(call).shape()));
  });
}

ttfuse_status ttfuse_gemm_workspace_bytes(const ttfuse_gemm_runner* runner, const ttfuse_gemm_call* call, int32_t algo,
                                          size_t* bytes) {
  return guarded(
      [&] { checked(bytes, "bytes") = checked(runner, "runner").workspace_bytes(to_call(call).shape(), algo); });
}

ttfuse_status ttfuse_tune_gemm(const ttfuse_gemm_runner* runner, const ttfuse_gemm_call* call,
                               ttfuse_gemm_tuning* tuning) {
  return guarded([&] {
    const GemmCall given = to_call(call);
    const auto [winner, first_us, winner_us] = checked(runner, "runner").tune(given.shape(), given.threads);
    if (tuning != nullptr) *tuning = {static_cast<int32_t>(winner), first_us, winner_us};
  });
}

ttfuse_status ttfuse_run_gemm(const ttfuse_gemm_runner* runner, const ttfuse_gemm_call* call, int32_t algo) {
  return guarded([&] { checked(runner, "runner").run_gemm(to_call(call), algo); });
}
