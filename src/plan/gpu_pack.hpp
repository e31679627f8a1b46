// Where each value of a GPU pack lies.
#pragma once

#include "plan/gpu_tiles.hpp"
#include "tt/integer.hpp"
#include "ttfuse/plan.hpp"
#include "ttfuse/types.hpp"

namespace ttfuse {

/// A brick is 8 rows of 16 bytes, stored together: the unit that both ldmatrix and wgmma read without bank conflicts.
inline constexpr int kBrickRows = 8;
inline constexpr int kBrickRowBytes = 16;
inline constexpr int kBrickBytes = kBrickRows * kBrickRowBytes;

/// A fragment is the 16-row operand of one mma.sync, as its 32 lanes hold it.

/// A fragment of a lowrank pack has this many terms.
inline constexpr int kFragmentTerms = 16;

/// An FP16 pack starts with this, and ends with one TermMagnitudes a term.
struct PackScales {
  float output;     ///< The power of two that balancing took out of the factors.
  float zero, one;  ///< cuBLASLt wants beta on the device when alpha is there.
  float unused;
};

struct TermMagnitudes {
  double first_sum, first_sum_of_squares;
  float first_max, second_max;
};

constexpr size_t pack_header_bytes(DType dtype) { return dtype == DType::f16 ? 256 : 0; }
constexpr size_t pack_trailer_bytes(DType dtype, int64_t terms) {
  return dtype == DType::f16 ? terms * sizeof(TermMagnitudes) : 0;
}

/// The place of one half's entries, in elements from the end of the header. Padding holds zeros.
struct HalfPlacement {
  enum class Order {
    terms_first,  ///< Row-major term x row x column.
    terms_last,   ///< Row-major row x column x term.
    bricks,
    first_fragments,   ///< 8 rows of two terms, over 64 bytes of columns of which a lane has 16.
    term_fragments,    ///< 16 terms of a single row, with the columns as in first_fragments.
    second_fragments,  ///< 16 rows of one term, over 16 columns of which a lane has 4.
  };
  Order order;
  int64_t base, term_stride;
  int rows, columns, padded_rows, padded_columns, padded_terms;

  template <int kElementBytes>
  [[nodiscard]] constexpr int64_t offset(unsigned row, unsigned column, unsigned term) const {
    constexpr unsigned kPiece = 16 / kElementBytes;
    const int64_t pitch = padded_columns;
    switch (order) {
      case Order::terms_first:
        return base + term * term_stride + row * pitch + column;
      case Order::terms_last:
        return base + (row * pitch + column) * padded_terms + term;
      case Order::bricks:
        return base + term * term_stride + (row - row % 8) * pitch + (column / kPiece * 8 + row % 8) * kPiece +
               column % kPiece;
      case Order::first_fragments:
        return base + term / 2 * 2 * term_stride + row / 8 * 16 * pitch +
               in_fragments<kElementBytes, kPiece>(row % 8, term % 2, column);
      case Order::term_fragments:
        return base + term / 16 * 16 * pitch + in_fragments<kElementBytes, kPiece>(term % 8, term / 8 % 2, column);
      default:
        return base + term / 2 * 2 * term_stride + row / 16 * 32 * pitch + column / 16 * 256 + term % 2 * 256 +
               in_fragments<kElementBytes, 4>(row % 8, row / 8 % 2, column);
    }
  }

 private:
  /// A lane's registers alternate between the upper and the lower 8 rows, and each holds adjacent columns.
  template <int kElementBytes, unsigned kLaneColumns>
  static constexpr unsigned in_fragments(unsigned row, unsigned is_lower, unsigned column) {
    constexpr unsigned kWord = 4 / kElementBytes;
    const unsigned lane = 4 * row + column / kLaneColumns % 4;
    const unsigned word = column / (4 * kLaneColumns) * (kLaneColumns / kWord) + column % kLaneColumns / kWord;
    return ((word / 2 * 32 + lane) * 4 + word % 2 * 2 + is_lower) * kWord + column % kWord;
  }
};

struct PackPlacement {
  HalfPlacement first, second;
  int64_t elements;
};

/// terms: F_0, S_0, F_1, ... fragments: F_0 and F_1, S_0 and S_1, F_2 and F_3, ... The others: all F, all S.
constexpr PackPlacement placement_of(const PackLayout& pack) {
  using Format = PackLayout::Format;
  using Order = HalfPlacement::Order;
  const Factoring& f = pack.factors;
  // Terms that lie side by side are read 16 bytes at a time.
  const int64_t terms = round_up(f.terms, pack.format == Format::terms       ? 1
                                          : pack.format == Format::fragments ? 2
                                          : pack.format == Format::lowrank   ? kFragmentTerms
                                                                             : 8);
  const int64_t first_size = pack.padded_m * pack.padded_k;
  const int64_t both_sizes = first_size + pack.padded_n * pack.padded_j;
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const auto place = [&](Order first, Order second, int64_t term_stride, int64_t second_base) {
    return PackPlacement{
        {first, 0, term_stride, narrow(f.m), narrow(f.k), narrow(pack.padded_m), narrow(pack.padded_k), narrow(terms)},
        {second, second_base, term_stride, narrow(f.n), narrow(f.j), narrow(pack.padded_n), narrow(pack.padded_j),
         narrow(terms)},
        both_sizes * terms};
  };
  if (pack.format == Format::terms) return place(Order::bricks, Order::bricks, both_sizes, first_size);
  if (pack.format == Format::fragments)
    return place(Order::first_fragments, Order::second_fragments, both_sizes, 2 * first_size);
  const Order first = pack.format == Format::lowrank        ? Order::term_fragments
                      : pack.format == Format::lowrank_rows ? Order::terms_first
                                                            : Order::terms_last;
  return place(first, Order::terms_last, first_size, first_size * terms);
}

/// Without an 8-bit copy.
constexpr size_t pack_bytes(const PackLayout& pack, DType dtype) {
  return pack_header_bytes(dtype) + placement_of(pack).elements * size_of(dtype) +
         pack_trailer_bytes(dtype, pack.factors.terms);
}

}  // namespace ttfuse
