// The GEMM's operands, from codes to vectors. Every FP8 and NVFP4 value, block scale included, is exact in BF16.
#if defined(TTFUSE_GEMM_CPU_OPERANDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TTFUSE_GEMM_CPU_OPERANDS_INL
#undef TTFUSE_GEMM_CPU_OPERANDS_INL
#else
#define TTFUSE_GEMM_CPU_OPERANDS_INL
#endif

#include "cpu/convert-inl.hpp"
#include "formats/block.hpp"
#include "gemm/cpu_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace ttfuse::cpu::HWY_NAMESPACE {

constexpr int64_t kStepValues = 2 * kLanes;
using Step = std::array<Vector, 2>;

template <class Codec>
inline constexpr auto kValuesByCode = [] {
  std::array<float, 1 << Codec::kBits> values{};
  for (size_t code = 0; code < values.size(); ++code) values[code] = Codec::decode(code);
  return values;
}();

inline constexpr auto kTwiceFp4ByCode = [] {
  std::array<int8_t, 16> values{};
  for (size_t code = 0; code < values.size(); ++code)
    values[code] = static_cast<int8_t>(2 * formats::E2M1::decode(code));
  return values;
}();

/// FP8 is FP16 with bits left out, and the chip converts that.
template <class Codec>
HWY_INLINE Step fp8_step(const uint8_t* codes, int64_t count) {
  const hn::Repartition<int16_t, Floats> words;
  const hn::Rebind<int8_t, decltype(words)> bytes;
  const auto* from = reinterpret_cast<const int8_t*>(codes);
  auto bits = hn::PromoteTo(words, count >= kStepValues ? hn::LoadU(bytes, from) : hn::LoadN(bytes, from, count));
  if constexpr (std::is_same_v<Codec, formats::E5M2>) {
    bits = hn::ShiftLeft<8>(bits);
  } else {
    // The exponent's top bit now repeats the sign. It must be set for NaN alone, the one code that carries into it.
    bits = hn::ShiftLeft<7>(bits);
    bits = hn::Xor(bits, hn::And(hn::Add(bits, hn::Set(words, 0x80)), hn::Set(words, 0x4000)));
  }
  const auto halves = hn::BitCast(hn::Repartition<hwy::float16_t, Floats>(), bits);
  const hn::Rebind<hwy::float16_t, Floats> half;
  return {promoted(Floats(), hn::LowerHalf(half, halves)), promoted(Floats(), hn::UpperHalf(half, halves))};
}

/// The values of the codes in the low 4 bits of each lane.
template <class Bits>
HWY_INLINE Vector fp4_values(Bits codes) {
  const hn::DFromV<Bits> lanes;
  if constexpr (kLanes == 16) {
    return hn::TableLookupLanes(hn::LoadU(Floats(), kValuesByCode<formats::E2M1>.data()),
                                hn::IndicesFromVec(Floats(), codes));
  } else {
    // Twice the value is a small integer. It is looked up into the top byte, and the others look up a zero.
    const hn::Repartition<int8_t, Floats> bytes;
    const auto table = hn::LoadDup128(bytes, kTwiceFp4ByCode.data());
    const auto found = hn::TableLookupBytes(table, hn::BitCast(bytes, hn::ShiftLeft<24>(codes)));
    return hn::Mul(hn::ConvertTo(Floats(), hn::BitCast(lanes, found)), hn::Set(Floats(), 0x1p-25F));
  }
}

/// One row of a matrix, read a step at a time.
template <class Codec>
class CodeRow {
 public:
  CodeRow() = default;
  CodeRow(const QuantizedMatrix& from, int64_t row) {
    const formats::MatrixCodes<Codec> matrix(from.codes, from.block_scales, from.rows, from.columns);
    codes_ = matrix.codes(row, 0);
    if constexpr (formats::kHasBlockScales<Codec>) scales_ = matrix.block_scale(row, 0);
  }

  /// The values from column `at` on. There are `count` left.
  [[nodiscard]] HWY_INLINE Step step(uint64_t at, int64_t count) const {
    if constexpr (formats::kHasBlockScales<Codec>) {
      const hn::RebindToSigned<Floats> lanes;
      const uint8_t* scale_codes = scales_ + formats::ScaleLayout::offset_in_row(at / formats::kBlock);
      const auto& scale_of = kValuesByCode<formats::E4M3>;
      Vector scales = hn::Set(Floats(), scale_of[scale_codes[0]]);
      if constexpr (kStepValues > formats::kBlock) {
        scales = hn::IfThenElse(hn::FirstN(Floats(), kLanes / 2), scales, hn::Set(Floats(), scale_of[scale_codes[1]]));
      }
      const auto pairs = hn::PromoteTo(lanes, hn::LoadU(hn::Rebind<uint8_t, Floats>(), codes_ + at / 2));
      return {hn::Mul(fp4_values(hn::And(pairs, hn::Set(lanes, 0xF))), scales),
              hn::Mul(fp4_values(hn::ShiftRight<4>(pairs)), scales)};
    } else {
      return fp8_step<Codec>(codes_ + at, count);
    }
  }

  /// `at` may lie in a later row, or past the matrix.
  HWY_INLINE void prefetch(uint64_t at) const { hwy::Prefetch(codes_ + at / (8 / Codec::kBits)); }

 private:
  const uint8_t* codes_ = nullptr;
  const uint8_t* scales_ = nullptr;
};

/// with_codec, for the formats that the GEMM takes.
template <class Visit>
HWY_INLINE void with_operand_codec(Format format, Visit visit) {
  if (format == Format::fp8_e4m3) visit(formats::E4M3{});
  if (format == Format::fp8_e5m2) visit(formats::E5M2{});
  if (format == Format::nvfp4) visit(formats::E2M1{});
}

inline int64_t cells_of(Range depth, bool pairs) { return round_up(depth.size(), kStepValues) / (pairs ? 2 : 1); }

template <class Codec>
void decode_rows(const Patch& patch, bool pairs, float* cells, int64_t stride) {
  const hn::RebindToUnsigned<Floats> bits;
  const auto [begin, end] = patch.depth;
  for (int64_t row = patch.rows.begin; row < patch.rows.end; ++row, cells += stride) {
    const CodeRow<Codec> codes(patch.matrix, row);
    for (int64_t at = begin; at < end; at += kStepValues) {
      // A patch's rows are too short for the chip to see what comes next.
      codes.prefetch(at + kLanes * patch.matrix.columns);
      const auto [first, second] = codes.step(at, end - at);
      if (kBf16Dot && pairs) {
        const Vector low = hn::BitCast(Floats(), hn::ShiftRight<16>(hn::BitCast(bits, first)));
        store(hn::Or(low, second), cells + (at - begin) / 2, kLanes);
      } else {
        store(first, cells + at - begin, kLanes);
        store(second, cells + at - begin + kLanes, kLanes);
      }
    }
  }
}

inline int64_t to_rows(const Patch& patch, bool pairs, float* cells) {
  const int64_t count = cells_of(patch.depth, pairs);
  with_operand_codec(patch.matrix.format,
                     [&]<class Codec>(Codec) HWY_ATTR { decode_rows<Codec>(patch, pairs, cells, count); });
  return count;
}

inline void to_strips(const Patch& patch, bool pairs, float* strips) {
  // Not a power of two, so that the rows do not share the cache's sets.
  constexpr int64_t kStride = kMaxStripCells + kMaxLanes;
  HWY_ALIGN std::array<float, kLanes * kStride> rows;
  std::array<int32_t, kLanes> offsets;
  for (int64_t lane = 0; lane < kLanes; ++lane) offsets[lane] = lane * kStride;
  const int64_t cells = cells_of(patch.depth, pairs);
  for (int64_t first = patch.rows.begin; first < patch.rows.end; first += kLanes) {
    const Patch strip{patch.matrix, {first, std::min(first + kLanes, patch.rows.end)}, patch.depth};
    with_operand_codec(patch.matrix.format,
                       [&]<class Codec>(Codec) HWY_ATTR { decode_rows<Codec>(strip, pairs, rows.data(), kStride); });
    std::fill(rows.begin() + strip.rows.size() * kStride, rows.end(), 0.0F);
    for (int64_t cell = 0; cell < cells; cell += kBlockColumns) {
      for (const Vector& column : load_columns(&rows[cell], offsets.data())) {
        store(column, std::exchange(strips, strips + kLanes), kLanes);
      }
    }
  }
}

template <class Codec, int kRows>
void add_dots_as(const Matrix& a, const Patch& b, float* sums, int64_t sum_stride) {
  constexpr int kColumns = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
  const auto [begin, end] = b.depth;
  for (int64_t first = b.rows.begin; first < b.rows.end; first += kColumns, sums += kColumns) {
    std::array<CodeRow<Codec>, kColumns> codes;
    std::array<std::array<Vector, kRows>, kColumns> dots;
    for (int column = 0; column < kColumns; ++column) {
      codes[column] = {b.matrix, std::min(first + column, b.rows.end - 1)};
      for (Vector& dot : dots[column]) dot = hn::Zero(Floats());
    }
    const auto* cells = static_cast<const float*>(a.data);
    for (int64_t at = begin; at < end; at += kStepValues, cells += kStepValues) {
#pragma GCC unroll 4
      for (int column = 0; column < kColumns; ++column) {
        codes[column].prefetch(at + kColumns * b.matrix.columns);
        const auto [low, high] = codes[column].step(at, end - at);
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          const float* values = cells + row * a.row_stride;
          Vector& dot = dots[column][row];
          dot = hn::MulAdd(load(values + kLanes, kLanes), high, hn::MulAdd(load(values, kLanes), low, dot));
        }
      }
    }
#pragma GCC unroll 4
    for (int column = 0; column < kColumns; ++column) {
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        if (first + column < b.rows.end) sums[row * sum_stride + column] += hn::ReduceSum(Floats(), dots[column][row]);
      }
    }
  }
}

inline void add_dots(const Matrix& a, const Patch& b, float* sums, int64_t sum_stride) {
  with_operand_codec(b.matrix.format, [&]<class Codec>(Codec) HWY_ATTR {
    constexpr std::array kByRows{&add_dots_as<Codec, 1>, &add_dots_as<Codec, 2>, &add_dots_as<Codec, 3>,
                                 &add_dots_as<Codec, kMaxDotRows>};
    kByRows[a.rows - 1](a, b, sums, sum_stride);
  });
}

}  // namespace ttfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
