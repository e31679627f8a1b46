// Aligns the rows of each token's matrix, for the kernel of a half's gradient.
#include <cutlass/fast_math.h>

#include "cuda/launch.cuh"
#include "cuda/vector.cuh"

namespace ttfuse::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPiece = 8;
using Piece = Vector<uint16_t, kPiece>;

struct PadParams {
  const uint16_t* from;
  Piece* to;
  int64_t token_stride;
  int count, columns;
  cutlass::FastDivmod token_pieces, row_pieces;
};

__global__ __launch_bounds__(kThreads) void pad_rows_kernel(const PadParams p) {
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= p.count) return;
  int token, in_token, row, in_row;
  p.token_pieces(token, in_token, index);
  p.row_pieces(row, in_row, in_token);
  const uint16_t* from = p.from + token * p.token_stride + row * p.columns + in_row * kPiece;
  Piece piece;
#pragma unroll
  for (int i = 0; i < kPiece; ++i) piece.values[i] = in_row * kPiece + i < p.columns ? __ldg(from + i) : 0;
  p.to[index] = piece;
}

}  // namespace

void launch_pad_rows(const RowPadding& padding, Stream stream) {
  const auto& [from, to, columns] = padding;
  const int token_pieces = to.columns.count() / kPiece;
  const PadParams params{.from = static_cast<const uint16_t*>(from.data),
                         .to = static_cast<Piece*>(to.row(0)),
                         .token_stride = from.rows.fastest().stride,
                         .count = static_cast<int>(to.rows.count() * token_pieces),
                         .columns = static_cast<int>(columns),
                         .token_pieces = cutlass::FastDivmod(token_pieces),
                         .row_pieces = cutlass::FastDivmod(ceil_div(columns, kPiece))};
  launch<pad_rows_kernel>({dim3(ceil_div(params.count, kThreads)), kThreads}, stream, params);
}

}  // namespace ttfuse::cuda
