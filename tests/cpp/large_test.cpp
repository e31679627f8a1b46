// Offsets past 32 bits. Only the last token is written and read, so that the test stays quick.
#include <set>

#include "runtime/backends.hpp"
#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

TTFUSE_ON_EACH_DEVICE(Large);

constexpr int64_t kTokens = 65'536;
constexpr int64_t kWide = 128 * 264;
static_assert(kTokens * kWide > int64_t{1} << 31);

void check_last_row(const Shape& shape, Device device) {
  std::mt19937 random(1);
  const TestLayer source(random, shape, DType::bf16);
  const Layer layer = source.prepare({.device = device});
  const Values row = random_values(random, shape.in_features(), DType::bf16);
  const Values expected = source.expected(row);

  const Buffer x(device, 2 * kTokens * kWide);
  const Buffer y(device, 2 * kTokens * shape.out_features());
  std::vector<uint16_t> bits(kWide);
  convert(row.data(), DType::f64, bits.data(), DType::bf16, std::ssize(row));
  backend_of(device).copy(x.data() + x.size() - 2 * kWide, bits.data(), 2 * kWide);
  std::byte* last_y = y.data() + y.size() - 2 * expected.size();
  std::set<Tactic> seen;
  for (const Plan& plan : layer.engine().plans(kTokens)) {
    if (!seen.insert(plan.tactic).second || plan.predicted_us > 1e6) continue;
    const Buffer workspace(device, plan.workspace_bytes);
    std::ranges::fill(bits, 0xffff);
    backend_of(device).copy(last_y, bits.data(), 2 * expected.size());
    layer.run(plan, {.x = x.data(),
                     .y = y.data(),
                     .tokens = kTokens,
                     .x_stride = kWide,
                     .workspace = workspace.data(),
                     .workspace_bytes = workspace.size()});
    backend_of(device).copy(bits.data(), last_y, 2 * expected.size());
    Values found(expected.size());
    convert(bits.data(), DType::bf16, found.data(), DType::f64, std::ssize(found));
    EXPECT_LT(relative_error(found, expected), tolerance(DType::bf16)) << to_string(plan);
  }
}

/// On the CPU the gaps in x are never touched, but a wide y would be.
TEST_P(Large, TheLastRowIsRight) {
  const int64_t columns = GetParam().is_cuda() ? 264 : 1;
  check_last_row(shape_of({8, 16}, {128, columns}, {3}), GetParam());
  check_last_row(shape_of({128, 1}, {1, 128 * columns}, {5}), GetParam());
}

}  // namespace
}  // namespace ttfuse::test
