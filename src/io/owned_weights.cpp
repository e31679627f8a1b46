#include "io/layer_keys.hpp"
#include "tt/check.hpp"
#include "ttfuse/layer_file.hpp"

namespace ttfuse {

OwnedWeights::OwnedWeights(const LayerSpec& spec, const Source& source)
    : memory_(std::make_shared<std::vector<std::vector<std::byte>>>()),
      weights_{.cores = {}, .dtype = spec.core_dtype, .ranks = spec.ranks} {
  const auto keep = [&](std::optional<size_t> core, int64_t elements) {
    const std::vector<std::byte>& bytes = memory_->emplace_back(source(core));
    require(bytes.size() == elements * size_of(spec.core_dtype), "{} has {} bytes, expected {} values of {}",
            core ? core_key("", *core) : "bias", bytes.size(), elements, to_string(spec.core_dtype));
    return bytes.data();
  };
  for (const CoreShape& core : spec.shape.cores()) {
    weights_.cores.push_back(CoreView::contiguous(keep(weights_.cores.size(), core.elements()), core));
  }
  if (spec.has_bias) weights_.bias = keep({}, spec.shape.out_features());
}

}  // namespace ttfuse
