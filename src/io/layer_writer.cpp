#include "io/layer_keys.hpp"
#include "tt/check.hpp"
#include "tt/element.hpp"
#include "ttfuse/layer_file.hpp"

namespace ttfuse {

Tensors layer_tensors(const Weights& weights, std::string_view name) {
  require(!weights.device.is_cuda(), "the weights to save are on {}, expected the cpu", to_string(weights.device));
  const Shape shape = weights.shape();
  Tensors tensors;
  const auto add = [&](const std::string& key, const CoreView& view, std::vector<int64_t> sizes) {
    std::vector<std::byte> bytes(view.shape.elements() * size_of(weights.dtype));
    copy_core(view, weights.dtype, bytes.data(), weights.dtype);
    tensors.emplace(key, Tensor::owning(tensor_dtype(weights.dtype), std::move(sizes), std::move(bytes)));
  };
  for (size_t k = 0; k < weights.cores.size(); ++k) {
    const auto [rank_left, out_mode, in_mode, rank_right] = weights.cores[k].shape;
    add(core_key(name, k), weights.cores[k], {rank_left, out_mode, in_mode, rank_right});
  }
  if (weights.bias != nullptr) {
    add(key_of(name, "bias"), CoreView::contiguous(weights.bias, {1, 1, 1, shape.out_features()}),
        {shape.out_features()});
  }
  if (!weights.ranks.empty()) {
    std::vector<int32_t> ranks(weights.ranks.size());
    std::ranges::transform(weights.ranks, ranks.begin(), [&](int64_t rank) { return shape.active_rank(rank); });
    const auto bytes = std::as_bytes(std::span(ranks));
    tensors.emplace(key_of(name, "ranks"), Tensor::owning("I32", {std::ssize(ranks)}, {bytes.begin(), bytes.end()}));
  }
  return tensors;
}

}  // namespace ttfuse
