#include "train/product_queue.hpp"

#include <algorithm>
#include <functional>

#include "runtime/buffer_checks.hpp"

namespace ttfuse::train {
namespace {

/// Bounds the search for a product's wave.
constexpr size_t kMostWaves = 16;

using Bytes = std::span<const std::byte>;

Bytes extent_of(const MatrixView& matrix) {
  if (matrix.data == nullptr || matrix.rows.count() * matrix.columns.count() == 0) return {};
  int64_t last = 0;
  for (const Index& index : {matrix.rows, matrix.columns}) {
    for (const auto [count, stride] : index.digits) last += (count - 1) * stride;
  }
  return {static_cast<const std::byte*>(matrix.data), (last + 1) * size_of(matrix.dtype)};
}

/// Whether one product writes memory that another reads or writes.
bool disturbs(const Product& writer, const Product& other) {
  for (const Bytes written : {extent_of(writer.c), Bytes(writer.scratch)}) {
    for (const Bytes used : {extent_of(other.a), extent_of(other.b), extent_of(other.c), Bytes(other.scratch)}) {
      if (overlap(written.data(), written.size(), used.data(), used.size())) return true;
    }
  }
  return false;
}

bool depends(const Product& later, const Product& earlier) {
  return disturbs(later, earlier) || disturbs(earlier, later);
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
