#include "gemm/cpu_product.hpp"

namespace ttfuse::cpu {
namespace {

constexpr int64_t kPanelColumns = kCpuTileStrips * kMaxLanes;
constexpr int64_t kRowCells = kRowBlocks[1] * kMaxStripCells;
constexpr int64_t kSums = 1 << 16;

/// On each thread's stack: 480 KiB.
struct Scratch {
  alignas(64) std::array<float, kRowCells> a;
  alignas(64) std::array<float, kPanelColumns * kMaxStripCells> b;
  alignas(64) std::array<float, kSums> sums;
};

/// Calls `visit` with each block of `range`. They are as even as whole `unit`s allow, so that none is a sliver.
template <class Visit>
void for_each_block(Range range, int64_t most, int64_t unit, Visit visit) {
  if (range.size() == 0) return;
  const int64_t size = round_up(ceil_div(range.size(), ceil_div(range.size(), most)), unit);
  for (int64_t begin = range.begin; begin < range.end; begin += size) {
    visit(Range{begin, std::min(begin + size, range.end)});
  }
}

/// Adds the decoded rows `a` times b^T to the sums, a panel of b at a time.
void add_panels(const ScaledProduct& product, const Matrix& a, const Patch& b, Scratch& scratch, int64_t sum_stride) {
  const auto [lanes, tile_rows, pairs] = product.kernels.traits;
  for (int64_t done = 0; done < b.rows.size(); done += kPanelColumns) {
    const Range panel{b.rows.begin + done, std::min(b.rows.begin + done + kPanelColumns, b.rows.end)};
    product.code_kernels.to_strips({b.matrix, panel, b.depth}, pairs, scratch.b.data());
    product.kernels.gemm({.a = scratch.a.data(),
                          .b = scratch.b.data(),
                          .c = &scratch.sums[done],
                          .rows = linear(a.rows, {a.row_stride, sum_stride}),
                          .strips = linear(ceil_div(panel.size(), lanes), {a.columns * lanes, lanes}),
                          .depth = linear(a.columns, {1, lanes}),
                          .pairs = pairs,
                          .accumulate = true});
  }
}

void multiply_block(const ScaledProduct& product, Range rows, Range columns, Scratch& scratch) {
  const auto& [kernels, code_kernels, call, out_dtype, row_block] = product;
  const bool takes_dots = row_block <= kMaxDotRows;
  const bool pairs = kernels.traits.bf16_dot && !takes_dots;
  const int64_t stride = round_up(columns.size(), kMaxLanes);
  std::fill_n(scratch.sums.begin(), rows.size() * stride, 0.0F);
  const int64_t depth_block = kRowCells / row_block * (pairs ? 2 : 1);
  for (int64_t i = 0; i * depth_block < call.a.columns; ++i) {
    const Range depth = block_of(call.a.columns, depth_block, i);
    const int64_t cells = code_kernels.to_rows({call.a, rows, depth}, pairs, scratch.a.data());
    const Matrix a{scratch.a.data(), DType::f32, rows.size(), cells, cells, 1};
    if (takes_dots) {
      code_kernels.add_dots(a, {call.b, columns, depth}, scratch.sums.data(), stride);
    } else {
      add_panels(product, a, {call.b, columns, depth}, scratch, stride);
    }
  }
  std::byte* corner = static_cast<std::byte*>(call.c) + (rows.begin * call.b.rows + columns.begin) * size_of(out_dtype);
  code_kernels.store_scaled({scratch.sums.data(), DType::f32, rows.size(), columns.size(), stride, 1},
                            decoded_unit(call.a.format) * decoded_unit(call.b.format), *call.alpha, corner, out_dtype,
                            call.b.rows);
}

/// Into how many parts a team cuts the rows, so that each member has the least to decode.
int64_t row_parts(int64_t m, int64_t n, int64_t members) {
  int64_t best = 1;
  const auto decoded = [&](int64_t parts) { return ceil_div(m, parts) + ceil_div(n, members / parts); };
  for (int64_t parts = 2; parts <= members; ++parts) {
    if (members % parts == 0 && decoded(parts) < decoded(best)) best = parts;
  }
  return best;
}

}  // namespace

void multiply_share(const ScaledProduct& product, const Team& team) {
  const int64_t m = product.call.a.rows;
  const int64_t n = product.call.b.rows;
  const int64_t parts = row_parts(m, n, team.size);
  const Range own_rows = Team{team.member % parts, parts}.share(m);
  const Range own_columns = Team{team.member / parts, team.size / parts}.share(n, kMaxLanes);
  const int64_t most_columns = kSums / product.row_block / kPanelColumns * kPanelColumns;
  const int64_t row_unit = std::min(product.kernels.traits.tile_rows, product.row_block);
  Scratch scratch;
  for_each_block(own_columns, most_columns, kPanelColumns, [&](Range columns) {
    for_each_block(own_rows, product.row_block, row_unit,
                   [&](Range rows) { multiply_block(product, rows, columns, scratch); });
  });
}

}  // namespace ttfuse::cpu
