// The instruction sets that vector loops are compiled for. They must be the same in every file, since one file's loops
// read what another's write. Include it before foreach_target.h.
#pragma once

// Those left out add nothing that the loops use, or have vectors with no fixed size.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON | HWY_NEON_BF16 | HWY_ALL_SVE | HWY_RVV)
