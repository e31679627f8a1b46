#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <vector>

#include "ttfuse/plan.hpp"

namespace ttfuse {

std::string_view to_string(Tactic tactic) {
  constexpr std::array<std::string_view, 7> kNames{"kron", "decode", "lowrank", "chain", "rebuild", "gemms", "cascade"};
  return kNames.at(static_cast<size_t>(tactic));
}

std::string_view to_string(Side side) { return side == Side::left ? "left" : "right"; }

std::string to_string(const Tiling& tiling) {
  const std::initializer_list<std::pair<std::string_view, int>> fields{{"tokens", tiling.tokens},
                                                                       {"m", tiling.m},
                                                                       {"n", tiling.n},
                                                                       {"j", tiling.j},
                                                                       {"k", tiling.k},
                                                                       {"slab", tiling.slab},
                                                                       {"stages", tiling.stages},
                                                                       {"x_buffers", tiling.x_buffers},
                                                                       {"intermediates", tiling.intermediates},
                                                                       {"warps", tiling.warps},
                                                                       {"k_warps", tiling.k_warps},
                                                                       {"j_warps", tiling.j_warps},
                                                                       {"split", tiling.split},
                                                                       {"lanes", tiling.lanes}};
  std::vector<std::string> set;
  for (const auto& [name, value] : fields) {
    if (value != 0) set.push_back(fmt::format("{}={}", name, value));
  }
  return fmt::format("{}", fmt::join(set, " "));
}

std::string to_string(const std::optional<Compute>& compute) {
  if (!compute) return "unquantised";
  return fmt::format("{}{}", to_string(compute->first), compute->second ? "" : ", then bfloat16");
}

std::string to_string(const Plan& plan) {
  const Factoring& f = plan.factors;
  return fmt::format(
      "tactic         {} for {} tokens at {}rank {}\n"
      "cut            after {} cores, {} half first: {} terms of {} x {}, then {} x {}\n"
      "factors        {}\n"
      "tiling         {}\n"
      "compute        {}\n"
      "arithmetic     {:.4g} FLOP\n"
      "predicted      {:.1f} us\n"
      "workspace      {} bytes\n"
      "resident       {} bytes\n"
      "shared memory  {} bytes a block",
      to_string(plan.tactic), plan.tokens, plan.rank_source == RankSource::host ? "" : "device-side ranks up to ",
      plan.rank, f.cut, to_string(f.first), f.terms, f.m, f.k, f.n, f.j,
      plan.pack_offset ? "packed beforehand"
      : plan.pack      ? "merged into the workspace"
                       : "read from the cores",
      to_string(plan.tiling), to_string(plan.compute), plan.flops, plan.predicted_us, plan.workspace_bytes,
      plan.resident_bytes, plan.smem_bytes);
}

}  // namespace ttfuse
