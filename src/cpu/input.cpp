#include "cpu/input.hpp"

#include <cstring>
#include <utility>

namespace ttfuse::cpu {

Input::Input(const Job& job)
    : job_(job),
      k_is_contiguous_(job.factors.first == Side::right || job.factors.j == 1),
      j_stride_(k_is_contiguous_ ? job.factors.k : 1),
      k_stride_(k_is_contiguous_ ? 1 : job.factors.j) {}

/// Floats are cells, and so are neighbours in BF16 if every row starts on one. For a token of several rows the copy
/// is faster all the same: it fetches them in the order of memory.
bool Input::reads_in_place() const {
  if (job_.values_per_cell() == 1) return job_.operands.dtype == DType::f32;
  return job_.factors.j == 1 && job_.factors.k % 2 == 0 && job_.call.x_stride % 2 == 0 &&
         reinterpret_cast<uintptr_t>(job_.call.x) % sizeof(float) == 0;
}

InputView Input::view(Range tokens, Range j, Range k) {
  const Factoring& f = job_.factors;
  const int64_t per_cell = job_.values_per_cell();
  InputView whole{};
  Piece piece;
  if (reads_in_place()) {
    whole = {static_cast<const float*>(job_.call.x), job_.call.x_stride / per_cell, j_stride_ / per_cell, k_stride_};
  } else {
    // Whole tokens are converted once for all their chunks, where they fit.
    const bool fits = tokens.size() * f.j * f.k <= kCpuInputFloats;
    piece = fits ? Piece{tokens, {0, f.j}, {0, f.k}} : Piece{tokens, j, k};
    if (std::exchange(held_, piece) != piece) converted_ = convert(piece);
    whole = converted_;
  }
  whole.data += (tokens.begin - piece.tokens.begin) * whole.token_stride + (j.begin - piece.j.begin) * whole.j_stride +
                (k.begin - piece.k.begin) / per_cell * whole.k_stride;
  return whole;
}

InputView Input::convert(const Piece& piece) {
  const auto [tokens, j, k] = piece;
  const DType dtype = job_.operands.dtype;
  const bool pairs = job_.values_per_cell() == 2;
  const int64_t k_cells = ceil_div(k.size(), job_.values_per_cell());
  for (int64_t token = 0; token < tokens.size(); ++token) {
    const void* x = advanced(job_.call.x, dtype,
                             (tokens.begin + token) * job_.call.x_stride + j.begin * j_stride_ + k.begin * k_stride_);
    if (pairs && k_is_contiguous_ && k.size() == j_stride_ && k.size() % 2 == 0) {
      std::memcpy(&cells_[token * j.size() * k_cells], x, j.size() * k_cells * sizeof(float));
    } else if (pairs && k_is_contiguous_) {
      for (int64_t row = 0; row < j.size(); ++row) {
        float* to = &cells_[(token * j.size() + row) * k_cells];
        to[k_cells - 1] = 0;
        std::memcpy(to, advanced(x, dtype, row * j_stride_), k.size() * size_of(dtype));
      }
    } else {
      job_.kernels.widen(k_is_contiguous_ ? Matrix{x, dtype, j.size(), k.size(), j_stride_, 1}
                                          : Matrix{x, dtype, k.size(), j.size(), k_stride_, 1},
                         &cells_[token * j.size() * k.size()]);
    }
  }
  if (k_is_contiguous_) return {cells_.data(), j.size() * k_cells, k_cells, 1};
  if (pairs) job_.kernels.pair_rows(cells_.data(), tokens.size(), k.size(), j.size());
  return {cells_.data(), j.size() * k_cells, 1, j.size()};
}

}  // namespace ttfuse::cpu
