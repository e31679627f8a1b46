// The GPU's kernel for a half's gradient, on every tile and depth, whichever the cost model would choose.
#include <cmath>

#include "plan/gpu_model.hpp"
#include "runtime/backends.hpp"
#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

/// P H_r Q^T, summed over the tokens.
Values expected_sums(const HalfGradientCase& of, const Values& p, const Values& h, const Values& q) {
  const auto at = [&](const Values& all, int64_t token, int64_t rows, int64_t columns, int64_t row, int64_t column) {
    return all[token * rows * columns + (of.is_transposed ? column * rows + row : row * columns + column)];
  };
  Values sums(of.terms * of.m * of.n);
  for (int64_t token = 0; token < of.tokens; ++token) {
    for (int64_t row = 0; row < of.terms * of.m; ++row) {
      for (int64_t j = 0; j < of.j; ++j) {
        double t = 0;
        for (int64_t k = 0; k < of.k; ++k)
          t += at(p, token, of.m, of.k, row % of.m, k) * h[(row / of.m * of.k + k) * of.j + j];
        for (int64_t n = 0; n < of.n; ++n) sums[row * of.n + n] += t * at(q, token, of.n, of.j, n, j);
      }
    }
  }
  return sums;
}

void check(std::mt19937& random, const HalfGradientPlan& plan) {
  const HalfGradientCase& of = plan.of;
  const Values p = random_values(random, of.tokens * of.m * of.k, of.dtype);
  const Values q = random_values(random, of.tokens * of.n * of.j, of.dtype);
  // A merged half may lie far outside FP16's range.
  const Values h = random_values(random, of.terms * of.k * of.j, DType::f32, pick(random, {1e-9, 1.0, 1e7}));
  const Device gpu = Device::cuda();
  const Array p_array(p, of.dtype, gpu), q_array(q, of.dtype, gpu), h_array(h, DType::f32, gpu);
  const Array parts(Values(plan.parts() * plan.part_values(), NAN), DType::f32, gpu);
  backend_of(gpu).half_gradient(plan,
                                {p_array.data(), q_array.data(), of.m * of.k, of.n * of.j,
                                 static_cast<const float*>(h_array.data()), of.j, 1, static_cast<float*>(parts.data())},
                                nullptr);
  Values sums(plan.part_values());
  size_t at = 0;
  for (const double part : parts.read()) sums[at++ % sums.size()] += part;
  EXPECT_LT(relative_error(sums, expected_sums(of, p, h, q)), tolerance(of.dtype))
      << of.m << " " << of.k << " " << of.j << " " << of.n << (of.is_transposed ? " transposed" : "") << ", tile "
      << plan.tile.j << " " << plan.tile.n << ", depth " << plan.depth;
}

TEST(Ring, OneBlockStreamsEveryTokenOfAGradient) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  const auto& model = dynamic_cast<const GpuModel&>(backend_of(Device::cuda()).cost_model());
  std::mt19937 random(1);
  const auto side = [&](int most, bool is_row) {
    return round_up<int64_t>(1 + static_cast<int64_t>(random() % most), is_row ? 8 : 1);
  };
  int runs = 0;
  for (const Tile tile : kGradientTiles) {
    for (int depth = 16; depth <= kMostGradientDepth; depth += 16) {
      for (const bool is_transposed : {false, true}) {
        const HalfGradientCase of{.dtype = pick(random, {DType::f16, DType::bf16}),
                                  .tokens = pick(random, {2, 7, 13}),
                                  .terms = pick(random, {1, 3, 5}),
                                  .m = side(80, is_transposed),
                                  .k = depth / 2 + side(depth, !is_transposed),
                                  .j = side(80, !is_transposed),
                                  .n = side(80, is_transposed),
                                  .is_transposed = is_transposed};
        const HalfGradientPlan plan{
            of, tile, depth, pick(random, {1, 2, 4}), pick(random, {1, 2}), pick(random, {4, 5}), 0};
        if (static_cast<size_t>(HalfGradientSmem(plan).total) > model.traits().smem_bytes) continue;
        check(random, plan);
        ++runs;
      }
    }
  }
  EXPECT_GT(runs, 20);
}

}  // namespace
}  // namespace ttfuse::test
