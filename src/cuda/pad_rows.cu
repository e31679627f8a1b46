// Aligns and reorders short rows, for the kernels and GEMMs of the backward pass.
#include <cutlass/fast_math.h>

#include "cuda/axis.cuh"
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
  int count, columns;
  bool is_aligned;
  cutlass::FastDivmod row_pieces;
  Axis rows;
};

__global__ __launch_bounds__(kThreads) void pad_rows_kernel(const PadParams p) {
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= p.count) return;
  int row, in_row;
  p.row_pieces(row, in_row, index);
  const uint16_t* from = p.from + p.rows.offset(row) + in_row * kPiece;
  Piece piece;
  if (p.is_aligned) {
    piece = *reinterpret_cast<const Piece*>(from);
  } else {
#pragma unroll
    for (int i = 0; i < kPiece; ++i) piece.values[i] = in_row * kPiece + i < p.columns ? __ldg(from + i) : 0;
  }
  p.to[index] = piece;
}

}  // namespace

void launch_pad_rows(const RowPadding& padding, Stream stream) {
  const MatrixView& from = padding.from;
  const auto [high, middle, low] = from.rows.digits;
  const int columns = from.columns.count(), row_pieces = ceil_div(columns, kPiece);
  const PadParams params{
      .from = static_cast<const uint16_t*>(from.data),
      .to = static_cast<Piece*>(padding.to),
      .count = static_cast<int>(from.rows.count() * row_pieces),
      .columns = columns,
      .is_aligned = common_alignment(from.data, 2 * (columns | high.stride | middle.stride | low.stride)) == 16,
      .row_pieces = cutlass::FastDivmod(row_pieces),
      .rows = Axis(from.rows)};
  launch<pad_rows_kernel>({dim3(ceil_div(params.count, kThreads)), kThreads}, stream, params);
}

}  // namespace ttfuse::cuda
