#include "compress/mode_search.hpp"

#include "compress/cut_survey.hpp"

namespace ttfuse::compress {
namespace {

/// A cut with the cheapest cores that lead to it.
struct Stop {
  int64_t out, in, rank;
  double parameters = std::numeric_limits<double>::infinity();
  size_t previous = 0;
};

/// A train is a path of cuts, each dividing the next, so the smallest one is a shortest path.
std::optional<Modes> smallest_train(const Matrix& weight, const std::vector<SurveyedCut>& cuts, double error) {
  // A core more must save something: it costs a bond's error, and time.
  constexpr double kPerCore = 1.02;
  constexpr double kLargestWorthTrying = 0.9;
  std::vector<Stop> stops{{1, 1, 1, 0}};
  for (const SurveyedCut& cut : cuts) {
    if (const auto rank = cut.rank_for(error)) stops.push_back({cut.out, cut.in, *rank});
  }
  stops.push_back({weight.rows(), weight.cols(), 1});
  for (size_t next = 1; next < stops.size(); ++next) {
    Stop& to = stops[next];
    for (size_t before = 0; before < next; ++before) {
      const Stop& from = stops[before];
      if (to.out % from.out != 0 || to.in % from.in != 0) continue;
      const int64_t core = from.rank * (to.out / from.out) * (to.in / from.in) * to.rank;
      const double parameters = kPerCore * from.parameters + static_cast<double>(core);
      if (parameters < to.parameters) to = {to.out, to.in, to.rank, parameters, before};
    }
  }
  if (stops.back().parameters > kLargestWorthTrying * static_cast<double>(weight.size())) return {};
  Modes modes;
  for (size_t at = stops.size() - 1; at > 0; at = stops[at].previous) {
    const Stop& from = stops[stops[at].previous];
    modes.in.insert(modes.in.begin(), stops[at].in / from.in);
    modes.out.insert(modes.out.begin(), stops[at].out / from.out);
  }
  return modes;
}

/// Two cores, for bonds too large for a sample to show. Absent unless the cut has more structure than low rank's.
std::optional<Modes> best_single_cut(const Matrix& weight, const std::vector<SurveyedCut>& cuts) {
  constexpr double kClearlyLess = 0.8;
  const auto is_low_rank = [&](const SurveyedCut& cut) { return cut.out == weight.rows() && cut.in == 1; };
  const auto low_rank = std::ranges::find_if(cuts, is_low_rank);
  const auto best = std::ranges::min_element(cuts, {}, &SurveyedCut::spread);
  if (best == cuts.end() || best->spread > kClearlyLess * (low_rank == cuts.end() ? 1 : low_rank->spread)) return {};
  return Modes{{best->in, weight.cols() / best->in}, {best->out, weight.rows() / best->out}};
}

}  // namespace

std::vector<Modes> candidate_modes(const Matrix& weight, std::span<const double> errors) {
  const std::vector<SurveyedCut> cuts = survey_cuts(weight);
  const Modes low_rank = low_rank_modes(weight);
  const Modes inputs_first{{weight.cols(), 1}, {1, weight.rows()}};
  std::vector<Modes> candidates;
  const auto add = [&](std::optional<Modes> modes) {
    if (modes == inputs_first) modes = low_rank;  // The same layer.
    if (modes && !std::ranges::contains(candidates, *modes)) candidates.push_back(*modes);
  };
  for (const double error : errors) add(smallest_train(weight, cuts, error));
  add(best_single_cut(weight, cuts));
  add(low_rank);
  return candidates;
}

}  // namespace ttfuse::compress
