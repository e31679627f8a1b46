#include "train/product_queue.hpp"

#include <algorithm>
#include <functional>

namespace ttfuse::train {
namespace {

/// Bounds the search for a product's wave.
constexpr size_t kMostWaves = 16;

const void* end_of(const MatrixView& matrix) {
  int64_t last = 0;
  for (const Index& index : {matrix.rows, matrix.columns}) {
    for (const auto [count, stride] : index.digits) last += (count - 1) * stride;
  }
  return matrix.at(last + 1);
}

bool overlap(const MatrixView& a, const MatrixView& b) {
  return std::less{}(a.data, end_of(b)) && std::less{}(b.data, end_of(a));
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
