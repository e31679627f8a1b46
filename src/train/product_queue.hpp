#pragma once

#include <vector>

#include "plan/backend.hpp"

namespace ttfuse::train {

/// Holds products back, and runs those that do not depend on each other together. On a GPU a launch takes longer than
/// most of them.
class ProductQueue {
 public:
  ProductQueue(const Backend& backend, Stream stream, int threads)
      : backend_(backend), stream_(stream), threads_(threads) {}

  void add(const Product& product);
  void flush();

 private:
  const Backend& backend_;
  Stream stream_;
  int threads_;
  /// Each product is in the wave after the last one that it depends on.
  std::vector<std::vector<Product>> waves_;
};

}  // namespace ttfuse::train
