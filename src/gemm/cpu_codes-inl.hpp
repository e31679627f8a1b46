// Whole matrices to codes and back. These are the scalar rules, which the compiler vectorises for each target.
#if defined(TTFUSE_GEMM_CPU_CODES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TTFUSE_GEMM_CPU_CODES_INL
#undef TTFUSE_GEMM_CPU_CODES_INL
#else
#define TTFUSE_GEMM_CPU_CODES_INL
#endif

#include "cpu/convert-inl.hpp"
#include "formats/block.hpp"
#include "gemm/cpu_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace ttfuse::cpu::HWY_NAMESPACE {

constexpr int kRunBlocks = 64;

/// Calls `visit(row, column, values)` for runs of whole blocks, as floats.
template <class Visit>
HWY_INLINE void for_each_run(const QuantizeCall& call, Range rows, Visit visit) {
  std::array<float, kRunBlocks * formats::kBlock> floats;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t column = 0; column < call.columns; column += std::ssize(floats)) {
      const int64_t count = std::min(std::ssize(floats), call.columns - column);
      widen({advanced(call.values, call.dtype, row * call.columns + column), call.dtype, 1, count, count, 1},
            floats.data(), count);
      visit(row, column, std::span<const float>(floats).first(count));
    }
  }
}

HWY_FLATTEN inline int32_t largest_value(const QuantizeCall& call, Range rows) {
  int32_t largest = 0;
  for_each_run(call, rows, [&](int64_t, int64_t, std::span<const float> values) HWY_ATTR {
    largest = std::max(largest, formats::largest_bits(values.data(), std::ssize(values)));
  });
  return largest;
}

template <class Codec>
HWY_FLATTEN void encode_as(const QuantizeCall& call, Range rows) {
  const formats::MatrixCodes<Codec, uint8_t> matrix(call.codes, call.block_scales, call.rows, call.columns);
  const float scale = *call.scale;
  for_each_run(call, rows, [&](int64_t row, int64_t column, std::span<const float> values) HWY_ATTR {
    matrix.template encode<kRunBlocks>(row, column / formats::kBlock, values.size() / formats::kBlock, values.data(),
                                       scale);
  });
}

inline void encode_matrix(const QuantizeCall& call, Range rows) {
  formats::with_codec(call.format, [&]<class Codec>(Codec) HWY_ATTR { encode_as<Codec>(call, rows); });
}

inline void store_scaled(const Matrix& sums, float unit, float alpha, void* c, DType dtype, int64_t c_stride) {
  const auto store_as = [&]<class T>(T* to) HWY_ATTR {
    const auto [data, float_type, rows, columns, row_stride, column_stride] = sums;
    for (int64_t row = 0; row < rows; ++row, to += c_stride) {
      const float* from = static_cast<const float*>(data) + row * row_stride;
      for (int64_t at = 0; at < columns; at += kLanes) {
        const Vector sum = hn::Mul(load(from + at, columns - at), hn::Set(Floats(), unit));
        store(hn::Mul(sum, hn::Set(Floats(), alpha)), to + at, columns - at);
      }
    }
  };
  if (dtype == DType::f32) store_as(static_cast<float*>(c));
  if (dtype == DType::f16) store_as(static_cast<hwy::float16_t*>(c));
  if (dtype == DType::bf16) store_as(static_cast<hwy::bfloat16_t*>(c));
}

template <class Codec>
HWY_FLATTEN void decode_as(const QuantizedMatrix& from, float scale, std::byte* values, DType dtype, Range rows) {
  const formats::MatrixCodes<Codec> matrix(from.codes, from.block_scales, from.rows, from.columns);
  std::array<formats::Block, kRunBlocks> blocks;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t first = 0; first * formats::kBlock < from.columns; first += std::ssize(blocks)) {
      const int64_t count = std::min(std::ssize(blocks), from.columns / formats::kBlock - first);
      for (int64_t i = 0; i < count; ++i) matrix.decode(row, first + i, blocks[i].data());
      store_scaled({blocks.data(), DType::f32, 1, count * formats::kBlock, 0, 1}, 1, scale,
                   values + (row * from.columns + first * formats::kBlock) * size_of(dtype), dtype, 0);
    }
  }
}

inline void decode_matrix(const QuantizedMatrix& matrix, float scale, void* values, DType dtype, Range rows) {
  formats::with_codec(matrix.format, [&]<class Codec>(Codec) HWY_ATTR {
    decode_as<Codec>(matrix, scale, static_cast<std::byte*>(values), dtype, rows);
  });
}

}  // namespace ttfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
