// Where a kernel learns its rank. A kernel takes one of these as its last argument.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/shared_memory.cuh"

namespace ttfuse::cuda {

/// The pack and the terms of one rank.
struct ActiveRank {
  const char* factors;  ///< The packed values, after the header.
  int terms, packed_terms;
  bool is_allowed;

  /// What the sums are multiplied by. A kernel cannot throw, so a rank that is not allowed makes it NaN.
  /// Call this early: the read misses every cache.
  template <class T>
  __device__ float load_scale() const {
    if (!is_allowed) return NAN;
    return std::is_same_v<T, __half>
               ? reinterpret_cast<const PackScales*>(factors - pack_header_bytes(DType::f16))->output
               : 1.0F;
  }
};

struct HostRank {
  static constexpr bool kOnDevice = false;
  int packed_terms;

  explicit HostRank(const Job& job) : packed_terms(job.layout().factors.terms) {}

  __device__ void prefetch_packs(const char*, uint32_t) const {}
  __device__ int read(uint32_t) const { return 0; }
  __device__ ActiveRank resolve(const char* factors, int terms, int) const {
    return {factors, terms, packed_terms, true};
  }
};

struct DeviceRanks {
  static constexpr bool kOnDevice = true;
  const int32_t* ranks;
  uint32_t stride;  ///< 0 for one rank, and 1 for one a token.
  uint32_t packs_begin = UINT32_MAX, packs_bytes = 0;
  RankTable table;

  explicit DeviceRanks(const Job& job)
      : ranks(job.call.device_ranks),
        stride(job.plan.rank_source == RankSource::per_token),
        table(*job.operands.rank_table) {
    size_t end = 0;
    for (const RankTable::Entry entry : std::span(table.entries).first(table.full_rank + 1)) {
      if (entry.offset == 0) continue;
      packs_begin = std::min<uint32_t>(packs_begin, entry.offset * kPackAlignment);
      end =
          std::max(end, entry.offset * kPackAlignment + job.layout().bytes * entry.terms / job.layout().factors.terms);
    }
    // More would take device memory longer than the wait for the rank.
    constexpr size_t kMostBytes = size_t{1} << 20;
    if (end - packs_begin <= kMostBytes) packs_bytes = end - packs_begin;
  }

  /// Asks L2 for every rank's pack while the rank itself is on its way.
  __device__ void prefetch_packs(const char* factors, uint32_t warp) const {
    prefetch_together(factors + packs_begin, packs_bytes, warp);
  }

  /// Equal for two tokens that run alike. Every rank below 1 is 0.
  __device__ int read(uint32_t token) const { return max(min(ranks[token * stride], table.full_rank), 0); }

  /// `factors` is where they would be in a pack at offset 0, and `terms` are the highest rank's.
  __device__ ActiveRank resolve(const char* factors, int terms, int rank) const {
    const bool is_allowed = rank > 0 && table.entries[rank].offset != 0;
    const RankTable::Entry entry = is_allowed ? table.entries[rank] : table.entries[0];
    return {factors + uint32_t{entry.offset} * uint32_t{kPackAlignment}, is_allowed ? min(rank, terms) : 1,
            static_cast<int>(entry.terms), is_allowed};
  }
};

}  // namespace ttfuse::cuda
