// Gathers rows of a matrix, or puts them back.
#include "cuda/launch.cuh"

namespace ttfuse::cuda {
namespace {

constexpr int kThreads = 256;
/// The rows' numbers travel as the kernel's arguments.
constexpr size_t kMostRows = 448;

struct RowParams {
  const char* from;
  char* to;
  int64_t from_pitch, to_pitch, row_bytes;
  bool gathers;
  int64_t rows[kMostRows];
};

template <class Word>
__global__ __launch_bounds__(kThreads) void copy_rows_kernel(const __grid_constant__ RowParams p) {
  const int64_t row = p.rows[blockIdx.x];
  const auto* from = reinterpret_cast<const Word*>(p.from + (p.gathers ? row : blockIdx.x) * p.from_pitch);
  auto* to = reinterpret_cast<Word*>(p.to + (p.gathers ? blockIdx.x : row) * p.to_pitch);
#pragma unroll 4
  for (int at = threadIdx.x; at < p.row_bytes / sizeof(Word); at += kThreads) to[at] = __ldg(from + at);
}

}  // namespace

void launch_copy_rows(const RowCopy& copy, Stream stream) {
  for (size_t begin = 0; begin < copy.rows.size(); begin += kMostRows) {
    const auto rows = copy.rows.subspan(begin, std::min(kMostRows, copy.rows.size() - begin));
    RowParams p{static_cast<const char*>(copy.from.row(copy.gathers ? 0 : begin)),
                static_cast<char*>(copy.to.row(copy.gathers ? begin : 0)),
                copy.from.row_pitch_bytes(),
                copy.to.row_pitch_bytes(),
                copy.to.row_bytes(),
                copy.gathers};
    std::ranges::copy(rows, p.rows);
    const Grid grid{dim3(rows.size()), kThreads};
    if (common_alignment(p.from, p.to, p.from_pitch, p.to_pitch, p.row_bytes) == 16) {
      launch<copy_rows_kernel<uint4>>(grid, stream, p);
    } else {
      launch<copy_rows_kernel<uint16_t>>(grid, stream, p);
    }
  }
}

}  // namespace ttfuse::cuda
