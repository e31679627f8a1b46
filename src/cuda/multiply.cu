// Products of strided matrices of mixed types, in FP32 on the CUDA cores. They are small and bound by latency, so one
// launch takes several, and spare threads share out the depth.
#include <cutlass/fast_math.h>

#include "cuda/axis.cuh"
#include "cuda/launch.cuh"
#include "cuda/shared_memory.cuh"
#include "cuda/vector.cuh"

namespace ttfuse::cuda {
namespace {

constexpr int kThreadsLog2 = 8;
constexpr int kThreads = 1 << kThreadsLog2;
/// A thread has this many columns of c, and as many rows or one.
constexpr int kSide = 4;
constexpr int kMostProducts = 8;
/// About as many as a large GPU runs at once.
constexpr int64_t kWantedThreads = 1 << 16;

__device__ const float kOne = 1;

int log2_above(int64_t count) { return std::bit_width<uint64_t>(std::max<int64_t>(count, 1) - 1); }

struct Operand {
  const void* data;
  bool is_float;
  Axis rows, columns;

  Operand() = default;
  explicit Operand(const MatrixView& matrix)
      : data(matrix.data),
        is_float(matrix.dtype == DType::f32),
        rows(matrix.rows, data != nullptr),
        columns(matrix.columns, data != nullptr) {}

  template <class T, class Use>
  __device__ void with_data(Use use) const {
    if (is_float) return use(data != nullptr ? static_cast<const float*>(data) : &kOne);
    use(static_cast<const T*>(data));
  }
};

/// A block's threads lie along rows, slices of the depth and columns, a power of two along each.
struct Task {
  int rows, columns, depth;
  int thread_rows;  ///< kSide or 1.
  int slices_log2, columns_log2, slice_shift, column_shift;
  cutlass::FastDivmod column_tiles;
  bool accumulate, is_copy;
  Operand a, b, c;

  Task() = default;
  /// b is the larger operand, which the lanes are laid out to read.
  explicit Task(const Product& p)
      : rows(p.c.rows.count()),
        columns(p.c.columns.count()),
        depth(p.is_copy ? 1 : p.depth()),
        thread_rows(rows == 1 || p.is_copy ? 1 : kSide),
        accumulate(p.accumulate),
        is_copy(p.is_copy),
        a(p.is_copy ? MatrixView::ones(1, 1) : p.a),
        b(p.b),
        c(p.c) {
    const int64_t column_threads = ceil_div(columns, kSide);
    const int64_t threads = ceil_div(rows, thread_rows) * column_threads;
    const bool depth_adjoins = !is_copy && p.b.rows.fastest().stride == 1;
    // Lanes that read side by side must fill a 32-byte sector.
    const int sector_log2 = log2_above(32 / size_of(p.b.dtype));
    slices_log2 = std::min(log2_above(kWantedThreads / threads), log2_above(depth / kSide));
    if (depth_adjoins) slices_log2 = std::max(slices_log2, std::min(sector_log2, log2_above(depth / kSide)));
    slices_log2 = std::min(slices_log2, kThreadsLog2 - (depth_adjoins ? 0 : sector_log2 - 2));
    columns_log2 = std::min({kThreadsLog2 - slices_log2, log2_above(column_threads), rows > 1 ? 5 : kThreadsLog2});
    slice_shift = depth_adjoins ? 0 : columns_log2;
    column_shift = depth_adjoins ? slices_log2 : 0;
    column_tiles = ceil_div(columns, kSide << columns_log2);
  }

  [[nodiscard]] __host__ __device__ int rows_log2() const { return kThreadsLog2 - slices_log2 - columns_log2; }
  [[nodiscard]] int64_t blocks() const {
    return ceil_div<int64_t>(rows, thread_rows << rows_log2()) * column_tiles.divisor;
  }
};

struct Tasks {
  unsigned first_blocks[kMostProducts];  ///< The last block's successor, for a task that is not there.
  Task tasks[kMostProducts];
};

template <class T, int kRows>
class Thread {
  using Sums = Vector<float, kRows * kSide>;

 public:
  __device__ Thread(const Task& task, int block)
      : t_(task), slice_(threadIdx.x >> task.slice_shift & ((1 << task.slices_log2) - 1)) {
    task.column_tiles(row_, column_, block);
    row_ = ((row_ << task.rows_log2()) + (threadIdx.x >> (kThreadsLog2 - task.rows_log2()))) * kRows;
    column_ = (column_ * kSide << task.columns_log2) + (threadIdx.x >> task.column_shift & (column_step() - 1));
  }

  __device__ void run() const {
    Sums sums{};
    t_.a.with_data<T>([&](const auto* a) { t_.b.with_data<T>([&](const auto* b) { add(a, b, sums); }); });
    auto* parts = &shared_at<Sums>(shared_base()) + threadIdx.x;
    for (int half = 1 << t_.slices_log2 >> 1; half > 0; half /= 2) {
      if (slice_ >= half && slice_ < 2 * half) *parts = sums;
      __syncthreads();
      if (slice_ < half) sums = sums + parts[half << t_.slice_shift];
    }
    if (slice_ == 0) t_.c.with_data<T>([&]<class C>(const C* c) { store(const_cast<C*>(c), sums); });
  }

 private:
  __device__ int column_step() const { return 1 << t_.columns_log2; }
  /// Past the edge a thread reads the last row or column again.
  __device__ int row(int i) const { return min(row_ + i, t_.rows - 1); }
  __device__ int column(int i) const { return min(column_ + i * column_step(), t_.columns - 1); }

  template <class A, class B>
  __device__ void add(const A* a, const B* b, Sums& sums) const {
    constexpr int kAtOnce = kRows == 1 ? 8 : 4;
    const A* a_rows[kRows];
    const B* b_columns[kSide];
#pragma unroll
    for (int i = 0; i < kRows; ++i) a_rows[i] = a + t_.a.rows.offset(row(i));
    if (t_.is_copy) b += t_.b.rows.offset(row(0));
#pragma unroll
    for (int i = 0; i < kSide; ++i) b_columns[i] = b + t_.b.columns.offset(column(i));
    const int step = 1 << t_.slices_log2;
    const auto add_steps = [&]<int kSteps>(int first) {
      A left[kSteps][kRows];
      B right[kSteps][kSide];
#pragma unroll
      for (int s = 0; s < kSteps; ++s) {
        const int64_t in_a = t_.a.columns.offset(first + s * step), in_b = t_.b.rows.offset(first + s * step);
#pragma unroll
        for (int i = 0; i < kRows; ++i) left[s][i] = a_rows[i][in_a];
#pragma unroll
        for (int i = 0; i < kSide; ++i) right[s][i] = b_columns[i][in_b];
      }
#pragma unroll
      for (int i = 0; i < kSteps * kRows * kSide; ++i) {
        const int s = i / (kRows * kSide), at = i % (kRows * kSide);
        sums.values[at] += float(left[s][at / kSide]) * float(right[s][at % kSide]);
      }
    };
    int at = slice_;
#pragma unroll 1
    for (; at < t_.depth - (kAtOnce - 1) * step; at += kAtOnce * step) add_steps.template operator()<kAtOnce>(at);
#pragma unroll 1
    for (; at < t_.depth - step; at += 2 * step) add_steps.template operator()<2>(at);
    if (at < t_.depth) add_steps.template operator()<1>(at);
  }

  template <class C>
  __device__ void store(C* c, Sums sums) const {
    int64_t row_offsets[kRows], column_offsets[kSide];
#pragma unroll
    for (int i = 0; i < kRows; ++i) row_offsets[i] = t_.c.rows.offset(row_ + i);
#pragma unroll
    for (int i = 0; i < kSide; ++i) column_offsets[i] = t_.c.columns.offset(column_ + i * column_step());
    const auto place = [&](int at) { return c + row_offsets[at / kSide] + column_offsets[at % kSide]; };
    const auto is_own = [&](int at) {
      return row_ + at / kSide < t_.rows && column_ + at % kSide * column_step() < t_.columns;
    };
    if (t_.accumulate) {
      C old[kRows * kSide];
#pragma unroll
      for (int at = 0; at < kRows * kSide; ++at) old[at] = is_own(at) ? *place(at) : C{};
#pragma unroll
      for (int at = 0; at < kRows * kSide; ++at) sums.values[at] += float(old[at]);
    }
#pragma unroll
    for (int at = 0; at < kRows * kSide; ++at) {
      if (is_own(at)) *place(at) = C(sums.values[at]);
    }
  }

  const Task& t_;
  int slice_, row_, column_;
};

/// T is the type of the operands that are not FP32.
template <class T>
__global__ __launch_bounds__(kThreads, 2) void multiply_kernel(const __grid_constant__ Tasks all) {
  int index = 0;
#pragma unroll
  for (int i = 1; i < kMostProducts; ++i) index += blockIdx.x >= all.first_blocks[i];
  const Task& task = all.tasks[index];
  const int block = blockIdx.x - all.first_blocks[index];
  if (task.thread_rows == 1) return Thread<T, 1>(task, block).run();
  Thread<T, kSide>(task, block).run();
}

}  // namespace

void launch_multiply(std::span<const Product> products, Stream stream) {
  for (size_t begin = 0; begin < products.size(); begin += kMostProducts) {
    Tasks all{};
    int64_t blocks = 0;
    bool has_f16 = false;
    for (size_t i = 0; i < kMostProducts; ++i) {
      all.first_blocks[i] = blocks;
      if (begin + i >= products.size()) continue;
      const Product& p = products[begin + i];
      const bool turns = p.is_copy ? p.c.rows.fastest().stride == 1 : p.c.rows.count() > p.c.columns.count();
      all.tasks[i] = Task(turns ? p.transposed() : p);
      blocks += all.tasks[i].blocks();
      has_f16 |= p.a.dtype == DType::f16 || p.b.dtype == DType::f16 || p.c.dtype == DType::f16;
    }
    const Grid grid{dim3(blocks), kThreads, kThreads * kSide * kSide * sizeof(float)};
    has_f16 ? launch<multiply_kernel<__half>>(grid, stream, all)
            : launch<multiply_kernel<__nv_bfloat16>>(grid, stream, all);
  }
}

}  // namespace ttfuse::cuda
