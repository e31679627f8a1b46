#include "trial.hpp"

#include <cmath>

#include "tt/random_values.hpp"

namespace ttfuse::cli {
namespace {

/// The reference is far slower than what it checks.
constexpr int64_t kCheckedRows = 8;
/// Apart from the seeds of the weights.
constexpr unsigned kInputSeed = 1000;

std::vector<double> checked_rows(const std::vector<std::byte>& matrix, DType dtype, int64_t rows) {
  const int64_t count = std::min(rows, kCheckedRows);
  const size_t row_bytes = matrix.size() / rows;
  const auto columns = static_cast<int64_t>(row_bytes / size_of(dtype));
  std::vector<double> values(count * columns);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = i * (rows - 1) / std::max<int64_t>(count - 1, 1);
    convert(&matrix[row * row_bytes], dtype, &values[i * columns], DType::f64, columns);
  }
  return values;
}

}  // namespace

Trial::Trial(const Engine& engine, int64_t tokens, int threads)
    : tokens_(tokens),
      threads_(threads),
      dtype_(engine.dtype()),
      host_x_(random_values(tokens * engine.spec().shape.in_features(), dtype_, 1, kInputSeed)),
      x_(engine.device(), host_x_.size()),
      y_(engine.device(), tokens * engine.spec().shape.out_features() * size_of(dtype_)) {
  x_.upload(host_x_.data());
}

double Trial::time_us(const Layer& layer, const Plan& plan) {
  const Device device = layer.engine().device();
  const Buffer workspace(device, plan.workspace_bytes);
  return ttfuse::time_us(device, [&](Stream stream) {
    layer.run(plan, {.x = x_.data(),
                     .y = y_.data(),
                     .tokens = tokens_,
                     .rank = plan.rank,
                     .workspace = workspace.data(),
                     .workspace_bytes = workspace.size(),
                     .stream = stream,
                     .threads = threads_});
  });
}

double Trial::error(const Weights& weights, int64_t rank) const {
  std::vector<std::byte> host_y(y_.size());
  y_.download(host_y.data());
  const std::vector<double> found = checked_rows(host_y, dtype_, tokens_);
  const std::vector<double> expected = reference(weights, checked_rows(host_x_, dtype_, tokens_), rank);
  double error_squared = 0;
  double norm_squared = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    error_squared += std::pow(found[i] - expected[i], 2);
    norm_squared += std::pow(expected[i], 2);
  }
  return error_squared == 0 ? 0 : std::sqrt(error_squared / norm_squared);
}

}  // namespace ttfuse::cli
