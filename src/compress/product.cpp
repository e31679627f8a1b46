#include "compress/matrix.hpp"
#include "cpu/multiply.hpp"

namespace ttfuse::compress {
namespace {

using cpu::Range;

constexpr int64_t kTile = 384;
/// A product of one tile is split along its depth, for the threads.
constexpr int64_t kMaxParts = 8;
constexpr int64_t kLeastPartDepth = 768;
constexpr double kMultiplyAddsPerUs = 50'000;

MatrixView view_of(const Operand& matrix) {
  return {matrix.data, DType::f32, Index::over({{matrix.rows, matrix.row_stride}}),
          Index::over({{matrix.columns, matrix.column_stride}})};
}

MatrixView patch_of(const MatrixView& matrix, Range rows, Range columns) {
  return matrix.some_rows(rows.begin, rows.size()).some_columns(columns.begin, columns.size());
}

Matrix multiply(const MatrixView& a, const MatrixView& b, bool lower_only) {
  const int64_t height = a.rows.count();
  const int64_t depth = a.columns.count();
  const int64_t width = b.columns.count();
  const int64_t across = ceil_div(width, kTile);
  const int64_t tiles = ceil_div(height, kTile) * across;
  const int64_t part_depth = tiles > 1 ? depth : round_up(ceil_div(depth, kMaxParts), kLeastPartDepth);
  const int64_t parts = ceil_div(depth, part_depth);
  Matrix c(parts * height, width);
  if (lower_only) c.setZero();
  const double multiply_adds = static_cast<double>(height * width) * static_cast<double>(depth);
  cpu::with_team(0, multiply_adds / kMultiplyAddsPerUs, [&](const cpu::Team& team) {
    for (int64_t task = team.member; task < tiles * parts; task += team.size) {
      const int64_t part = task / tiles;
      const Range rows = cpu::block_of(height, kTile, task % tiles / across);
      const Range columns = cpu::block_of(width, kTile, task % across);
      const Range steps = cpu::block_of(depth, part_depth, part);
      if (lower_only && columns.begin >= rows.end) continue;
      cpu::multiply(cpu::supported_kernels().front(), {0, 1},
                    {patch_of(a, rows, steps), patch_of(b, steps, columns),
                     patch_of(view_of(c.middleRows(part * height, height)), rows, columns)});
    }
  });
  for (int64_t part = 1; part < parts; ++part) c.topRows(height) += c.middleRows(part * height, height);
  c.conservativeResize(height, Eigen::NoChange);
  return c;
}

}  // namespace

Matrix product(const Operand& a, const Operand& b) { return multiply(view_of(a), view_of(b), false); }

Matrix gram(const Operand& a) { return multiply(view_of(a), view_of(a).transposed(), true); }

}  // namespace ttfuse::compress
