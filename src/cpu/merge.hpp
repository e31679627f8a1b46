#pragma once

#include "cpu/kernels.hpp"
#include "cpu/range.hpp"
#include "tt/cut.hpp"

namespace ttfuse::cpu {

/// Some entries of some terms of a half.
struct Region {
  Range terms, rows, columns;
  bool operator==(const Region&) const = default;
};

/// Multiplies out `region` of a half whose cores are of `dtype`. The region's first entry goes to `to`, the others
/// where `layout` puts them from there; padding is left alone. Uses 200 KiB of stack.
void merge(const Kernels& kernels, const Half& half, DType dtype, const Region& region, const FactorLayout& layout,
           float* to);

}  // namespace ttfuse::cpu
