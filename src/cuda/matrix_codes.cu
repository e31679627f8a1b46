#include "cuda/block_largest.cuh"
#include "cuda/launch.cuh"
#include "cuda/matrix_codes.hpp"
#include "formats/block.hpp"

namespace ttfuse::cuda {
namespace {

using formats::kBlock;

constexpr int kThreads = 256;
/// Enough to fill any chip. Each thread strides over what is left.
constexpr int64_t kMostBlocks = 4096;

__device__ __align__(256) float zero = 0;

Grid grid_for(int64_t items) {
  return {dim3(static_cast<unsigned>(std::clamp<int64_t>(ceil_div(items, kThreads), 1, kMostBlocks))), kThreads};
}

template <class Visit>
__device__ void for_each_item(int64_t items, Visit visit) {
  const int64_t stride = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < items; i += stride) visit(i);
}

/// A block's values, which move as 16-byte words where the matrix is aligned to that.
template <class T>
struct alignas(16) Values {
  T at[kBlock];

  __device__ static bool is_aligned(const void* matrix) { return reinterpret_cast<uintptr_t>(matrix) % 16 == 0; }
};

template <class T>
__device__ formats::Block load_block(const void* matrix, int64_t block) {
  Values<T> values;
  if (Values<T>::is_aligned(matrix)) {
    values = static_cast<const Values<T>*>(matrix)[block];
  } else {
    for (int i = 0; i < kBlock; ++i) values.at[i] = static_cast<const T*>(matrix)[block * kBlock + i];
  }
  formats::Block floats;
  for (int i = 0; i < kBlock; ++i) floats[i] = float(values.at[i]);
  return floats;
}

template <class T>
__device__ void store_block(const formats::Block& floats, float scale, void* matrix, int64_t block) {
  Values<T> values;
  for (int i = 0; i < kBlock; ++i) values.at[i] = T(floats[i] * scale);
  if (Values<T>::is_aligned(matrix)) {
    static_cast<Values<T>*>(matrix)[block] = values;
  } else {
    for (int i = 0; i < kBlock; ++i) static_cast<T*>(matrix)[block * kBlock + i] = values.at[i];
  }
}

struct EncodeParams : QuantizeCall {
  NotFinite rule;
};

/// Scales order like their bits, with NaN last, so the largest of the blocks' scales is the matrix's. Unless there is
/// only one block, the scale starts at 0.
template <class Codec, class T>
__global__ __launch_bounds__(kThreads) void scale_kernel(const EncodeParams call) {
  int32_t largest = 0;
  for_each_item(call.rows * call.columns / kBlock, [&](int64_t block) {
    const int32_t bits = formats::largest_bits(load_block<T>(call.values, block).data(), kBlock);
    if (call.rule == NotFinite::spoils_matrix || bits < formats::kInfinityBits) largest = max(largest, bits);
  });
  largest = largest_in_block<kThreads>(largest);
  if (threadIdx.x > 0) return;
  const float scale = formats::tensor_scale<Codec>(largest);
  if (gridDim.x == 1)
    *call.scale = scale;
  else
    atomicMax(reinterpret_cast<int32_t*>(call.scale), __float_as_int(scale));
}

template <class Codec, class T>
__global__ __launch_bounds__(kThreads) void encode_kernel(const EncodeParams call) {
  const formats::MatrixCodes<Codec, uint8_t> matrix(__builtin_assume_aligned(call.codes, 16), call.block_scales,
                                                    call.rows, call.columns);
  const int64_t row_blocks = call.columns / kBlock;
  const float scale = *call.scale;
  for_each_item(call.rows * row_blocks, [&](int64_t block) {
    formats::Block values = load_block<T>(call.values, block);
    if (call.rule == NotFinite::spoils_block) {
      for (float& value : values) value = isinf(value) ? NAN : value;
    }
    matrix.template encode<1>(block / row_blocks, block % row_blocks, 1, values.data(), scale);
  });
}

struct DecodeParams {
  QuantizedMatrix matrix;
  const float* scale;
  void* values;
};

template <class Codec, class T>
__global__ __launch_bounds__(kThreads) void decode_matrix_kernel(const DecodeParams p) {
  const formats::MatrixCodes<Codec> matrix(__builtin_assume_aligned(p.matrix.codes, 16), p.matrix.block_scales,
                                           p.matrix.rows, p.matrix.columns);
  const int64_t row_blocks = p.matrix.columns / kBlock;
  const float scale = p.scale == nullptr ? 1 : *p.scale;
  for_each_item(p.matrix.rows * row_blocks, [&](int64_t block) {
    formats::Block floats;
    matrix.decode(block / row_blocks, block % row_blocks, floats.data());
    store_block<T>(floats, scale, p.values, block);
  });
}

}  // namespace

void launch_find_scale(const QuantizeCall& call, Stream stream, NotFinite rule) {
  // A few rounds in one block take less time than clearing the scale for many.
  const int64_t items = call.rows * call.columns / kBlock;
  const Grid grid = grid_for(items <= 4 * kThreads ? 1 : items);
  if (grid.blocks.x > 1)
    check(cudaMemsetAsync(call.scale, 0, sizeof(float), static_cast<cudaStream_t>(stream)), "clear a scale");
  formats::with_codec(call.format, [&]<class Codec>(Codec) {
    with_element(call.dtype,
                 [&]<class T>(T) { launch<scale_kernel<Codec, T>>(grid, stream, EncodeParams{call, rule}); });
  });
}

void launch_encode(const QuantizeCall& call, Stream stream, NotFinite rule) {
  if (call.block_scale_bytes > 0) {
    check(cudaMemsetAsync(call.block_scales, 0, call.block_scale_bytes, static_cast<cudaStream_t>(stream)),
          "clear the padding of block scales");
  }
  formats::with_codec(call.format, [&]<class Codec>(Codec) {
    with_element(call.dtype, [&]<class T>(T) {
      launch<encode_kernel<Codec, T>>(grid_for(call.rows * call.columns / kBlock), stream, EncodeParams{call, rule});
    });
  });
}

void launch_decode_matrix(const QuantizedMatrix& matrix, const float* scale, void* values, DType dtype, Stream stream) {
  formats::with_codec(matrix.format, [&]<class Codec>(Codec) {
    with_element(dtype, [&]<class T>(T) {
      launch<decode_matrix_kernel<Codec, T>>(grid_for(matrix.rows * matrix.columns / kBlock), stream,
                                             DecodeParams{matrix, scale, values});
    });
  });
}

const float* device_zero() {
  void* address = nullptr;
  check(cudaGetSymbolAddress(&address, zero), "find a constant");
  return static_cast<const float*>(address);
}

}  // namespace ttfuse::cuda
