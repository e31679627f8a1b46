#include "runtime/gemm_bench.hpp"

#include "formats/block.hpp"
#include "tt/random_values.hpp"

namespace ttfuse {
namespace {

Buffer random_codes(Device device, Format format, int64_t rows, int64_t columns) {
  const int64_t blocks = std::min(rows * columns, kRandomPeriod) / formats::kBlock;
  const std::vector<std::byte> values = random_values(blocks * formats::kBlock, DType::f32, 1, 0);
  std::vector<std::byte> period(blocks * formats::kBlock / codes_per_byte(format));
  std::vector<std::byte> unused(block_scale_bytes(format, blocks, formats::kBlock));
  float scale = 0;
  quantize_matrix({format, blocks, formats::kBlock, values.data(), DType::f32, period.data(), unused.data(),
                   unused.size(), &scale});
  Buffer codes(device, rows * columns / codes_per_byte(format));
  fill_repeating(device, codes.data(), codes.size(), period);
  return codes;
}

int calls_for(Device device, const GemmShape& shape) {
  // Rough rates, which only size the measurements. Reading B costs as much as multiplying it by some rows.
  const double multiply_adds_per_us = device.is_cuda() ? 5e8 : 2e5;
  const int64_t rows = shape.m + (device.is_cuda() ? 200 : 8);
  const size_t b_bytes = shape.n * shape.k / codes_per_byte(shape.b_format);
  return measured_calls(
      device, static_cast<double>(rows) * static_cast<double>(shape.n * shape.k) / multiply_adds_per_us, b_bytes);
}

}  // namespace

GemmBench::GemmBench(const ScaledGemmRunner& runner, const Site& site, DType out_dtype, const GemmShape& shape,
                     size_t workspace_bytes)
    : runner_(runner),
      calls_(calls_for(site.device, shape)),
      a_(random_codes(site.device, shape.a_format, shape.m, shape.k)),
      block_scales_(site.device, block_scale_bytes(shape.a_format, std::max(shape.m, shape.n), shape.k)),
      alpha_(site.device, sizeof(float)),
      c_(site.device, shape.m * shape.n * size_of(out_dtype)),
      workspace_(site.device, workspace_bytes),
      bs_(with_copies(site.device, random_codes(site.device, shape.b_format, shape.n, shape.k),
                      site.device.is_cuda() ? calls_ : 1)),
      timer_(call_timer(site.device, a_.data())) {
  const std::array one{static_cast<std::byte>(formats::E4M3::encode(1))};
  fill_repeating(site.device, block_scales_.data(), block_scales_.size(), one);
  const float alpha = 0x1p-20F;
  alpha_.upload(&alpha);
  const auto matrix = [&](Format format, int64_t rows, const Buffer& codes) {
    return QuantizedMatrix{
        format, rows, shape.k, codes.data(), block_scales_.data(), block_scale_bytes(format, rows, shape.k)};
  };
  call_ = {.a = matrix(shape.a_format, shape.m, a_),
           .b = matrix(shape.b_format, shape.n, bs_.front()),
           .alpha = reinterpret_cast<const float*>(alpha_.data()),
           .c = c_.data(),
           .workspace = workspace_.data(),
           .workspace_bytes = workspace_bytes,
           .threads = site.threads};
  runner.run_gemm(call_);  // The timer captures a graph, and a shape runs once outside one first.
}

double GemmBench::time_us(int64_t algo) const {
  return timer_(calls_, [&](int i, Stream stream) {
    GemmCall call = call_;
    call.b.codes = bs_[i % bs_.size()].data();
    call.stream = stream;
    runner_.run_gemm(call, algo);
  });
}

}  // namespace ttfuse
