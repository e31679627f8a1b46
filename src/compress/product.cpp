#include "compress/matrix.hpp"
#include "cpu/kernels.hpp"
#include "cpu/team.hpp"

namespace ttfuse::compress {
namespace {

using cpu::Range;

/// Three strips of this depth stay in L1, and both blocks of a tile in L2.
constexpr int64_t kDepth = 192;
constexpr int64_t kTile = 384;
/// An odd number of cache lines, so that the rows of a block fall in different sets.
constexpr int64_t kPitch = kTile + cpu::kMaxLanes;
/// A product of one tile is split along its depth, for the threads.
constexpr int64_t kMaxParts = 8;
constexpr double kMultiplyAddsPerUs = 50'000;

Operand transposed(Operand operand) {
  std::swap(operand.rows, operand.columns);
  std::swap(operand.row_stride, operand.column_stride);
  return operand;
}

void copy_block(const Operand& from, Range rows, Range columns, float* to) {
  const float* corner = from.data + rows.begin * from.row_stride + columns.begin * from.column_stride;
  if (from.column_stride == 1) {
    for (int64_t row = 0; row < rows.size(); ++row) {
      std::copy_n(corner + row * from.row_stride, columns.size(), to + row * kPitch);
    }
    return;
  }
  // A few columns at a time: their lines may all fall in one set of the cache.
  constexpr int64_t kColumns = 8;
  for (int64_t first = 0; first < columns.size(); first += kColumns) {
    const int64_t last = std::min(first + kColumns, columns.size());
    for (int64_t row = 0; row < rows.size(); ++row) {
      for (int64_t column = first; column < last; ++column) {
        to[row * kPitch + column] = corner[row * from.row_stride + column * from.column_stride];
      }
    }
  }
}

/// `c` is the start of a packed result as wide as b.
void multiply_tile(const Operand& a, const Operand& b, Range rows, Range columns, Range depth, float* c) {
  const cpu::Kernels& kernels = cpu::supported_kernels().front();
  const int64_t lanes = kernels.traits.lanes;
  thread_local std::vector<float> a_block(kTile * kPitch), b_block(kDepth * kPitch);
  // The kernel takes a with any strides, so its block is copied the way that it lies.
  const bool a_by_rows = a.column_stride == 1;
  for (int64_t start = depth.begin; start < depth.end; start += kDepth) {
    const Range slab{start, std::min(start + kDepth, depth.end)};
    a_by_rows ? copy_block(a, rows, slab, a_block.data()) : copy_block(transposed(a), slab, rows, a_block.data());
    copy_block(b, slab, columns, b_block.data());
    kernels.gemm({.a = a_block.data(),
                  .b = b_block.data(),
                  .c = c + rows.begin * b.columns + columns.begin,
                  .rows = cpu::linear(rows.size(), {a_by_rows ? kPitch : 1, b.columns}),
                  .strips = cpu::linear(ceil_div(columns.size(), lanes), {lanes, lanes}),
                  .depth = cpu::linear(slab.size(), {a_by_rows ? 1 : kPitch, kPitch}),
                  .accumulate = start > depth.begin,
                  .last_lanes = columns.size() % lanes});
  }
}

Matrix multiply(const Operand& a, const Operand& b, bool lower_only) {
  const int64_t across = ceil_div(b.columns, kTile);
  const int64_t tiles = ceil_div(a.rows, kTile) * across;
  const int64_t part_depth = tiles > 1 ? a.columns : round_up(ceil_div(a.columns, kMaxParts), 4 * kDepth);
  const int64_t parts = ceil_div(a.columns, part_depth);
  Matrix c(parts * a.rows, b.columns);
  if (lower_only) c.setZero();
  const double multiply_adds = static_cast<double>(a.rows * b.columns) * static_cast<double>(a.columns);
  cpu::with_team(0, multiply_adds / kMultiplyAddsPerUs, [&](const cpu::Team& team) {
    for (int64_t task = team.member; task < tiles * parts; task += team.size) {
      const int64_t part = task / tiles;
      const Range rows = cpu::block_of(a.rows, kTile, task % tiles / across);
      const Range columns = cpu::block_of(b.columns, kTile, task % across);
      if (lower_only && columns.begin >= rows.end) continue;
      multiply_tile(a, b, rows, columns, cpu::block_of(a.columns, part_depth, part), &c(part * a.rows, 0));
    }
  });
  for (int64_t part = 1; part < parts; ++part) c.topRows(a.rows) += c.middleRows(part * a.rows, a.rows);
  c.conservativeResize(a.rows, Eigen::NoChange);
  return c;
}

}  // namespace

Matrix product(const Operand& a, const Operand& b) { return multiply(a, b, false); }

Matrix gram(const Operand& a) { return multiply(a, transposed(a), true); }

}  // namespace ttfuse::compress
