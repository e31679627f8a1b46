#include <torch/csrc/stable/library.h>

#include "kit_arguments.hpp"
#include "kit_tracing.hpp"
#include "linear.hpp"
#include "tt/check.hpp"
#include "ttfuse/modes.hpp"

namespace ttfuse::pytorch {
namespace {

Spec choose_spec(int64_t in_features, int64_t out_features, int64_t max_rank, const Integers& in_modes,
                 const Integers& out_modes) {
  return encode({.shape = choose_shape(in_features, out_features, max_rank, in_modes, out_modes)});
}

/// An operator of its own, because a registered gradient costs every call microseconds of Python, even under no_grad.
Tensor frozen_linear_with_grad(const Tensor& x, const Tensor& resident, const Spec& spec, int64_t engine_id, Rank rank,
                               const OptionalTensor& residual, const OptionalTensor& device_ranks) {
  return frozen_linear(x, resident, spec, engine_id, rank, static_cast<int64_t>(Activation::none), residual,
                       device_ranks);
}

/// The operator's shape function, for tracing. Its inputs follow two descriptions that hold the input and output modes.
void linear_outputs(StableIValue* stack, uint64_t /*arguments*/, uint64_t /*results*/) {
  const ops::Descriptions given = parse_descriptions(take_string(stack[0]));
  require(given.size() > 2, "there are {} descriptions, expected the modes and x", given.size());
  const ops::TTShapes shapes(given[0].dims, given[1].dims, kRanksName);
  stack[0] = torch::stable::detail::from(json_of(shapes.outputs({given.begin() + 2, given.end()})));
}

void add_layer_kernels(torch::stable::detail::StableLibrary& library) {
  library.impl("linear", TORCH_BOX(&linear));
  library.impl("frozen_linear", TORCH_BOX(&frozen_linear));
  library.impl("frozen_linear_with_grad", TORCH_BOX(&frozen_linear_with_grad));
  library.impl("frozen_linear_of_codes", TORCH_BOX(&frozen_linear_of_codes));
  library.impl("frozen_tactic", TORCH_BOX(&frozen_tactic));
  library.impl("frozen_plans", TORCH_BOX(&frozen_plans));
  library.impl("resident_layout", TORCH_BOX(&resident_layout));
  library.impl("pack_", TORCH_BOX(&pack));
}

}  // namespace

// Saved programs hold these schemas. They are short because every argument costs an eager call time.
// The activation is a number because PyTorch 2.11 leaks every string argument of a stable operator.
STABLE_TORCH_LIBRARY(ttfuse, library) {
  library.def(
      "linear(Tensor x, Tensor[] cores, Tensor? bias, int[] ranks, SymInt? rank, int activation, Tensor? residual,"
      " Tensor? device_ranks=None) -> Tensor");
  library.def(
      "frozen_linear(Tensor x, Tensor resident, int[] spec, int engine_id, SymInt? rank, int activation,"
      " Tensor? residual, Tensor? device_ranks=None) -> Tensor");
  library.def(
      "frozen_linear_with_grad(Tensor x, Tensor resident, int[] spec, int engine_id, SymInt? rank,"
      " Tensor? residual, Tensor? device_ranks) -> Tensor");
  library.def(
      "frozen_linear_of_codes(Tensor codes, Tensor? block_scales, Tensor scale, Tensor resident, int[] spec,"
      " int engine_id, SymInt? rank, int activation, ScalarType dtype) -> Tensor");
  library.def(
      "frozen_tactic(Tensor x, Tensor resident, int[] spec, int engine_id, int tactic, SymInt? rank,"
      " Tensor? device_ranks) -> Tensor");
  library.def(
      "frozen_plans(Tensor resident, int[] spec, int engine_id, bool tactics, int tokens, int? rank,"
      " Tensor? device_ranks) -> str[]");
  library.def("linear_outputs(str descriptions) -> str");
  library.def("resident_layout(Tensor neighbour, int[] spec) -> (int, int)");
  library.def("pack_(Tensor(a!) resident, int[] spec) -> ()");
  library.def("check_call(Tensor x, Tensor[] cores, Tensor? bias, Tensor? residual, Tensor? device_ranks) -> ()");
  library.def(
      "spec_of(Tensor[] cores, Tensor? bias, int[] ranks, bool device_ranks=False, int? max_resident_bytes=None,"
      " int? max_workspace_bytes=None, int? compute=None) -> int[]");
  library.def("choose_spec(int in_features, int out_features, int max_rank, int[] in_modes, int[] out_modes) -> int[]");
}

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CPU, library) { add_layer_kernels(library); }

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CUDA, library) { add_layer_kernels(library); }

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CompositeExplicitAutograd, library) {
  library.impl("linear_outputs", linear_outputs);
  library.impl("check_call", TORCH_BOX(&check_call));
  library.impl("spec_of", TORCH_BOX(&spec_of));
  library.impl("choose_spec", TORCH_BOX(&choose_spec));
}

}  // namespace ttfuse::pytorch
