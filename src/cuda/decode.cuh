// The parts of the decode kernel, for few tokens. A block keeps one 8 x n output patch, so that even one token fills
// much of the chip. The right half goes first, which lets every operand load straight into its registers.
//
// Such a kernel lasts about as long as a thousand instructions, so the path to the first load and the path after the
// last are kept short: edges are handled by clamping addresses, and the host works out every stride.
#pragma once

#include "cuda/cluster.cuh"
#include "cuda/epilogue.cuh"
#include "cuda/input.cuh"

namespace ttfuse::cuda {

/// One patch's rows of the factors, as fragments.
struct PatchFactors {
  const char* first;
  const char* second;
  uint32_t first_offset, second_offset;  ///< Of this lane's first bytes.
  uint32_t first_pair_bytes, second_pair_bytes;
  uint32_t second_row_bytes;  ///< From one row of fragments to the next.
  int second_rows;            ///< From the patch's first row to the end of S.
};

/// What a warp holds at once: two terms, as the 16 rows of the first product, for kJ columns and kKBytes of depth.
/// Partial depths need no special care, as the second product is linear in them.
template <class Math, int kTokens, int kJ, int kN, int kKBytes>
class DecodeUnit {
  static constexpr int kLaneValues = 16 / sizeof(Math);
  static constexpr int kSteps = kKBytes / 64;
  /// The fragments of S for 16 rows and 16 columns of one term.
  static constexpr int kParts = sizeof(Math) / 2;

 public:
  static constexpr int kK = kKBytes / sizeof(Math);
  using Sums = float[kTokens][kN / 16][4];

  /// Past x's edges a lane reads its nearest value instead, which meets a zero of F or S or a dropped output.
  template <class T, bool kAligned>
  __device__ void load_x(const Input& input, uint32_t token, int j, int k) {
    if constexpr (std::is_same_v<T, Math>) {
      if (kAligned) return load_x_in_pieces<T, kLaneValues>(input, token, j, k);
      if (input.alignment >= 8) return load_x_in_pieces<T, kLaneValues / 2>(input, token, j, k);
    }
    if constexpr (!kAligned) load_x_in_pieces<T, 1>(input, token, j, k);
  }

  /// `depth_left` is from `k` to the end of F's rows.
  __device__ void load_factors(const PatchFactors& factors, uint32_t pair, uint32_t j, uint32_t k, int depth_left) {
    const auto* f = reinterpret_cast<const uint4*>(
        factors.first + (factors.first_offset + pair * factors.first_pair_bytes + k * 16 * uint32_t{sizeof(Math)}));
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) f_[i] = i < 2 || i / 2 * 4 * kLaneValues < depth_left ? f[32 * i] : uint4{};
#pragma unroll
    for (int tile = 0; tile < kN / 16; ++tile) {
      const uint32_t own_tile = 16 * tile < factors.second_rows ? tile : 0;
      const auto* s = reinterpret_cast<const uint4*>(
          factors.second + (factors.second_offset + pair * factors.second_pair_bytes +
                            own_tile * factors.second_row_bytes + j * 32 * uint32_t{sizeof(Math)}));
#pragma unroll
      for (int i = 0; i < kJ / 8 * kParts; ++i) s_[tile][i] = s[32 * i];
    }
  }

  __device__ void accumulate(Sums& y, bool has_partner) const {
    float t[kTokens][kJ / 8][4] = {};
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
#pragma unroll
      for (int column = 0; column < kTokens * kJ / 8; ++column) {
        const uint4 x = x_[column / (kJ / 8)][column % (kJ / 8)][i / 2];
        warp_mma<Math>(t[column / (kJ / 8)][column % (kJ / 8)], f_[i], i % 2 == 0 ? x.x : x.z, i % 2 == 0 ? x.y : x.w);
      }
    }
    add_second<0>(y, t);
    if (has_partner) add_second<1>(y, t);
  }

  /// Writes a warp's sums as floats in y's own order: tokens, then n, then the 8 rows. `staged` is this lane's first
  /// pair.
  __device__ static void stage(uint32_t staged, const Sums& y) {
#pragma unroll
    for (int i = 0; i < kTokens * kN / 8; ++i) {
      const float* pair = &y[0][0][0] + 2 * i;
      shared_at<float2>(staged + i * 32 * sizeof(float2)) = {pair[0], pair[1]};
    }
  }

 private:
  template <class T, int kPiece>
  __device__ void load_x_in_pieces(const Input& input, uint32_t token, int j, int k) {
    const int lane = lane_index();
    // These rows of x leave a lane's values of the intermediate in adjacent columns.
    const int own_j = j + lane / 8 * 4 + lane / 4 % 2;
#pragma unroll
    for (int g = 0; g < kTokens; ++g) {
      const char* matrix = input.x + (g == 0 ? token : min(token + g, input.tokens - 1)) * input.token_bytes;
#pragma unroll
      for (int tile = 0; tile < kJ / 8; ++tile) {
        const uint32_t row = min(own_j + tile / 2 * 16 + tile % 2 * 2, input.j - 1) * input.k;
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
          Vector<Math, kLaneValues> values;
#pragma unroll
          for (int at = 0; at < kLaneValues; at += kPiece) {
            const uint32_t column = min(k + (step * 4 + lane % 4) * kLaneValues + at, input.k - kPiece);
            const T* from = reinterpret_cast<const T*>(matrix) + (row + column);
            if constexpr (kPiece == 1) {
              values.values[at] = Math(*from);
            } else {
              using Piece = Vector<uint32_t, kPiece * sizeof(T) / 4>;
              reinterpret_cast<Piece&>(values.values[at]) = *reinterpret_cast<const Piece*>(from);
            }
          }
          x_[g][tile][step] = reinterpret_cast<const uint4&>(values);
        }
      }
    }
  }

  /// Y^T += S T^T for one of the two terms.
  template <int kTerm>
  __device__ void add_second(Sums& y, const float (&t)[kTokens][kJ / 8][4]) const {
#pragma unroll
    for (int step = 0; step < kJ / 16 * kParts; ++step) {
#pragma unroll
      for (int g = 0; g < kTokens; ++g) {
        const float* v = t[g][step * 2 / kParts] + 2 * kTerm;
        uint2 b{__float_as_uint(v[0]), __float_as_uint(v[1])};
        if constexpr (sizeof(Math) == 2) b = {pack_pair<Math>(v[0], v[1]), pack_pair<Math>(v[4], v[5])};
#pragma unroll
        for (int tile = 0; tile < kN / 16; ++tile) {
          warp_mma<Math>(y[g][tile], s_[tile][(step / kParts * 2 + kTerm) * kParts + step % kParts], b.x, b.y);
        }
      }
    }
  }

  uint4 x_[kTokens][kJ / 8][kSteps];
  uint4 f_[2 * kSteps];
  uint4 s_[kN / 16][kJ / 8 * kParts];
};

/// Where kRun values of a staged patch belong in y, from value `index` on.
template <int kN, int kRun, class T>
__device__ auto slot_in_patch(const Output<T>& output, unsigned index, int token, int m_begin, int n_begin) {
  return output.template slot<kRun>(token + index / (kN * kDecodeRows), n_begin + index / kDecodeRows % kN,
                                    m_begin + index % kDecodeRows);
}

}  // namespace ttfuse::cuda
