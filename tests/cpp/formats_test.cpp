// The codecs against CUDA's own host conversions. tests/python/test_formats_outside.py has other libraries'.
#include <gtest/gtest.h>

#include "formats/codec.hpp"

#if __has_include(<cuda_fp4.h>)
#include <cuda_fp4.h>
#include <cuda_fp8.h>

namespace ttfuse::formats {
namespace {

TEST(Formats, EncodeAsCudaDoes) {
  // Every code and tie has at most 16 leading bits. The floats next to them follow, and NaN of either sign.
  for (uint32_t leading = 0; leading < 1 << 16; ++leading) {
    for (const uint32_t trailing : {0x0000, 0x0001, 0x8000, 0xFFFF}) {
      const auto value = std::bit_cast<float>(leading << 16 | trailing);
      ASSERT_EQ(E4M3::encode(value), __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3)) << value;
      ASSERT_EQ(E5M2::encode(value), __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E5M2)) << value;
      ASSERT_EQ(E2M1::encode(value), __nv_cvt_float_to_fp4(value, __NV_E2M1, cudaRoundNearest)) << value;
    }
  }
}

}  // namespace
}  // namespace ttfuse::formats
#endif
