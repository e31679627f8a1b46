#pragma once

#include <array>
#include <utility>

#include "cpu/job.hpp"
#include "cpu/merge.hpp"

namespace ttfuse::cpu {

/// A region of F or S, from its first entry on.
struct FactorView {
  const float* data;
  FactorLayout layout;
};

/// Where one thread gets F and S. A view lasts until the next one of that factor.
class Factors {
 public:
  virtual ~Factors() = default;
  virtual FactorView first(const Region& region) = 0;
  virtual FactorView second(const Region& region) = 0;
};

class PackedFactors final : public Factors {
 public:
  PackedFactors(const CpuPack& pack, const void* data) : pack_(pack), data_(static_cast<const float*>(data)) {}

  FactorView first(const Region& region) override { return view(data_, pack_.first, region); }
  FactorView second(const Region& region) override { return view(data_ + pack_.first.cells, pack_.second, region); }

 private:
  static FactorView view(const float* data, const FactorLayout& layout, const Region& region) {
    return {data + layout.offset(region.terms.begin, region.rows.begin, region.columns.begin), layout};
  }

  CpuPack pack_;
  const float* data_;
};

/// Merges each region from the cores when it is asked for, and keeps the latest.
class MergedFactors final : public Factors {
 public:
  MergedFactors(const Job& job, int64_t rank)
      : job_(job),
        first_(half_of(job.operands.cores, rank, job.factors.cut, job.factors.first)),
        second_(half_of(job.operands.cores, rank, job.factors.cut, opposite(job.factors.first))) {}

  FactorView first(const Region& region) override {
    const int64_t lanes = job_.kernels.traits.lanes;
    const int64_t padded_m = job_.terms_share_strips() ? job_.padded_m : round_up(region.rows.size(), lanes);
    return view(first_, region,
                first_layout(lanes, job_.values_per_cell(), region.terms.size(), padded_m, region.columns.size()));
  }

  FactorView second(const Region& region) override {
    return view(second_, region,
                second_layout(job_.kernels.traits.lanes, job_.second_cell(), region.terms.size(), region.rows.size(),
                              region.columns.size()));
  }

 private:
  struct Cache {
    // Written out, so that the cells are not cleared.
    explicit Cache(const Half& source) : half(source) {}
    Half half;
    Region held;
    alignas(64) std::array<float, kCpuFactorFloats> cells;
  };

  FactorView view(Cache& cache, const Region& region, const FactorLayout& layout) const {
    if (std::exchange(cache.held, region) != region) {
      std::fill_n(cache.cells.data(), layout.cells, 0.0F);
      merge(job_.kernels, cache.half, job_.operands.core_dtype, region, layout, cache.cells.data());
    }
    return {cache.cells.data(), layout};
  }

  const Job& job_;
  Cache first_, second_;
};

}  // namespace ttfuse::cpu
