// With the train cut into W = sum_r A_r (x) B_r, and each token's x and y_grad as matrices X and G,
//   A_r's gradient = sum over tokens of G B_r X^T,    B_r's gradient = sum over tokens of G^T A_r X.
// Each is the forward pass of the dual layer: two cores, G and X, whose bond is the tokens and whose inputs are the
// terms of the other half. So the forward kernels can compute them, and the intermediate is never stored.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "train/work.hpp"

namespace ttfuse::train {

/// Tokens that share a rank.
struct Batch {
  int64_t rank;
  MatrixView x, y_grad;
};

class CoreGradients {
 public:
  CoreGradients(const Shape& shape, DType dtype, Device device, const CostModel& model);

  /// Adds the batch's gradient to `core_grads`, which are FP32. Returns whether it has also written `x_grad`.
  bool add(Work work, std::span<const CoreView> cores, const Batch& batch, std::span<const CoreView> core_grads,
           const std::optional<MatrixView>& x_grad) const;

 private:
  /// The dual layer of a cut, which gives the left half's gradient, and its transpose, which gives the right's.
  struct Duals {
    Engine left, right;
  };
  enum class Method {
    duals,
    direct,   ///< The dual layers, in a kernel that reads x and y_grad in place.
    lowrank,  ///< One half holds all the input, so the intermediate is a few values a token.
    dense,    ///< Forms W's gradient, a block at a time.
  };
  struct Route {
    int cut;
    Method method;
  };
  struct Halves {
    MatrixView left, right;
  };

  [[nodiscard]] Route route_for(std::span<const CoreView> cores, const Batch& batch) const;
  [[nodiscard]] Route choose_route(std::span<const CoreView> cores, int64_t rank, int64_t tokens) const;
  /// Whether W's gradient is rounded and gathered, so that a GPU's GEMM can project it. That needs aligned rows.
  [[nodiscard]] bool rounds_dense(const Factoring& f) const;
  /// The rows of the left half whose part of W's gradient is formed at once.
  [[nodiscard]] int64_t dense_block(const Factoring& f) const;
  [[nodiscard]] int64_t chunk_tokens(int64_t tokens) const;
  void through_duals(Work work, const Duals& duals, const Batch& batch, Halves values, const Halves& grads) const;
  void through_direct(Work work, const Factoring& factors, const Batch& batch, Halves values,
                      const Halves& grads) const;
  void through_lowrank(Work work, bool left_is_input, const Batch& batch, const Halves& values, const Halves& grads,
                       const std::optional<MatrixView>& x_grad) const;
  void through_dense(Work work, const Factoring& factors, const Batch& batch, const Halves& values,
                     const Halves& grads) const;

  Shape shape_;
  DType dtype_, half_dtype_;
  const CostModel& model_;
  bool is_on_gpu_;
  int64_t most_chunk_tokens_;
  std::vector<std::optional<Duals>> duals_;  ///< By cut.
  mutable std::mutex routes_mutex_;
  mutable std::map<std::pair<int64_t, int64_t>, Route> routes_;  ///< By rank and tokens.
};

}  // namespace ttfuse::train
