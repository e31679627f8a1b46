// All that a library of operators includes.
#pragma once

#include <deque>

#include "ttfuse/ops/operator.hpp"

namespace ttfuse::ops {

class Registry {
 public:
  Registry(std::initializer_list<Definition> definitions = {});

  /// Throws if the definition contradicts itself or its name is taken. The result lives as long as the registry.
  const Definition& add(Definition definition);
  /// By "space::name". Throws, with the names that it has, if there is none.
  [[nodiscard]] const Definition& find(std::string_view full_name) const;
  [[nodiscard]] const std::deque<Definition>& definitions() const { return definitions_; }

 private:
  std::deque<Definition> definitions_;
};

/// The TT layer and the four examples.
const Registry& built_in_operators();

}  // namespace ttfuse::ops

/// How the adapters find a library's operators. Protected, so that two such libraries in a process each find their own.
extern "C" [[gnu::visibility("protected")]] const ttfuse::ops::Registry* ttfuse_operators();

/// Defines that function, from a list of Definitions.
#define TTFUSE_OPERATORS(...)                                 \
  const ttfuse::ops::Registry* ttfuse_operators() {           \
    static const ttfuse::ops::Registry registry{__VA_ARGS__}; \
    return &registry;                                         \
  }
