#include "ttfuse/scaled_gemm.hpp"

#include <torch/csrc/stable/library.h>

#include <map>
#include <mutex>

#include "quantized_matrix.hpp"
#include "tt/check.hpp"

namespace ttfuse::pytorch {
namespace {

/// For results like `out`. It lives as long as the process.
const ScaledGemmRunner& gemm_runner(const Tensor& out) {
  static std::mutex mutex;
  static auto& runners = *new std::map<std::tuple<Device::Kind, int, DType>, ScaledGemmRunner>;
  const Device device = device_of(out);
  const DType dtype = dtype_of("the output", out);
  const std::lock_guard lock(mutex);
  return runners.try_emplace({device.kind, device.index, dtype}, device, dtype).first->second;
}

GemmShape shape_for(const Tensor& a, const Tensor& b) {
  const GemmCall call{outline_of("a", a), outline_of("b", b)};
  check_device("b", b, "a", a);
  require(call.a.format != call.b.format || call.a.columns == call.b.columns,
          "a has k = {} and b has k = {}, expected the same: b is n x k, like nn.Linear's weight", call.a.columns,
          call.b.columns);
  return call.shape();
}

void scaled_gemm_into(const Tensor& out, const Tensor& a, const Tensor& b, const OptionalTensor& a_scales,
                      const OptionalTensor& b_scales, const Tensor& alpha, int64_t algo) {
  const GemmShape shape = shape_for(a, b);
  check_device("out", out, "a", a);
  check_shape("out", out, std::array{shape.m, shape.n});
  require(out.is_contiguous(), "out has strides {}, expected a contiguous tensor", out.strides());
  const ScaledGemmRunner& runner = gemm_runner(out);
  // Settled here, so that another thread's tuning cannot come between the workspace and the run.
  if (algo == kBestAlgorithm) algo = runner.best_algo(shape);
  const HeldMatrix held_a("a", a, a_scales);
  const HeldMatrix held_b("b", b, b_scales);
  const Tensor held_alpha = as_operand(alpha);
  const Site site = site_of(a);
  GemmCall call{.a = held_a.view(),
                .b = held_b.view(),
                .alpha = scalar_of("alpha", held_alpha, "a", a),
                .c = out.mutable_data_ptr(),
                .workspace_bytes = runner.workspace_bytes(shape, algo),
                .stream = site.stream,
                .threads = site.threads};
  // PyTorch's allocator reuses it, later on the same stream, and gives a captured graph memory of its own.
  OptionalTensor workspace;
  if (call.workspace_bytes > 0)
    call.workspace = workspace.emplace(allocate_bytes(call.workspace_bytes, a)).mutable_data_ptr();
  runner.run_gemm(call, algo);
}

Tensor scaled_gemm(const Tensor& a, const Tensor& b, const OptionalTensor& a_scales, const OptionalTensor& b_scales,
                   const Tensor& alpha, ScalarType out_dtype, int64_t algo) {
  Tensor out = allocate(std::array{outline_of("a", a).rows, outline_of("b", b).rows}, out_dtype, a);
  scaled_gemm_into(out, a, b, a_scales, b_scales, alpha, algo);
  return out;
}

const ScaledGemmRunner& gemm_runner(ScalarType out_dtype, const Tensor& neighbour) {
  return gemm_runner(allocate(std::array<int64_t, 1>{0}, out_dtype, neighbour));
}

/// How many there are, and the best.
std::tuple<int64_t, int64_t> scaled_gemm_algos(const Tensor& a, const Tensor& b, ScalarType out_dtype) {
  const GemmShape shape = shape_for(a, b);
  const ScaledGemmRunner& runner = gemm_runner(out_dtype, a);
  return {runner.get_num_heuristic_algos(shape), runner.best_algo(shape)};
}

std::tuple<int64_t, double, double> tune_scaled_gemm(const Tensor& a, const Tensor& b, ScalarType out_dtype) {
  const auto [winner, first_us, winner_us] = gemm_runner(out_dtype, a).tune(shape_for(a, b), current_threads());
  return {winner, first_us, winner_us};
}

void add_gemm_kernels(torch::stable::detail::StableLibrary& library) {
  library.impl("scaled_gemm", TORCH_BOX(&scaled_gemm));
  library.impl("scaled_gemm_into", TORCH_BOX(&scaled_gemm_into));
  library.impl("scaled_gemm_algos", TORCH_BOX(&scaled_gemm_algos));
  library.impl("tune_scaled_gemm", TORCH_BOX(&tune_scaled_gemm));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ttfuse, library) {
  library.def(
      "scaled_gemm(Tensor a, Tensor b, Tensor? a_scales, Tensor? b_scales, Tensor alpha, ScalarType out_dtype,"
      " int algo) -> Tensor");
  library.def(
      "scaled_gemm_into(Tensor(a!) out, Tensor a, Tensor b, Tensor? a_scales, Tensor? b_scales, Tensor alpha,"
      " int algo) -> ()");
  library.def("scaled_gemm_algos(Tensor a, Tensor b, ScalarType out_dtype) -> (int, int)");
  library.def("tune_scaled_gemm(Tensor a, Tensor b, ScalarType out_dtype) -> (int, float, float)");
}

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CPU, library) { add_gemm_kernels(library); }

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CUDA, library) { add_gemm_kernels(library); }

}  // namespace ttfuse::pytorch
