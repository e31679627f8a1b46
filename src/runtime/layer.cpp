#include "ttfuse/layer.hpp"

#include "runtime/backends.hpp"
#include "runtime/buffer_checks.hpp"
#include "tt/check.hpp"
#include "tt/element.hpp"

namespace ttfuse {
namespace {

/// Copies a core from any device into host memory, contiguous and of `to_dtype`.
void fetch(CoreView core, const Weights& owner, const void* to, DType to_dtype) {
  std::vector<std::byte> staged;
  if (owner.device.is_cuda()) {
    staged.resize(core.extent() * size_of(owner.dtype));
    backend_of(owner.device).copy(staged.data(), core.data, staged.size());
    core.data = staged.data();
  }
  copy_core(core, owner.dtype, const_cast<void*>(to), to_dtype);
}

}  // namespace

Layer::Layer(const Weights& weights, const Options& options)
    : engine_({weights.shape(), weights.dtype, weights.bias != nullptr, weights.ranks}, options),
      resident_(options.device, engine_.resident_bytes()) {
  std::vector<std::byte> image(resident_.size());
  const Weights held = engine_.weights_in(image.data());
  for (size_t k = 0; k < held.cores.size(); ++k) fetch(weights.cores[k], weights, held.cores[k].data, held.dtype);
  if (options.compute) check_finite(held);
  if (weights.bias != nullptr) {
    const CoreShape as_row{1, 1, 1, engine_.spec().shape.out_features()};
    fetch(CoreView::contiguous(weights.bias, as_row), weights, held.bias, engine_.dtype());
  }
  resident_.upload(image.data());
  engine_.pack(resident_.data(), nullptr, options.threads);
  backend_of(options.device).synchronize();
}

}  // namespace ttfuse
