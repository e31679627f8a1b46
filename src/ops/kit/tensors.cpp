#include "ttfuse/ops/tensors.hpp"

#include <array>

namespace ttfuse::ops {
namespace {

struct Traits {
  std::string_view name;
  size_t bytes;
  std::optional<DType> dtype = {};
};

const Traits& traits_of(Type type) {
  static constexpr std::array<Traits, 9> kTraits{{{"float32", 4, DType::f32},
                                                  {"float16", 2, DType::f16},
                                                  {"bfloat16", 2, DType::bf16},
                                                  {"float64", 8, DType::f64},
                                                  {"int8", 1},
                                                  {"int32", 4},
                                                  {"int64", 8},
                                                  {"text", 1},
                                                  {"none", 0}}};
  return kTraits.at(static_cast<size_t>(type));
}

}  // namespace

size_t size_of(Type type) { return traits_of(type).bytes; }
std::string_view to_string(Type type) { return traits_of(type).name; }
std::optional<DType> float_dtype(Type type) { return traits_of(type).dtype; }

}  // namespace ttfuse::ops
