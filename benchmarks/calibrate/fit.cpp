// Fits the cost model's constants to the times of calibrate_sweep, and rewrites their header.
// Usage: calibrate_fit src/plan/gpu_calibration.hpp TIMES.csv LAYERS.csv...
#include <bit>
#include <cmath>
#include <fstream>
#include <iostream>
#include <map>
#include <regex>

#include "cases.hpp"
#include "io/csv.hpp"

namespace ttfuse::calibrate {
namespace {

using Constants = std::array<double, sizeof(GpuCalibration) / sizeof(double)>;

/// The timed plans of one case.
struct Sample {
  Case source;
  DType dtype;
  GpuTraits gpu;
  /// For each pack, the time of every plan in the order that the model lists them, or 0 if it was not timed.
  std::vector<std::pair<PackLayout, std::vector<double>>> packs = {};
  double best_us = INFINITY;

  [[nodiscard]] Problem problem() const { return {source.shape, dtype, source.shape.full_rank(), source.tokens}; }
};

std::vector<Sample> read_samples(const std::string& times_path, std::span<const std::string> layer_paths) {
  std::map<std::pair<std::string, std::string>, double> times;
  std::ifstream file(times_path);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  CsvReader rows(text, ',');
  while (const auto row = rows.next_row()) times[{row->at(0), row->at(1)}] = std::stod(row->at(3));
  std::vector<Sample> samples;
  const auto add = [&](Sample sample) {
    for (const Plan& plan : packed_plans(GpuModel(sample.gpu), sample.source, sample.dtype)) {
      if (sample.packs.empty() || sample.packs.back().first != pack_of(plan))
        sample.packs.emplace_back(pack_of(plan), std::vector<double>{});
      const double us = times[{case_label(sample.source, sample.dtype, sample.gpu), label(plan)}];
      sample.packs.back().second.push_back(us);
      if (us > 0) sample.best_us = std::min(sample.best_us, us);
    }
    std::erase_if(sample.packs, [](const auto& pack) { return std::ranges::max(pack.second) == 0; });
    if (!sample.packs.empty()) samples.push_back(sample);
  };
  for (const std::string& path : layer_paths) {
    for (const Case& c : read_cases(path)) {
      add({c, DType::bf16, {}});
      add({c, DType::f32, {}});
      add({c, DType::bf16, {.has_wgmma = false, .sms_in_clusters = {0, GpuTraits{}.sm_count}}});
    }
  }
  return samples;
}

/// Means over the cases, of logarithms of times.
struct Score {
  double squared_error = 0;  ///< Weighted toward the fast plans.
  double soft_regret = 0;    ///< Of a choice that is blurred by a few percent, so that it varies smoothly.
  double regret = 0;
};

Score score(const Constants& constants, const std::vector<Sample>& samples) {
  Score mean;
  for (const Sample& sample : samples) {
    const GpuModel model(sample.gpu, std::bit_cast<GpuCalibration>(constants));
    double error = 0, weights = 0, soft_regret = 0, odds = 0;
    std::pair<double, double> choice{INFINITY, 0};
    for (const auto& [pack, times] : sample.packs) {
      auto time = times.begin();
      model.for_each_packed_plan(sample.problem(), pack.factors, pack, [&](const Plan& plan) {
        const double us = *time++;
        if (us == 0) return;
        const double weight = std::pow(sample.best_us / std::min(us, std::max(plan.predicted_us, sample.best_us)), 3);
        const double chance = std::pow(sample.best_us / plan.predicted_us, 30);
        error += weight * std::pow(std::log(plan.predicted_us / us), 2);
        weights += weight;
        soft_regret += chance * std::log(us / sample.best_us);
        odds += chance;
        choice = std::min(choice, {plan.predicted_us, us});
      });
    }
    const double share = 1 / static_cast<double>(samples.size());
    mean.squared_error += share * error / weights;
    mean.soft_regret += share * soft_regret / odds;
    mean.regret += share * std::log(choice.second / sample.best_us);
  }
  return mean;
}

/// Coordinate descent. A weak pull toward the start keeps the constants that no case decides.
Constants fit(const Constants& start, const std::vector<Sample>& samples) {
  const auto loss = [&](const Constants& constants) {
    const Score found = score(constants, samples);
    double drift = 0;
    for (size_t i = 0; i < start.size(); ++i) drift += std::pow(std::log(constants[i] / start[i]), 2);
    return found.squared_error + 0.3 * found.soft_regret + 1e-4 * drift;
  };
  Constants best = start;
  Constants steps;
  steps.fill(0.2);
  double best_loss = loss(best);
  for (int round = 0; round < 120; ++round) {
    for (size_t i = 0; i < best.size(); ++i) {
      Constants tried = best;
      tried[i] *= std::exp(steps[i]);
      const double tried_loss = loss(tried);
      steps[i] = round % 20 == 19 ? 0.2 : steps[i] * (tried_loss < best_loss ? 1.5 : -0.75);
      if (tried_loss < best_loss) std::tie(best, best_loss) = std::pair(tried, tried_loss);
    }
  }
  return best;
}

void rewrite_header(const std::string& path, const Constants& constants) {
  std::ifstream file(path);
  const std::regex definition(R"((  double \w+ = )[^;]+)");
  std::string text;
  size_t next = 0;
  for (std::string line; std::getline(file, line);) {
    if (std::smatch match; std::regex_search(line, match, definition)) {
      line = fmt::format("{}{:.4g}{}", match.str(1), constants.at(next++), match.suffix().str());
    }
    text += line + "\n";
  }
  std::ofstream(path) << text;
}

void calibrate(const std::vector<std::string>& arguments) {
  const std::vector<Sample> samples = read_samples(arguments.at(1), std::span(arguments).subspan(2));
  const auto start = std::bit_cast<Constants>(GpuCalibration{});
  const Constants fitted = fit(start, samples);
  for (const auto& [name, constants] : {std::pair{"before", start}, std::pair{"after", fitted}}) {
    const Score found = score(constants, samples);
    std::cout << fmt::format(
        "{}: predictions are off by {:.1f}%, and choices take {:.3f}x the best time, over {} cases\n", name,
        100 * std::sqrt(found.squared_error), std::exp(found.regret), samples.size());
  }
  rewrite_header(arguments.at(0), fitted);
}

}  // namespace
}  // namespace ttfuse::calibrate

int main(int count, char** arguments) {
  return ttfuse::calibrate::run_main(ttfuse::calibrate::calibrate, count, arguments);
}
