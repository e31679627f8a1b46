// C = alpha A B^T for matrices in FP8 or NVFP4: on cuBLASLt, or on the CPU with the same operands and meaning.
#pragma once

#include <compare>
#include <memory>

#include "ttfuse/call.hpp"
#include "ttfuse/quantized_matrix.hpp"

namespace ttfuse {

/// In place of an algorithm's number: the tuned one if there is one, else the first.
inline constexpr int64_t kBestAlgorithm = -1;

/// A is m x k and B is n x k. Both are NVFP4, with k a multiple of 32, or each is FP8, with k a multiple of 16.
struct GemmShape {
  Format a_format, b_format;
  int64_t m, n, k;

  auto operator<=>(const GemmShape&) const = default;  // NOLINT(modernize-use-nullptr): its 0 is no pointer.
};

/// All buffers are on the runner's device. On a GPU, they are aligned to kGpuMatrixAlignment.
struct GemmCall {
  QuantizedMatrix a, b;
  const float* alpha = nullptr;  ///< Read on the device. It is the product of the two matrices' scales.
  void* c = nullptr;             ///< m x n, packed, and apart from the operands.
  /// Aligned to kWorkspaceAlignment, and used by one call at a time. If null, the runner lends some from its pool.
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
  Stream stream = nullptr;
  int threads = 0;  ///< CPU threads. 0 takes OpenMP's setting.

  [[nodiscard]] GemmShape shape() const { return {a.format, b.format, a.rows, b.rows, a.columns}; }
};

struct GemmTuning {
  int64_t winner;
  double first_us, winner_us;  ///< Of the heuristic's first choice, and of the winner.
};

/// Remembers the algorithms of each shape that it meets. Every method is safe from many threads and streams.
class ScaledGemmRunner {
 public:
  /// C is f32, f16 or bf16. Sums are FP32.
  ScaledGemmRunner(Device device, DType out_dtype);

  /// Algorithms are numbered from 0, the likeliest to be fastest. With none, run_gemm takes the library's default.
  [[nodiscard]] int64_t get_num_heuristic_algos(const GemmShape& shape) const;
  /// The number of the algorithm that kBestAlgorithm now stands for.
  [[nodiscard]] int64_t best_algo(const GemmShape& shape) const;
  [[nodiscard]] size_t workspace_bytes(const GemmShape& shape, int64_t algo = kBestAlgorithm) const;

  /// Does not synchronise, and can be captured in a CUDA graph once the shape has run outside one.
  void run_gemm(const GemmCall& call, int64_t algo = kBestAlgorithm) const;

  /// Times the algorithms on random data, and prefers the fastest. save_tuning keeps it for later processes.
  [[nodiscard]] GemmTuning tune(const GemmShape& shape, int threads = 0) const;
  /// Makes `algo` the best in every runner of this device and type, for each m that rounds up to the same power of two.
  void prefer(const GemmShape& shape, int64_t algo) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace ttfuse
