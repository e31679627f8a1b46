// Forms W from a plain pack. Each entry is a dot product over the terms, of one entry of each half. A block
// multiplies some entries of the left half by some of the right, and writes them through shared memory in W's own
// order, since parts of lines cost several times as much to store.
#include <cutlass/fast_math.h>

#include "cuda/panel.cuh"
#include "cuda/ranks.cuh"
#include "plan/gpu_smem.hpp"

namespace ttfuse::cuda {
namespace {

/// The first `count` values of 16 bytes, with zeros after them: a pack may hold more terms than the rank uses.
template <class T>
__device__ uint4 keep_first(uint4 values, int count) {
  const auto keep = [bytes = count * static_cast<int>(sizeof(T))](uint32_t word, int at) {
    return bytes >= at + 4 ? word : bytes > at ? word & 0xffff : 0;
  };
  return {keep(values.x, 0), keep(values.y, 4), keep(values.z, 8), keep(values.w, 12)};
}

/// A half's rows or columns, as the blocks share them out.
struct SharedAxis {
  int count, each;
  cutlass::FastDivmod blocks;

  SharedAxis(int count, int each) : count(count), each(each), blocks(ceil_div(count, each)) {}
};

template <class T, class Ranks>
struct FormParams {
  const char* factors;
  uint32_t used_bytes, last_entry;
  int terms, left_entries;
  SharedAxis right_rows, right_columns;
  int staged_pitch, run_bytes, turns;
  cutlass::FastDivmod places, row_runs, left_columns;
  T* dense;
  uint32_t pitch_bytes;
  PackScales* scales;
  Ranks ranks;
};

/// Each warp has a panel: the block's y axis runs over the right half, and z over the left.
template <class T, class Ranks>
class FormBlock {
  using Product = Panel<T, 2>;

 public:
  __device__ explicit FormBlock(const FormParams<T, Ranks>& params)
      : p_(params),
        thread_((threadIdx.z * blockDim.y + threadIdx.y) * 32 + threadIdx.x),
        threads_(32 * blockDim.y * blockDim.z) {
    int rest;
    p_.right_columns.blocks(rest, first_column_, blockIdx.x);
    p_.right_rows.blocks(first_left_, first_row_, rest);
    first_column_ *= p_.right_columns.each;
    first_row_ *= p_.right_rows.each;
    first_left_ *= blockDim.z * kPanel;
  }

  __device__ void run() const {
    const ActiveRank rank = p_.ranks.resolve(p_.factors, p_.terms, p_.ranks.read(0));
    // The first blocks ask for the whole pack, or each later wave would wait for device memory again.
    prefetch_share(p_.factors, p_.used_bytes, blockIdx.x * threads_ + thread_);
    if (Ranks::kOnDevice && blockIdx.x == 0 && thread_ == 0) *p_.scales = {rank.load_scale<T>(), 0, 1};
    multiply(rank).for_each_run([&](int left, int right, const float (&sums)[8]) {
      store_rounded(&shared_at<T>(staged(threadIdx.z * kPanel + left, threadIdx.y * kPanel + right)), sums);
    });
    __syncthreads();
    if (p_.run_bytes == 16) return drain<uint4>();
    if (p_.run_bytes == 8) return drain<uint2>();
    if (sizeof(T) == 4 || p_.run_bytes == 4) return drain<uint32_t>();
    drain<T>();
  }

 private:
  __device__ uint32_t staged(int left, int right) const {
    return shared_base() + left * p_.staged_pitch + right * sizeof(T);
  }

  __device__ Product multiply(const ActiveRank& rank) const {
    const uint32_t entry_bytes = round_up<uint32_t>(rank.packed_terms, 8) * sizeof(T);
    const uint32_t left = first_left_ + threadIdx.z * kPanel;
    const uint32_t right = p_.left_entries + first_row_ * p_.right_columns.count + first_column_ + threadIdx.y * kPanel;
    Product product;
    int term = 0;
#pragma unroll 1
    do {
      const int depth = term + Product::lane_depth();
      // What is read past a half's end reaches only sums that are dropped.
      const auto load = [&](uint32_t entry) {
        return load_or_zero(&global_at<uint4>(rank.factors + depth * sizeof(T), min(entry, p_.last_entry), entry_bytes),
                            depth < rank.terms);
      };
      typename Product::Step step;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        step.a[i] = load(left + Product::a_row(i));
        step.b[i] = load(right + Product::b_row(i));
      }
      if (rank.terms % Product::kLaneValues != 0) {
#pragma unroll
        for (uint4& values : step.a) values = keep_first<T>(values, rank.terms - depth);
      }
      product.add(step);
    } while ((term += Product::kDepth) < rank.terms);
    return product;
  }

  /// A Run divides the right half's rows. A thread keeps a place along W's rows and moves down, in turn with any others
  /// that have the same place.
  template <class Run>
  __device__ void drain() const {
    const int rows = min(p_.right_rows.each, p_.right_rows.count - first_row_);
    int turn, place;
    p_.places(turn, place, thread_);
    if (turn >= p_.turns) return;
#pragma unroll 1
    for (; place < p_.places.divisor; place += threads_) {
      int left, run, left_row, left_column;
      p_.row_runs(left, run, place);
      p_.left_columns(left_row, left_column, first_left_ + left);
      const int column = run * int{sizeof(Run) / sizeof(T)};
      if (first_left_ + left >= p_.left_entries || first_column_ + column >= p_.right_columns.count) continue;
      const T* top = p_.dense + static_cast<uint32_t>(left_column * p_.right_columns.count + first_column_ + column);
      const int top_row = left_row * p_.right_rows.count + first_row_;
#pragma unroll 1
      for (int row = turn; row < rows; row += p_.turns)
        global_at<Run>(top, top_row + row, p_.pitch_bytes) =
            shared_at<Run>(staged(left, row * p_.right_columns.each + column));
    }
  }

  const FormParams<T, Ranks>& p_;
  const int thread_, threads_;
  int first_left_, first_row_, first_column_;
};

template <class T, class Ranks>
__global__ __launch_bounds__(kFormWarps * 32, sizeof(T) == 2 ? 3 : 2) void form_dense_kernel(
    const __grid_constant__ FormParams<T, Ranks> params) {
  FormBlock<T, Ranks>(params).run();
}

template <class T, class Ranks>
void launch_with(const Job& job, T* dense, int64_t pitch, PackScales* scales, const Ranks& ranks) {
  const auto [cut, first, terms, m, k, j, n] = job.plan.factors;
  const FormSmem block(job.plan.factors, sizeof(T));
  const SharedAxis columns(j, block.columns), rows(n, block.rows);
  const int own_left = block.left_warps * kPanel;
  const int row_runs = block.columns * sizeof(T) / block.run_bytes;
  const FormParams<T, Ranks> params{
      .factors = reinterpret_cast<const char*>(job.factors()),
      .used_bytes = static_cast<uint32_t>(Ranks::kOnDevice ? 0 : placement_of(job.layout()).elements * sizeof(T)),
      .last_entry = static_cast<uint32_t>(m * k + n * j - 1),
      .terms = static_cast<int>(terms),
      .left_entries = static_cast<int>(m * k),
      .right_rows = rows,
      .right_columns = columns,
      .staged_pitch = block.pitch,
      .run_bytes = block.run_bytes,
      .turns = std::max(block.right_warps / row_runs, 1),
      .places = cutlass::FastDivmod(own_left * row_runs),
      .row_runs = cutlass::FastDivmod(row_runs),
      .left_columns = cutlass::FastDivmod(k),
      .dense = dense,
      .pitch_bytes = static_cast<uint32_t>(pitch * sizeof(T)),
      .scales = scales,
      .ranks = ranks};
  const Grid grid{dim3(ceil_div(m * k, own_left) * rows.blocks.divisor * columns.blocks.divisor),
                  dim3(32, block.right_warps, block.left_warps), static_cast<size_t>(block.total)};
  launch<form_dense_kernel<T, Ranks>>(grid, job.call.stream, params);
}

}  // namespace

const PackScales* launch_form_dense(const Job& job, void* dense, int64_t pitch, PackScales* room) {
  const bool is_host = job.plan.rank_source == RankSource::host;
  with_element(job.operands.dtype, [&]<class T>(T) {
    if (is_host) return launch_with(job, static_cast<T*>(dense), pitch, room, HostRank(job));
    launch_with(job, static_cast<T*>(dense), pitch, room, DeviceRanks(job));
  });
  return is_host ? job.scales() : room;
}

}  // namespace ttfuse::cuda
