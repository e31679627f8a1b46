#include "train/product_queue.hpp"

#include <algorithm>
#include <functional>

#include "runtime/buffer_checks.hpp"

namespace ttfuse::train {
namespace {

/// Bounds the search for a product's wave.
constexpr size_t kMostWaves = 16;

size_t extent_bytes(const MatrixView& matrix) {
  if (matrix.data == nullptr || matrix.rows.count() * matrix.columns.count() == 0) return 0;
  int64_t last = 0;
  for (const Index& index : {matrix.rows, matrix.columns}) {
    for (const auto [count, stride] : index.digits) last += (count - 1) * stride;
  }
  return (last + 1) * size_of(matrix.dtype);
}

bool overlap(const MatrixView& a, const MatrixView& b) {
  return ttfuse::overlap(a.data, extent_bytes(a), b.data, extent_bytes(b));
}

bool depends(const Product& later, const Product& earlier) {
  return overlap(later.c, earlier.c) || overlap(later.a, earlier.c) || overlap(later.b, earlier.c) ||
         overlap(later.c, earlier.a) || overlap(later.c, earlier.b);
}

}  // namespace

void ProductQueue::add(const Product& product) {
  if (waves_.size() == kMostWaves) flush();
  size_t wave = waves_.size();
  while (wave > 0 && std::ranges::none_of(waves_[wave - 1], std::bind_front(depends, std::cref(product)))) --wave;
  if (wave == waves_.size()) waves_.emplace_back();
  waves_[wave].push_back(product);
}

void ProductQueue::flush() {
  for (const std::vector<Product>& wave : waves_) backend_.multiply(wave, stream_, threads_);
  waves_.clear();
}

}  // namespace ttfuse::train
