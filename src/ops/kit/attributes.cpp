#include "ttfuse/ops/attributes.hpp"

#include <algorithm>

#include "tt/check.hpp"

namespace ttfuse::ops {

const Value& Attributes::find(std::string_view name, size_t type_index) const {
  const auto found = std::ranges::find(declared, name, &Attribute::name);
  require(found != declared.end() && found->initial.index() == type_index,
          "the operator reads '{}', but declares no attribute of that name and type", name);
  return values.at(found - declared.begin());
}

}  // namespace ttfuse::ops
