// Copies blocks of the operands to the stack as floats, so that the micro-kernel serves any layout and type.
#include "cpu/multiply.hpp"

namespace ttfuse::cpu {
namespace {

/// Rows of c, and steps of its sum, in one block. A panel of b that deep stays in L1.
constexpr int64_t kSide = 192;
constexpr int64_t kBlockFloats = kSide * 240;

/// Evenly spaced values of an Index.
struct Run {
  int64_t place;  ///< Of the first, within the block.
  int64_t count, offset, stride;
};

void for_each_run(const Index& index, Range range, const auto& visit) {
  const auto [length, stride] = index.fastest();
  for (int64_t at = range.begin, count = 0; at < range.end; at += count) {
    count = std::min(range.end - at, length - at % length);
    visit(Run{at - range.begin, count, index.offset(at), stride});
  }
}

void for_each_patch(const MatrixView& matrix, Range rows, Range columns, const auto& visit) {
  for_each_run(matrix.rows, rows, [&](const Run& down) {
    for_each_run(matrix.columns, columns, [&](const Run& across) { visit(down, across); });
  });
}

bool runs_along(const Index& index) { return index.fastest().stride == 1; }

/// Rough cycles with the vectors along c's columns.
int64_t cycles_of(const Product& product, int64_t lanes) {
  const int64_t rows = product.c.rows.count();
  const int64_t columns = product.c.columns.count();
  const int64_t depth = product.depth();
  const auto copy_cycles = [&](const MatrixView& matrix) {
    const int64_t values = matrix.rows.count() * columns;
    if (runs_along(matrix.columns)) return values / std::min(lanes, matrix.columns.fastest().count) * 2;
    return runs_along(matrix.rows) ? values / 2 : values * 2;
  };
  return rows * ceil_div(columns, lanes) * (depth / 2 + 2) + copy_cycles(product.c) +
         ceil_div(rows, kSide) * copy_cycles(product.b);
}

class BlockMultiplier {
 public:
  BlockMultiplier(const Kernels& kernels, const Product& product)
      : kernels_(kernels),
        product_(product),
        pairs_(std::min(kernels.traits.values_per_cell(product.a.dtype),
                        kernels.traits.values_per_cell(product.b.dtype)) == 2) {}

  void run(Range rows, Range columns) {
    const int64_t lanes = kernels_.traits.lanes;
    const int64_t pitch = round_up(columns.size(), lanes);
    const int64_t depth = product_.depth();
    if (product_.is_copy) {
      gather(product_.b, rows, columns, c_.data(), pitch);
    } else if (depth == 0) {
      std::fill_n(c_.data(), rows.size() * pitch, 0.0F);
    }
    for (int64_t block = 0; block * kSide < depth; ++block) {
      const Range steps = block_of(depth, kSide, block);
      // a is broadcast, so it may stay in the order that it has.
      const bool by_step = pairs_ || !runs_along(product_.a.columns);
      if (by_step) {
        gather(product_.a.transposed(), steps, rows, a_.data(), rows.size());
      } else {
        gather(product_.a, rows, steps, a_.data(), steps.size());
      }
      gather(product_.b, steps, columns, b_.data(), pitch);
      if (pairs_) {
        kernels_.pair_rows(a_.data(), 1, steps.size(), rows.size());
        kernels_.pair_rows(b_.data(), 1, steps.size(), pitch);
      }
      kernels_.gemm({.a = a_.data(),
                     .b = b_.data(),
                     .c = c_.data(),
                     .rows = linear(rows.size(), {by_step ? 1 : steps.size(), pitch}),
                     .strips = linear(pitch / lanes, {lanes, lanes}),
                     .depth = linear(ceil_div(steps.size(), pairs_ ? 2 : 1), {by_step ? rows.size() : 1, pitch}),
                     .pairs = pairs_,
                     .accumulate = block > 0});
    }
    if (!runs_along(product_.c.rows) || runs_along(product_.c.columns))
      return store(c_.data(), pitch, product_.c, rows, columns);
    kernels_.widen({c_.data(), DType::f32, columns.size(), rows.size(), 1, pitch}, b_.data());
    store(b_.data(), rows.size(), product_.c.transposed(), columns, rows);
  }

 private:
  void gather(const MatrixView& from, Range rows, Range columns, float* to, int64_t pitch) const {
    if (from.data == nullptr || pitch > columns.size()) std::fill_n(to, rows.size() * pitch, 1.0F);
    if (from.data == nullptr) return;
    for_each_patch(from, rows, columns, [&](const Run& down, const Run& across) {
      kernels_.widen_to_pitch(
          {from.at(down.offset + across.offset), from.dtype, down.count, across.count, down.stride, across.stride},
          to + down.place * pitch + across.place, pitch);
    });
  }

  void store(const float* sums, int64_t pitch, const MatrixView& to, Range rows, Range columns) const {
    for_each_patch(to, rows, columns, [&](const Run& down, const Run& across) {
      // The epilogue writes columns that are neighbours.
      const int64_t together = across.stride == 1 ? across.count : 1;
      for (int64_t column = 0; column < across.count; column += together) {
        void* y = const_cast<void*>(to.at(down.offset + across.offset + column * across.stride));
        kernels_.finish(
            {.sums = {sums + down.place * pitch + across.place + column, DType::f32, down.count, together, pitch, 1},
             .y = y,
             .bias = nullptr,
             .residual = product_.accumulate ? y : nullptr,
             .dtype = to.dtype,
             .y_row_stride = down.stride,
             .activation = Activation::none});
      }
    });
  }

  const Kernels& kernels_;
  const Product& product_;
  bool pairs_;
  alignas(64) std::array<float, kSide * kSide> a_;
  alignas(64) std::array<float, kBlockFloats> b_, c_;
};

}  // namespace

void multiply(const Kernels& kernels, const Team& team, const Product& given) {
  const int64_t lanes = kernels.traits.lanes;
  const Product product = cycles_of(given, lanes) <= cycles_of(given.transposed(), lanes) ? given : given.transposed();
  const int64_t rows = product.c.rows.count();
  const int64_t columns = product.c.columns.count();
  const int64_t row_blocks = ceil_div(rows, kSide);
  const int64_t height = round_up(ceil_div(rows, row_blocks), std::min(rows, kernels.traits.tile_rows));

  const int64_t panel = kCpuTileStrips * lanes;
  const int64_t widest = kBlockFloats / std::max(height, std::min(product.depth(), kSide)) / panel * panel;
  const int64_t least_column_blocks = round_up(ceil_div(columns, widest), ceil_div(team.size, row_blocks));
  const int64_t width = round_up(ceil_div(columns, least_column_blocks), panel);

  BlockMultiplier multiplier(kernels, product);
  const Range own = team.share(row_blocks * ceil_div(columns, width));
  for (int64_t block = own.begin; block < own.end; ++block) {
    multiplier.run(block_of(rows, height, block % row_blocks), block_of(columns, width, block / row_blocks));
  }
}

}  // namespace ttfuse::cpu
