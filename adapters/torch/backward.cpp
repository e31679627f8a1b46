// The operators of a training step.
#include <torch/csrc/stable/library.h>

#include "linear.hpp"

namespace ttfuse::pytorch {
namespace {

/// An operator of its own, because a registered gradient costs every call microseconds of Python, even under no_grad.
Tensor linear_with_grad(const Tensor& x, const Cores& cores, const OptionalTensor& bias, const Integers& ranks,
                        Rank rank, const OptionalTensor& residual, const OptionalTensor& device_ranks) {
  return linear(x, cores, bias, ranks, rank, static_cast<int64_t>(Activation::none), residual, device_ranks);
}

/// Returns the gradients that are wanted, of x, of each core and of the bias. Those of the cores are if x is given.
std::vector<Tensor> linear_backward(const Tensor& y_grad, const OptionalTensor& x, const Cores& cores,
                                    const Integers& ranks, Rank rank, const OptionalTensor& device_ranks, bool of_x,
                                    bool of_bias) {
  const LayerSpec layer = layer_of(cores, {}, ranks);
  const LayerSpec transposed{layer.shape.transposed(), layer.core_dtype};
  const Weights weights = borrowed(cores, layer);
  BackwardCall call{.tokens = check_inputs({y_grad, {}, device_ranks, rank}, transposed, cores[0]),
                    .rank = rank.value_or(kFullRank),
                    .stream = current_stream(weights.device),
                    .threads = current_threads(),
                    .rank_source = rank_source_of(device_ranks)};
  const Integers x_shape = result_shape(y_grad, transposed);
  std::vector<Tensor> gradients;
  const auto result = [&](std::span<const int64_t> shape) {
    return gradients.emplace_back(allocate(shape, y_grad.scalar_type(), y_grad)).mutable_data_ptr();
  };
  const Tensor packed_y_grad = packed(y_grad);
  call.y_grad = packed_y_grad.const_data_ptr();
  if (of_x) call.x_grad = result(x_shape);

  OptionalTensor rows;
  std::vector<void*> core_grads;
  if (x) {
    check_shape("x", *x, x_shape);
    check_inputs({*x, {}, {}}, layer, cores[0]);
    call.x_stride = row_stride(*x).value_or(0);
    call.x = (call.x_stride > 0 ? *x : rows.emplace(packed(*x))).const_data_ptr();
    std::ranges::transform(cores, std::back_inserter(core_grads), result, shape_of);
    call.core_grads = core_grads;
  }
  if (of_bias) call.bias_grad = result(std::array{layer.shape.out_features()});
  OptionalTensor packed_ranks;
  if (device_ranks) call.device_ranks = packed_ranks.emplace(packed(*device_ranks)).const_data_ptr<int32_t>();

  const Backward& backward = backward_for(layer, weights.device);
  call.workspace_bytes = backward.workspace_bytes(weights, call);
  const Tensor workspace = allocate_bytes(call.workspace_bytes, y_grad);
  call.workspace = workspace.mutable_data_ptr();
  backward.run(weights, call);
  return gradients;
}

void add_backward_kernels(torch::stable::detail::StableLibrary& library) {
  library.impl("linear_with_grad", TORCH_BOX(&linear_with_grad));
  library.impl("linear_backward", TORCH_BOX(&linear_backward));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ttfuse, library) {
  library.def(
      "linear_with_grad(Tensor x, Tensor[] cores, Tensor? bias, int[] ranks, SymInt? rank, Tensor? residual,"
      " Tensor? device_ranks) -> Tensor");
  library.def(
      "linear_backward(Tensor y_grad, Tensor? x, Tensor[] cores, int[] ranks, SymInt? rank, Tensor? device_ranks,"
      " bool of_x, bool of_bias) -> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CPU, library) { add_backward_kernels(library); }

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CUDA, library) { add_backward_kernels(library); }

}  // namespace ttfuse::pytorch
