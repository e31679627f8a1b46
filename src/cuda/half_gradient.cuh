// The kernel for a merged half's gradient. It is kron with the tokens as the terms: each warpgroup keeps one term of
// the other half, and takes every token through T = P H in registers and then sums += T Q^T. One more group feeds them.
#pragma once

#include "cuda/kron_store.cuh"
#include "cuda/term_ring.cuh"
#include "cuda/x_tile.cuh"
#include "plan/half_gradient.hpp"

namespace ttfuse::cuda {

/// One of the two matrices of every token, as it is stored.
struct TokenMatrices {
  const char* first;
  int64_t token_bytes;
  int rows, columns;
};

struct HalfGradientParams {
  TokenMatrices p, q;
  int tokens, terms, m, k, j, n;
  int depth, groups, stages;
  int term_groups, m_patches, n_patches, j_chunks;
  HalfGradientSmem smem;
  const float* h;
  int h_k_stride, h_j_stride;
  float* parts;
};

/// `Mma` is a warpgroup's two products. The grid runs over patches and chunks along x, and over lanes along y.
template <class Mma>
class HalfGradientBlock {
  using T = typename Mma::Element;
  using Strips = XTile<T, 1, 64, true>;
  static constexpr int kJ = Mma::kTile.j, kN = Mma::kTile.n;
  static constexpr int kPiece = 16 / sizeof(T), kStripColumns = kStripBytes / sizeof(T);

 public:
  __device__ explicit HalfGradientBlock(const HalfGradientParams& params)
      : p_(params), group_(uniform(threadIdx.x / kWarpgroupThreads)) {
    unsigned rest = blockIdx.x;
    const auto digit = [&](unsigned base) { return std::exchange(rest, rest / base) % base; };
    first_term_ = digit(p_.term_groups) * p_.groups;
    m_begin_ = digit(p_.m_patches) * kKronRows;
    n_begin_ = digit(p_.n_patches) * kN;
    chunk_ = rest;
    j_begin_ = digit(p_.j_chunks) * kJ;
    k_begin_ = rest * p_.depth;
  }

  __device__ void run() const {
    // The copies leave out what lies past a matrix's edge, so these zeros stay.
    for (uint32_t at = p_.smem.ring + 16 * threadIdx.x; at < p_.smem.total; at += 16 * blockDim.x)
      shared_at<uint4>(shared_base() + at) = {};
    __syncthreads();
    const int working_groups = min(p_.groups, p_.terms - first_term_);
    if (threadIdx.x < p_.stages) {
      const uint32_t stage = ring().stage() + threadIdx.x * p_.smem.stage_bytes;
      RingCursor::filled(stage).init(32);
      RingCursor::emptied(stage).init(4 * Mma::kReleasingLanes * working_groups);
    }
    __syncthreads();
    if (group_ == p_.groups) {
      Mma::give_registers();
      feed();
    } else if (group_ < working_groups) {
      Mma::take_registers();
      multiply();
    }
  }

 private:
  /// A stage's operands are aligned, and its barriers lie just before them.
  __device__ RingCursor ring() const {
    return {shared_base() + p_.smem.ring + HalfGradientSmem::kAlignment - KronSmem::kStageHeaderBytes,
            static_cast<uint32_t>(p_.smem.stage_bytes), p_.stages};
  }

  __device__ int own_tokens() const { return (p_.tokens - blockIdx.y + gridDim.y - 1) / gridDim.y; }

  /// A lane's pieces of one strip of a token's matrix: the same 16 bytes of every fourth row.
  class Window {
   public:
    __device__ Window(const TokenMatrices& of, int row, int rows, int column, int columns)
        : offset_(((row + lane_index() / 8) * of.columns + column + lane_index() % 8 * kPiece) * sizeof(T)),
          rows_(lane_index() % 8 * kPiece < min(columns, of.columns - column)
                    ? min(rows, of.rows - row) - lane_index() / 8
                    : 0) {}

    __device__ void copy(uint32_t strip, const TokenMatrices& of, int token) const {
      const char* from = of.first + token * of.token_bytes + offset_;
      const uint32_t step = 4 * of.columns * sizeof(T);
      strip += Strips::swizzled(lane_index() / 8, lane_index() % 8);
#pragma unroll 2
      for (int left = rows_; left > 0; left -= 8, strip += 8 * kStripBytes, from += 2 * step) {
        copy_async<16>(strip, from);
        if (left > 4) copy_async<16>((strip ^ 64) + 4 * kStripBytes, from + step);
      }
    }

   private:
    uint32_t offset_;
    int rows_;
  };

  /// Each warp serves every fourth token.
  __device__ void feed() const {
    constexpr bool kTurned = Mma::kTransposed;
    const Window first = kTurned ? Window(p_.p, k_begin_, p_.depth, m_begin_, kKronRows)
                                 : Window(p_.p, m_begin_, kKronRows, k_begin_, p_.depth);
    const Window further(p_.p, m_begin_, kKronRows, k_begin_ + kStripColumns, p_.depth - kStripColumns);
    const Window second = kTurned ? Window(p_.q, j_begin_, kJ, n_begin_, kN) : Window(p_.q, n_begin_, kN, j_begin_, kJ);
    int index = warp_index() % 4, lap = 0;
#pragma unroll 1
    for (int token = blockIdx.y + index * gridDim.y; token < p_.tokens; token += 4 * gridDim.y) {
      const uint32_t stage = ring().stage() + index * p_.smem.stage_bytes;
      if (lap > 0) RingCursor::emptied(stage).wait(~lap & 1);
      const uint32_t operands = RingCursor::first_factor(stage);
      first.copy(operands, p_.p, token);
      if (!kTurned) further.copy(operands + kKronRows * kStripBytes, p_.p, token);
      second.copy(operands + p_.smem.q_in_stage, p_.q, token);
      asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(RingCursor::filled(stage).address)
                   : "memory");
      if ((index += 4) >= p_.stages) {
        index -= p_.stages;
        ++lap;
      }
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

  /// Calls `use(row, piece, values)` with each of this thread's pieces of its group's H.
  template <class Use>
  __device__ void for_each_piece_of_h(Use use) const {
    constexpr int kPieces = kJ / kPiece;
    const int thread = threadIdx.x % kWarpgroupThreads;
    const int j = j_begin_ + thread % kPieces * kPiece;
    const float* term = p_.h + int64_t{first_term_ + group_} * p_.k * p_.j + j * p_.h_j_stride;
#pragma unroll 4
    for (int row = thread / kPieces; row < p_.depth; row += kWarpgroupThreads / kPieces) {
      float values[kPiece];
#pragma unroll
      for (int i = 0; i < kPiece; ++i) {
        const bool is_inside = k_begin_ + row < p_.k && j + i < p_.j;
        values[i] = is_inside ? __ldg(term + (k_begin_ + row) * p_.h_k_stride + i * p_.h_j_stride) : 0;
      }
      use(row, thread % kPieces, values);
    }
  }

  /// In FP16, H is divided by 2 to this power, so that neither it nor T leaves the range of x and y_grad.
  __device__ int exponent_of_h(uint32_t scratch) const {
    if (!std::is_same_v<T, __half>) return 0;
    float largest = 0;
    for_each_piece_of_h([&](int, int, const float (&values)[kPiece]) {
      for (const float value : values) largest = fmaxf(largest, fabsf(value));
    });
    const int in_warp = __reduce_max_sync(~0U, __float_as_int(largest));
    if (lane_index() == 0) shared_at<int>(scratch + threadIdx.x / 32 % 4 * sizeof(int)) = in_warp;
    sync_warpgroup(group_);
    const int4 all = shared_at<int4>(scratch);
    return max(-100, min(100, (max(max(all.x, all.y), max(all.z, all.w)) >> 23) - 124));
  }

  __device__ void multiply() const {
    const uint32_t h = shared_base() + group_ * p_.smem.h_bytes;
    const int exponent = exponent_of_h(shared_base() + p_.smem.ring + group_ * sizeof(int4));
    for_each_piece_of_h([&](int row, int piece, float (&values)[kPiece]) {
      for (float& value : values) value *= ldexpf(1, -exponent);
      store_rounded(&shared_at<T>(h + Strips::swizzled(row, piece)), values);
    });
    Mma::fence_x();
    sync_warpgroup(group_);
    float sums[kN / 2] = {};
    Mma::with_steps(uniform(p_.depth / 16), [&](auto steps) { contract(h, steps, sums); });
    store(sums, ldexpf(1, exponent));
  }

  template <class Steps>
  __device__ void contract(uint32_t h, Steps steps, float (&sums)[kN / 2]) const {
    RingCursor cursor = ring();
    float t[kJ / 2];
    const auto acquire = [&] {
      const uint32_t stage = cursor.acquire(1);
      Mma::fence_x();
      return stage;
    };
    const auto second = [&](uint32_t stage) {
      Mma::template wait<0>(t);
      Mma::second(sums, t, RingCursor::first_factor(stage) + p_.smem.q_in_stage);
    };
    uint32_t stage = acquire();
    Mma::first(t, RingCursor::first_factor(stage), h, steps);
#pragma unroll 1
    for (int left = uniform(own_tokens()); left > 1; --left) {
      const uint32_t next = acquire();
      second(stage);
      Mma::first(t, RingCursor::first_factor(next), h, steps);
      Mma::template wait<1>();
      __syncwarp();
      if (lane_index() < Mma::kReleasingLanes) RingCursor::emptied(stage).arrive();
      stage = next;
    }
    second(stage);
    Mma::template wait<0>(sums);
  }

  __device__ void store(const float (&sums)[kN / 2], float scale) const {
    const int m = m_begin_ + threadIdx.x / 32 % 4 * 16 + lane_index() / 4;
    const int n = n_begin_ + lane_index() % 4 * 2;
    const int64_t term = (int64_t{chunk_} * gridDim.y + blockIdx.y) * p_.terms + first_term_ + group_;
    float* corner = p_.parts + (term * p_.m + m) * p_.n + n;
#pragma unroll
    for (int i = 0; i < kN / 2; i += 2) {
      const int down = i / 2 % 2 * 8, right = i / 4 * 8;
      if (m + down >= p_.m || n + right >= p_.n) continue;
      float* to = corner + down * p_.n + right;
      if (p_.n % 2 == 0) {
        store_rounded(to, {scale * sums[i], scale * sums[i + 1]});
      } else {
        to[0] = scale * sums[i];
        if (n + right + 1 < p_.n) to[1] = scale * sums[i + 1];
      }
    }
  }

  const HalfGradientParams& p_;
  int group_, first_term_, m_begin_, n_begin_, chunk_, j_begin_, k_begin_;
};

template <class Mma>
__global__ __launch_bounds__((kMostGradientGroups + 1) * kWarpgroupThreads,
                             1) void half_gradient_kernel(const __grid_constant__ HalfGradientParams params) {
  HalfGradientBlock<Mma>(params).run();
}

template <template <class, int, int, bool> class Mma>
void launch_half_gradient_with(const HalfGradientPlan& plan, const HalfGradientCall& call, Stream stream) {
  const HalfGradientCase& of = plan.of;
  const auto narrow = [](int64_t count) { return static_cast<int>(count); };
  const auto matrices = [&](const void* first, int64_t stride, int rows, int columns) {
    if (!of.is_transposed)
      return TokenMatrices{static_cast<const char*>(first), 2 * stride, rows, round_up(columns, 8)};
    // The right half follows the left, and goes backwards to start on the tokens that are still in L2.
    return TokenMatrices{static_cast<const char*>(first) + (of.tokens - 1) * 2 * stride, -2 * stride, columns,
                         round_up(rows, 8)};
  };
  const HalfGradientParams params{matrices(call.p, call.p_stride, of.m, of.k),
                                  matrices(call.q, call.q_stride, of.n, of.j),
                                  narrow(of.tokens),
                                  narrow(of.terms),
                                  narrow(of.m),
                                  narrow(of.k),
                                  narrow(of.j),
                                  narrow(of.n),
                                  plan.depth,
                                  plan.groups,
                                  plan.stages,
                                  narrow(ceil_div(of.terms, plan.groups)),
                                  narrow(ceil_div(of.m, kKronRows)),
                                  narrow(ceil_div(of.n, plan.tile.n)),
                                  narrow(ceil_div(of.j, plan.tile.j)),
                                  HalfGradientSmem(plan),
                                  call.h,
                                  narrow(call.h_k_stride),
                                  narrow(call.h_j_stride),
                                  call.parts};
  const Grid grid{dim3(plan.patches() * plan.chunks(), plan.lanes), dim3((plan.groups + 1) * kWarpgroupThreads),
                  static_cast<size_t>(params.smem.total)};
  with_tile<kGradientTiles>(plan.tile, [&](auto index) {
    constexpr Tile kTile = kGradientTiles[decltype(index)::value];
    const auto launch_for = [&]<class T>(T) {
      if (of.is_transposed) return launch<half_gradient_kernel<Mma<T, kTile.j, kTile.n, true>>>(grid, stream, params);
      launch<half_gradient_kernel<Mma<T, kTile.j, kTile.n, false>>>(grid, stream, params);
    };
    of.dtype == DType::f16 ? launch_for(__half{}) : launch_for(__nv_bfloat16{});
  });
}

}  // namespace ttfuse::cuda
