#include "io/import/sources.hpp"

#include "io/import/steps.hpp"
#include "io/messages.hpp"

namespace ttfuse {
namespace importing {
namespace {

const std::vector<Source>& sources() {
  static const std::vector<std::string_view> kNative{"rank", "out", "in", "rank"}, kChain{"rank", "n", "rank"};
  static const std::vector<Source> kSources{
      {"tensorly", "weight.factors.factor_", kNative, {take_bias}},
      {"torchtt", "cores.", kNative, {take_bias}},
      {"torch-mpo", "cores.", {"rank x out", "rank x in"}, {unfold_matrices, take_bias}, {"in_modes", "out_modes"}},
      {"tt-llm", "tt_cores.", kNative, {take_bias}},
      {"t3nsor", "parameters.", {"rank", "in", "out", "rank"}, {swap_modes, take_bias}},
      {"qtensorformer", "core", kNative, {take_bias}, {}, 1},
      {"comera", "tensor.factors.", kChain, {fold_gates, split_in_half, take_bias}, {"prune_mask", "threshold"}},
      {"loretta", "tensor.factors.", kChain, {refuse_gates, split_inputs_first, take_bias, scale_lora_b}, {"scale"}},
      {"tt-lora", "tt_cores.", kChain, {scale_by_alpha, split_inputs_first, reverse_inputs}, {"alpha"}},
      {"tt-lora-reconstruction", "tt_cores.", kChain, {scale_by_alpha, split_outputs_first}, {"alpha"}},
      {"lokr", "lokr_", {}, {take_lycoris_lokr}, {"alpha"}},
      {"peft-lokr", "lokr_", {}, {take_peft_lokr}, {"alpha", "r"}},
  };
  return kSources;
}

}  // namespace

const Source& find_source(std::string_view name) {
  const auto found = std::ranges::find(sources(), name, &Source::name);
  require(found != sources().end(), "the source is {}, expected one of {}", quote(name), quote_names(import_sources()));
  return *found;
}

}  // namespace importing

std::vector<std::string> import_sources() {
  std::vector<std::string> names;
  for (const importing::Source& source : importing::sources()) names.emplace_back(source.name);
  return names;
}

}  // namespace ttfuse
