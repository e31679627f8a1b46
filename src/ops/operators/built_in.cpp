#include "ops/operators/built_in.hpp"

#include "ttfuse/ops/registry.hpp"

namespace ttfuse::ops {

const Registry& built_in_operators() {
  static const Registry registry{define_tt_linear(), define_add_scalar(), define_add_scalar_in_place(),
                                 define_nonzero(), define_circular_pad()};
  return registry;
}

}  // namespace ttfuse::ops
