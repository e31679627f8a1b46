#include "ttfuse/scaled_gemm.hpp"

#include <cmath>
#include <numeric>
#include <thread>

#include "allocation_count.hpp"
#include "cpu/kernels.hpp"
#include "expect_error.hpp"
#include "formats/block.hpp"
#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

TTFUSE_ON_EACH_DEVICE(ScaledGemm);

/// Random codes on a device, and the values that they stand for before the matrix's scale.
struct Operand {
  Buffer codes, block_scales;
  QuantizedMatrix view;
  Values values;

  Operand(std::mt19937& random, Device device, Format format, int64_t rows, int64_t columns)
      : codes(device, rows * columns / codes_per_byte(format)),
        block_scales(device, block_scale_bytes(format, rows, columns)) {
    const Array source(random_values(random, rows * columns, DType::bf16), DType::bf16, device);
    const Array scale({0}, DType::f32, device);
    const QuantizeCall call{format,
                            rows,
                            columns,
                            source.data(),
                            DType::bf16,
                            codes.data(),
                            block_scales.data(),
                            block_scales.size(),
                            static_cast<float*>(scale.data())};
    quantize_matrix(call, {device});
    view = call.result();
    dequantize_matrix(view, nullptr, source.data(), DType::bf16, {device});
    values = source.read();
  }
};

struct Case {
  static constexpr double kAlpha = 0x1p-22;
  Device device;
  Operand a, b;
  Array alpha;

  Case(std::mt19937& random, Device device, const GemmShape& shape)
      : device(device),
        a(random, device, shape.a_format, shape.m, shape.k),
        b(random, device, shape.b_format, shape.n, shape.k),
        alpha({kAlpha}, DType::f32, device) {}

  [[nodiscard]] GemmCall call(const Array& c) const {
    return {a.view, b.view, static_cast<const float*>(alpha.data()), c.data()};
  }
  [[nodiscard]] Array result() const { return {Values(a.view.rows * b.view.rows, NAN), DType::f32, device}; }

  [[nodiscard]] Values run(const ScaledGemmRunner& runner, int64_t algo = kBestAlgorithm, int threads = 0) const {
    const Array c = result();
    GemmCall given = call(c);
    given.threads = threads;
    runner.run_gemm(given, algo);
    return c.read();
  }

  [[nodiscard]] Values expected() const {
    const int64_t k = a.view.columns;
    Values c;
    for (auto row = a.values.begin(); row != a.values.end(); row += k) {
      for (auto column = b.values.begin(); column != b.values.end(); column += k) {
        c.push_back(kAlpha * std::inner_product(row, row + k, column, 0.0));
      }
    }
    return c;
  }
};

/// Calls `visit` with a runner for each instruction set of the CPU, or with the GPU's.
template <class Visit>
void for_each_runner(Device device, Visit visit) {
  if (device.is_cuda()) return visit(ScaledGemmRunner(device, DType::f32));
  for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
    SCOPED_TRACE(kernels.target);
    setenv("TTFUSE_CPU_TARGET", std::string(kernels.target).c_str(), 1);
    visit(ScaledGemmRunner(device, DType::f32));
  }
  unsetenv("TTFUSE_CPU_TARGET");
}

TEST_P(ScaledGemm, EveryAlgorithmIsRightPastEveryBlock) {
  std::mt19937 random(1);
  for_each_runner(GetParam(), [&](const ScaledGemmRunner& runner) {
    for (const GemmShape& shape :
         {GemmShape{Format::fp8_e4m3, Format::fp8_e5m2, 3, 12, 16400},
          GemmShape{Format::fp8_e5m2, Format::fp8_e4m3, 270, 52, 272},
          GemmShape{Format::nvfp4, Format::nvfp4, 6, 132, 8224}, GemmShape{Format::nvfp4, Format::nvfp4, 131, 1001, 32},
          GemmShape{Format::fp8_e4m3, Format::fp8_e4m3, 2, 16404, 16}}) {
      const Case given(random, GetParam(), shape);
      const Values expected = given.expected();
      const double limit = GetParam().is_cuda() ? 1e-3 : 1e-6;
      for (int64_t algo = kBestAlgorithm; algo < runner.get_num_heuristic_algos(shape); ++algo) {
        const Values found = given.run(runner, algo, 1);
        EXPECT_LT(relative_error(found, expected), limit) << shape.m << " rows, algorithm " << algo;
        EXPECT_EQ(given.run(runner, algo, 4), found);
      }
    }
  });
}

TEST(ScaledGemmOnCpu, ReadsEveryCodeAsTheCodecsDo) {
  constexpr int64_t kRows = 256;
  constexpr int64_t kDepth = 32;
  for_each_runner(Device::cpu(), [&](const ScaledGemmRunner& runner) {
    for (const Format format : {Format::fp8_e4m3, Format::fp8_e5m2, Format::nvfp4}) {
      // Row r has the byte r, and for NVFP4 the block scale r too. It meets a row of ones.
      const int64_t row_bytes = kDepth / codes_per_byte(format);
      std::vector<uint8_t> codes(kRows * row_bytes);
      std::vector<uint8_t> plain(kRows * 2);
      for (int64_t row = 0; row < kRows; ++row) {
        codes[row * row_bytes + row % row_bytes] = row;
        plain[2 * row] = plain[2 * row + 1] = row % 128;
      }
      std::vector<uint8_t> scales(block_scale_bytes(format, kRows, kDepth));
      if (format == Format::nvfp4) swizzle_block_scales(plain.data(), kRows, kDepth, scales.data());
      const QuantizedMatrix b{format, kRows, kDepth, codes.data(), scales.data(), scales.size()};
      const std::vector<uint8_t> ones(kDepth, format == Format::nvfp4      ? 0x22
                                              : format == Format::fp8_e4m3 ? 0x38
                                                                           : 0x3C);
      const std::vector<uint8_t> unit_scales(block_scale_bytes(format, 1, kDepth), 0x38);
      std::vector<float> values(kRows * kDepth);
      dequantize_matrix(b, nullptr, values.data(), DType::f32);

      const float alpha = 1;
      std::vector<float> c(kRows);
      const GemmCall call{
          {format, 1, kDepth, ones.data(), unit_scales.data(), unit_scales.size()}, b, &alpha, c.data()};
      for (int64_t algo = 0; algo < runner.get_num_heuristic_algos(call.shape()); ++algo) {
        runner.run_gemm(call, algo);
        for (int64_t row = 0; row < kRows; ++row) {
          const auto first = values.begin() + row * kDepth;
          ASSERT_THAT(c[row], testing::NanSensitiveFloatEq(std::accumulate(first, first + kDepth, 0.0F))) << row;
        }
      }
    }
  });
}

TEST_P(ScaledGemm, ThreadsShareARunnerAndItsPool) {
  std::mt19937 random(2);
  const ScaledGemmRunner runner(GetParam(), DType::f32);
  std::vector<std::jthread> threads;
  for (const int64_t m : {1, 5, 5, 70}) {
    threads.emplace_back([&runner, given = Case(random, GetParam(), {Format::nvfp4, Format::nvfp4, m, 64, 256})] {
      for (int i = 0; i < 20; ++i) EXPECT_LT(relative_error(given.run(runner), given.expected()), 1e-5);
    });
  }
}

TEST_P(ScaledGemm, ARunOfAKnownShapeDoesNotAllocateAndCanBeCaptured) {
  std::mt19937 random(3);
  const ScaledGemmRunner runner(GetParam(), DType::f32);
  const Case given(random, GetParam(), {Format::nvfp4, Format::nvfp4, 9, 32, 64});
  const Array c = given.result();
  GemmCall call = given.call(c);
  const Values expected = given.run(runner);
  const Buffer workspace(GetParam(), runner.workspace_bytes(call.shape()));
  for (const bool offers_workspace : {false, true}) {
    call.workspace = offers_workspace ? workspace.data() : nullptr;
    call.workspace_bytes = workspace.size();
    // On a GPU, this captures the calls in a graph.
    time_us(GetParam(), [&](Stream stream) {
      call.stream = stream;
      const int64_t allocations = allocation_count();
      runner.run_gemm(call);
      EXPECT_TRUE(GetParam().is_cuda() || allocation_count() == allocations);
    });
    EXPECT_EQ(c.read(), expected);
  }
}

TEST_P(ScaledGemm, AWinnerReachesEveryRunnerForItsCaseAlone) {
  const ScaledGemmRunner runner(GetParam(), DType::bf16);
  const ScaledGemmRunner twin(GetParam(), DType::bf16);
  const GemmShape shape{Format::fp8_e4m3, Format::fp8_e4m3, 16, 208, 160};
  const int64_t last = std::max<int64_t>(twin.get_num_heuristic_algos(shape) - 1, 0);
  EXPECT_EQ(twin.best_algo(shape), 0);
  runner.prefer(shape, last);
  EXPECT_EQ(twin.best_algo(shape), last);
  if (!GetParam().is_cuda()) {
    EXPECT_EQ(twin.best_algo({shape.a_format, shape.b_format, 9, shape.n, shape.k}), last);
  }
  EXPECT_EQ(twin.best_algo({shape.a_format, shape.b_format, 17, shape.n, shape.k}), 0);
  EXPECT_EQ(ScaledGemmRunner(GetParam(), DType::f16).best_algo(shape), 0);
  const GemmTuning tuning = runner.tune(shape);
  EXPECT_EQ(twin.best_algo(shape), tuning.winner);
}

TEST_P(ScaledGemm, RefusesBadCalls) {
  std::mt19937 random(4);
  const ScaledGemmRunner runner(GetParam(), DType::f32);
  const Case given(random, GetParam(), {Format::nvfp4, Format::nvfp4, 2, 8, 64});
  const Array c = given.result();
  const auto refuses = [&](auto change, const std::string& message) {
    GemmCall call = given.call(c);
    change(call);
    expect_error([&] { runner.run_gemm(call); }, message);
  };
  refuses([](GemmCall& call) { call.b.block_scale_bytes = 32; }, "b has 32 bytes of block scales, expected 512");
  refuses([](GemmCall& call) { call.a.block_scales = nullptr; }, "block_scales is a null pointer");
  refuses([](GemmCall& call) { call.alpha = nullptr; }, "alpha is a null pointer");
  refuses([](GemmCall& call) { call.a.columns = call.b.columns = 0; }, "k = 0 columns");
  refuses([](GemmCall& call) { call.b.columns = 32; }, "a has k = 64 and b has k = 32");
  refuses([](GemmCall& call) { call.a.rows = -1; }, "a has -1 rows");
  refuses([](GemmCall& call) { call.c = static_cast<std::byte*>(call.c) + 2; }, "expected a multiple of");
  expect_error([&] { return runner.tune({Format::nvfp4, Format::nvfp4, 0, 8, 64}); }, "m is 0");
  expect_error([] { ScaledGemmRunner(Device::cpu(), DType::f64); }, "the output has dtype float64");
}

}  // namespace
}  // namespace ttfuse::test
