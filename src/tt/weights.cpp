#include "ttfuse/weights.hpp"

#include "tt/check.hpp"

namespace ttfuse {

Shape Weights::shape() const {
  std::vector<CoreShape> shapes;
  shapes.reserve(cores.size());
  for (const CoreView& core : cores) shapes.push_back(core.shape);
  Shape shape(std::move(shapes));
  for (size_t k = 0; k < cores.size(); ++k) {
    require(cores[k].data != nullptr, "cores.{} is a null pointer", k);
    require(std::ranges::min(cores[k].strides) >= 0, "cores.{} has strides {}, expected none to be negative", k,
            cores[k].strides);
    require(cores[k].extent() <= kMaxCoreElements, "cores.{} spans {} elements, but the limit on a core is {}", k,
            cores[k].extent(), kMaxCoreElements);
  }
  return shape;
}

Weights Weights::sliced(int64_t rank) const {
  const int64_t active = shape().active_rank(rank, ranks);
  Weights slice = *this;
  for (CoreView& core : slice.cores) core = core.sliced(active);
  return slice;
}

}  // namespace ttfuse
