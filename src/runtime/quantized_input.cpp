#include "runtime/quantized_input.hpp"

#include "runtime/buffer_checks.hpp"
#include "runtime/matrix_checks.hpp"
#include "tt/check.hpp"
#include "tt/integer.hpp"

namespace ttfuse {

size_t decoded_bytes(const Plan& plan, const Call& call, DType dtype) {
  if (call.quantized_x == nullptr) return 0;
  const Factoring& f = plan.factors;
  // The kernel copies 8 codes at a time.
  const bool reads_codes = plan.tactic == Tactic::kron && plan.compute && f.k % 8 == 0 &&
                           plan.compute->first == call.quantized_x->matrix.format;
  return reads_codes ? 0 : round_up(call.tokens * f.k * f.j * size_of(dtype), Engine::kResidentAlignment);
}

Call with_x_in_place(Call call, const Plan& plan, DType dtype, Device device) {
  const auto& [matrix, scale] = *call.quantized_x;
  const int64_t columns = plan.factors.k * plan.factors.j;
  require(call.x == nullptr && call.x_stride == 0, "quantized_x is set, expected no x and no x_stride beside it");
  require(matrix.rows == call.tokens && matrix.columns == columns, "x has {} x {} quantised values, expected {} x {}",
          matrix.rows, matrix.columns, call.tokens, columns);
  check_matrix("x", matrix, device);
  check_buffer("the scale of x", scale, sizeof(float));
  check_workspace(call.workspace, call.workspace_bytes, plan.workspace_bytes);
  call.x = matrix.codes;
  if (plan.decoded_bytes == 0) return call;

  call.x = call.workspace;
  dequantize_matrix(matrix, scale, call.workspace, dtype, {device, call.stream, call.threads});
  call.workspace = static_cast<std::byte*>(call.workspace) + plan.decoded_bytes;
  call.quantized_x = nullptr;
  return call;
}

}  // namespace ttfuse
