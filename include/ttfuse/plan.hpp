#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ttfuse/format.hpp"
#include "ttfuse/types.hpp"

namespace ttfuse {

enum class Tactic {
  kron,     ///< Two chained GEMMs for each rank term, for many tokens.
  decode,   ///< The same sum, split over output patches and terms, for few tokens.
  lowrank,  ///< A cut with all the input on one side: tokens are the rows of both GEMMs.
  chain,    ///< Reads the cores in place, so it needs no pack and no workspace.
  rebuild,  ///< Forms W for this call only, then runs a dense GEMM.
  gemms,    ///< Two library GEMMs through workspace.
  cascade,  ///< On the CPU: one merged half, and then the other half's cores one by one.
};

/// Which half of the train meets x first.
enum class Side { left, right };

/// A train cut at one bond, as `Y' = sum_r F_r X' S_r^T`. F_r (m x k) is the half that meets x first and S_r (n x j)
/// the other. With the left half first, X' (k x j) and Y' (m x n) are a token's x and y as row-major matrices; with
/// the right half first they are the transposes.
struct Factoring {
  int cut;  ///< Cores in the left half. 0 leaves a single 1 there.
  Side first;
  int64_t terms;  ///< The active bond at the cut.
  int64_t m, k, j, n;

  [[nodiscard]] double multiply_adds() const { return static_cast<double>(terms * m * j) * static_cast<double>(k + n); }
  bool operator==(const Factoring&) const = default;
};

/// The merged halves of one cut at one rank, arranged for a device's kernels.
struct PackLayout {
  enum class Format {
    terms,         ///< A pair of tiled factors for each term.
    fragments,     ///< The same, in the order of the registers that the decode kernel loads them into.
    lowrank,       ///< For m = j = 1: one pair of factors, terms x k and n x terms.
    lowrank_rows,  ///< The same, row-major, for library GEMMs.
    plain,         ///< Each half with its terms last, for forming W.
    cascade,       ///< The right half, and the left half's cores unmerged.
  };
  Format format;
  Factoring factors;
  int64_t rank;
  int64_t padded_m, padded_k, padded_j, padded_n;
  size_t bytes;
  /// The format of a second copy of the terms, for 8-bit kernels.
  std::optional<ttfuse::Format> codes = {};

  bool operator==(const PackLayout&) const = default;
};

/// How a kernel divides its work. A tactic leaves the fields that it has no use for at 0.
struct Tiling {
  int tokens = 0;         ///< Tokens that share one pass over the factors.
  int m = 0;              ///< Output patch, along F's rows.
  int n = 0;              ///< Output patch, along S's rows.
  int j = 0;              ///< Columns of the intermediate held in registers.
  int k = 0;              ///< Depth of the first product that is held at once.
  int slab = 0;           ///< Columns of x held in fast memory.
  int stages = 0;         ///< Terms held in fast memory.
  int x_buffers = 0;      ///< 2 loads the next tokens during the current ones.
  int intermediates = 0;  ///< 2 converts one intermediate during the product that makes the next.
  int warps = 0;          ///< Warps a block.
  int k_warps = 0;        ///< Of those, the factors that share out k and j. The rest share out the terms.
  int j_warps = 0;
  int split = 0;  ///< Blocks of a cluster that share out the terms.
  int lanes = 0;  ///< Blocks or threads that share out the tokens.

  bool operator==(const Tiling&) const = default;
};

/// The operands of a plan that multiplies in 8 or 4 bits.
struct Compute {
  Format first;                  ///< Of x and F.
  std::optional<Format> second;  ///< Of the intermediate and S. Absent if they are BF16.
};

/// One way to run a layer on a number of tokens at a rank.
struct Plan {
  Tactic tactic;
  int64_t tokens;
  int64_t rank;
  Factoring factors;
  Tiling tiling = {};
  /// Absent if nothing is quantised.
  std::optional<Compute> compute = {};
  /// Unless this is host, the rank, the arithmetic and the time are those of the highest allowed rank.
  RankSource rank_source = RankSource::host;
  /// Absent if the tactic reads the cores.
  std::optional<PackLayout> pack = {};
  /// Where the pack lies in the resident bytes. Absent if it is merged into the workspace on every call.
  std::optional<size_t> pack_offset = {};
  double flops = 0;  ///< Useful arithmetic, without padding.
  double predicted_us = 0;
  size_t workspace_bytes = 0;
  size_t resident_bytes = 0;  ///< Of the whole prepared layer.
  size_t smem_bytes = 0;      ///< Shared memory a block, as launched.
  uint64_t layer_id = 0;      ///< Ties the plan to the layers that it is valid for.
  size_t decoded_bytes = 0;   ///< The part of the workspace that a quantised x is decoded into.
};

std::string_view to_string(Tactic tactic);
std::string_view to_string(Side side);
/// The fields that are set, such as "tokens=2 m=64 n=64".
std::string to_string(const Tiling& tiling);
/// "unquantised", a format, or such as "int8, then bfloat16".
std::string to_string(const std::optional<Compute>& compute);
/// A few lines for people to read.
std::string to_string(const Plan& plan);

}  // namespace ttfuse
