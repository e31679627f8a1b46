// Matrices whose rows and columns each run over several axes of a tensor. One product of these can merge a core,
// take its gradient, sum rows or convert a type.
#pragma once

#include <array>
#include <initializer_list>
#include <span>

#include "ttfuse/types.hpp"

namespace ttfuse {

/// Counts through up to three axes of a tensor, the last fastest. Strides count elements.
struct Index {
  struct Digit {
    int64_t count = 1, stride = 0;
    bool operator==(const Digit&) const = default;
  };
  std::array<Digit, 3> digits;

  /// Joins axes that lie evenly, so that the fastest digit is as long as it can be.
  static Index over(std::initializer_list<Digit> axes) {
    Index index;
    auto last = index.digits.rbegin();
    for (auto axis = std::rbegin(axes); axis != std::rend(axes); ++axis) {
      if (axis->count == 1) continue;
      if (last->count == 1) {
        *last = *axis;
      } else if (axis->stride == last->count * last->stride) {
        last->count *= axis->count;
      } else {
        *++last = *axis;
      }
    }
    return index;
  }

  bool operator==(const Index&) const = default;
  [[nodiscard]] constexpr int64_t count() const { return digits[0].count * digits[1].count * digits[2].count; }
  [[nodiscard]] constexpr const Digit& fastest() const { return digits[2]; }
  [[nodiscard]] constexpr int64_t offset(int64_t at) const {
    const int64_t above = at / digits[2].count;
    return at % digits[2].count * digits[2].stride + above % digits[1].count * digits[1].stride +
           above / digits[1].count * digits[0].stride;
  }
};

struct MatrixView {
  const void* data;  ///< Null reads as ones.
  DType dtype;
  Index rows, columns;

  static MatrixView row_major(const void* data, DType dtype, int64_t rows, int64_t columns, int64_t row_stride = 0) {
    return {data, dtype, Index::over({{rows, row_stride > 0 ? row_stride : columns}}), Index::over({{columns, 1}})};
  }
  static MatrixView ones(int64_t rows, int64_t columns) { return row_major(nullptr, DType::f32, rows, columns); }

  bool operator==(const MatrixView&) const = default;
  [[nodiscard]] MatrixView transposed() const { return {data, dtype, columns, rows}; }
  [[nodiscard]] const void* at(int64_t offset) const {
    return data == nullptr ? nullptr : static_cast<const std::byte*>(data) + offset * size_of(dtype);
  }
  /// For a matrix whose rows, or columns, are one axis.
  [[nodiscard]] MatrixView some_rows(int64_t begin, int64_t count) const {
    return {at(begin * rows.fastest().stride), dtype, Index::over({{count, rows.fastest().stride}}), columns};
  }
  [[nodiscard]] MatrixView some_columns(int64_t begin, int64_t count) const {
    return transposed().some_rows(begin, count).transposed();
  }
  /// For a row-major matrix.
  [[nodiscard]] void* row(int64_t index) const { return const_cast<void*>(at(index * rows.fastest().stride)); }
  [[nodiscard]] int64_t row_bytes() const { return columns.count() * static_cast<int64_t>(size_of(dtype)); }
  [[nodiscard]] int64_t row_pitch_bytes() const { return rows.fastest().stride * static_cast<int64_t>(size_of(dtype)); }
};

/// Between row-major matrices: the listed rows of one, and all the rows of the other.
struct RowCopy {
  MatrixView from, to;
  std::span<const int64_t> rows;  ///< On the host.
  bool gathers;                   ///< They are rows of `from`.
};

/// Packs the rows of a 16-bit matrix, which may run over several axes, with zeros that make each whole 16 bytes.
struct RowPadding {
  MatrixView from;
  void* to;
};

/// c = a b, with FP32 sums in a fixed order. With no depth, that is zero.
struct Product {
  MatrixView a, b, c;
  bool accumulate = false;  ///< Adds to c.
  bool is_copy = false;     ///< a is the identity, and is not read.
  /// Memory in which a library may share out a long depth.
  std::span<std::byte> scratch = {};

  static Product copy(const MatrixView& from, const MatrixView& to, bool accumulate = false) {
    return {from, from, to, accumulate, true};
  }

  [[nodiscard]] constexpr int64_t depth() const { return is_copy ? 0 : b.rows.count(); }
  [[nodiscard]] Product transposed() const {
    return {b.transposed(), a.transposed(), c.transposed(), accumulate, is_copy, scratch};
  }
};

}  // namespace ttfuse
