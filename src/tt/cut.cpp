#include "tt/cut.hpp"

namespace ttfuse {

Factoring factor(const Shape& shape, int64_t rank, int cut, Side first) {
  int64_t left_out = 1;
  int64_t left_in = 1;
  for (const CoreShape& core : std::span(shape.cores()).first(cut)) {
    left_out *= core.out_mode;
    left_in *= core.in_mode;
  }
  const int64_t right_out = shape.out_features() / left_out;
  const int64_t right_in = shape.in_features() / left_in;
  const int64_t terms = std::min(shape.cores()[cut].rank_left, rank);
  if (first == Side::left) return {cut, first, terms, left_out, left_in, right_in, right_out};
  return {cut, first, terms, right_out, right_in, left_in, left_out};
}

bool halves_serve(const Shape& shape, int cut, int64_t packed_rank, int64_t rank) {
  for (int k = 1; k < std::ssize(shape.cores()); ++k) {
    const int64_t packed = std::min(shape.cores()[k].rank_left, packed_rank);
    const int64_t wanted = std::min(shape.cores()[k].rank_left, rank);
    if (k == cut ? packed < wanted : packed != wanted) return false;
  }
  return true;
}

Half half_of(std::span<const CoreView> cores, int64_t rank, int cut, Side side) {
  const bool left = side == Side::left;
  const auto own = left ? cores.first(cut) : cores.subspan(cut);
  Half
      half;  // NOLINT(cppcoreguidelines-pro-type-member-init): clearing the unused steps would cost more than the rest.
  half.count = static_cast<int>(own.size());
  int64_t rows = 1;
  int64_t columns = 1;
  for (int k = half.count - 1; k >= 0; --k) {
    const auto [rank_left, out_mode, in_mode, rank_right] = own[k].shape.sliced(rank);
    const auto [left_stride, out_stride, in_stride, right_stride] = own[k].strides;
    half.steps[left ? k : half.count - 1 - k] = {.data = own[k].data,
                                                 .rank_from = left ? rank_left : rank_right,
                                                 .rank_to = left ? rank_right : rank_left,
                                                 .out_mode = out_mode,
                                                 .in_mode = in_mode,
                                                 .from_stride = left ? left_stride : right_stride,
                                                 .to_stride = left ? right_stride : left_stride,
                                                 .out_stride = out_stride,
                                                 .in_stride = in_stride,
                                                 .row_divisor = rows,
                                                 .column_divisor = columns};
    rows *= out_mode;
    columns *= in_mode;
  }
  return half;
}

}  // namespace ttfuse
