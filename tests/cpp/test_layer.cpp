#include "test_layer.hpp"

#include <cmath>
#include <map>
#include <set>

namespace ttfuse::test {

double relative_error(const Values& found, const Values& expected) {
  EXPECT_EQ(found.size(), expected.size());
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < std::min(found.size(), expected.size()); ++i) {
    error += (found[i] - expected[i]) * (found[i] - expected[i]);
    norm += expected[i] * expected[i];
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

Values rounded(Values values, DType dtype) {
  std::vector<std::byte> stored(values.size() * size_of(dtype));
  convert(values.data(), DType::f64, stored.data(), dtype, std::ssize(values));
  convert(stored.data(), dtype, values.data(), DType::f64, std::ssize(values));
  return values;
}

Values random_values(std::mt19937& random, int64_t count, DType dtype, double scale) {
  Values values(count);
  std::normal_distribution<double> normal(0, scale);
  for (double& value : values) value = normal(random);
  return rounded(std::move(values), dtype);
}

Array::Array(const Values& values, DType dtype, Device device, int64_t offset)
    : dtype_(dtype),
      count_(std::ssize(values)),
      offset_(offset),
      buffer_(device, (count_ + offset + 2 * kGuard) * size_of(dtype)) {
  std::vector<std::byte> image(buffer_.size(), std::byte{0xff});
  convert(values.data(), DType::f64, &image[(kGuard + offset) * size_of(dtype)], dtype, count_);
  buffer_.upload(image.data());
}

Values Array::read() const {
  std::vector<std::byte> image(buffer_.size());
  buffer_.download(image.data());
  const std::span<const std::byte> bytes(image);
  const auto is_guard = [](std::byte value) { return value == std::byte{0xff}; };
  EXPECT_TRUE(std::ranges::all_of(bytes.first((kGuard + offset_) * size_of(dtype_)), is_guard))
      << "written before the start";
  EXPECT_TRUE(std::ranges::all_of(bytes.last(kGuard * size_of(dtype_)), is_guard)) << "written past the end";
  Values values(count_);
  convert(&image[(kGuard + offset_) * size_of(dtype_)], dtype_, values.data(), DType::f64, count_);
  return values;
}

TestLayer::TestLayer(std::mt19937& random, Shape layer_shape, DType dtype, bool has_bias)
    : shape(std::move(layer_shape)), dtype(dtype) {
  for (const CoreShape& core : shape.cores()) {
    cores.push_back(random_values(random, core.elements(), dtype, 1 / std::sqrt(core.rank_left * core.in_mode)));
  }
  if (has_bias) bias = random_values(random, shape.out_features(), dtype, 0.1);
}

Weights TestLayer::weights(Device device, std::vector<Array>& arrays) const {
  Weights weights{.cores = {}, .dtype = dtype, .device = device};
  for (size_t k = 0; k < cores.size(); ++k) {
    weights.cores.push_back(
        CoreView::contiguous(arrays.emplace_back(cores[k], dtype, device).data(), shape.cores()[k]));
  }
  if (!bias.empty()) weights.bias = arrays.emplace_back(bias, dtype, device).data();
  return weights;
}

Layer TestLayer::prepare(Options options, Sizes ranks) const {
  std::vector<Array> arrays;
  Weights host = weights(Device::cpu(), arrays);
  host.ranks = std::move(ranks);
  return Layer(host, options);
}

Values TestLayer::dense(int64_t rank) const {
  Values merged{1};  // rows x columns x bond
  int64_t rows = 1;
  int64_t columns = 1;
  for (size_t k = 0; k < cores.size(); ++k) {
    const auto [left, outs, ins, right] = shape.cores()[k];
    const int64_t from = std::min(left, rank);
    const int64_t to = std::min(right, rank);
    Values next(rows * outs * columns * ins * to);
    for (int64_t entry = 0; entry < rows * outs * columns * ins; ++entry) {
      const int64_t row = entry / (columns * ins);
      const int64_t column = entry % (columns * ins);
      const double* prefix = &merged[(row / outs * columns + column / ins) * from];
      for (int64_t a = 0; a < from; ++a) {
        const double* core = &cores[k][((a * outs + row % outs) * ins + column % ins) * right];
        for (int64_t b = 0; b < to; ++b) next[entry * to + b] += prefix[a] * core[b];
      }
    }
    merged = std::move(next);
    rows *= outs;
    columns *= ins;
  }
  return merged;
}

Values TestLayer::expected(const Values& x, int64_t rank) const {
  const Values weight = dense(rank);
  const int64_t width = shape.in_features();
  Values y;
  for (auto row = x.begin(); row != x.end(); row += width) {
    for (int64_t o = 0; o < shape.out_features(); ++o) {
      y.push_back(std::transform_reduce(row, row + width, weight.begin() + o * width, bias.empty() ? 0 : bias[o]));
    }
  }
  return y;
}

std::vector<Plan> varied_plans(std::mt19937& random, std::vector<Plan> plans, size_t most) {
  const Plan best = plans.front();
  // Hopeless cuts are as right as the rest, but would take the whole test's time.
  std::erase_if(plans, [&](const Plan& plan) { return plan.predicted_us > std::max(3000.0, 3 * best.predicted_us); });
  std::ranges::shuffle(plans, random);
  std::set<std::array<int, 7>> kinds;
  std::map<Tactic, size_t> counts;
  std::erase_if(plans, [&](const Plan& plan) {
    const Tiling& t = plan.tiling;
    return !kinds
                .insert({static_cast<int>(plan.tactic), static_cast<int>(plan.factors.first), t.tokens, t.j,
                         t.k + t.intermediates, t.n, t.split > 1})
                .second ||
           ++counts[plan.tactic] > most;
  });
  plans.push_back(best);
  return plans;
}

Values run(const Layer& layer, const Plan& plan, const Values& x) {
  const Engine& engine = layer.engine();
  const Array input(x, engine.dtype(), engine.device());
  const Array output(Values(plan.tokens * engine.spec().shape.out_features(), NAN), engine.dtype(), engine.device());
  const Buffer workspace(engine.device(), plan.workspace_bytes);
  layer.run(plan, {.x = input.data(),
                   .y = output.data(),
                   .tokens = plan.tokens,
                   .rank = plan.rank,
                   .workspace = workspace.data(),
                   .workspace_bytes = workspace.size()});
  return output.read();
}

}  // namespace ttfuse::test
