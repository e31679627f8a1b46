// Prints the microseconds of one call through the C API. Usage: c_call cpu|cuda FILE, which has a layer and its x.
#include <cstdio>
#include <stdexcept>

#include "ttfuse/safetensors.hpp"
#include "ttfuse/ttfuse.h"
#include "ttfuse/ttfuse.hpp"

namespace {

void check(ttfuse_status status) {
  if (status != TTFUSE_OK) throw std::runtime_error(ttfuse_last_error());
}

double call_us(bool on_gpu, const char* path) {
  ttfuse_options options{};
  options.device.kind = on_gpu ? TTFUSE_CUDA : TTFUSE_CPU;
  ttfuse_layer* layer = nullptr;
  check(ttfuse_layer_load(path, nullptr, &options, &layer));
  ttfuse_layer_info info;
  check(ttfuse_layer_query(layer, &info));
  const ttfuse::Tensor stored = ttfuse::read_safetensors(path).at("x");
  ttfuse_call call{};
  call.tokens = stored.shape.at(0);
  call.rank = TTFUSE_FULL_RANK;
  check(ttfuse_layer_workspace_bytes(layer, call.tokens, call.rank, &call.workspace_bytes));

  const ttfuse::Device device = on_gpu ? ttfuse::Device::cuda() : ttfuse::Device::cpu();
  ttfuse::Buffer x(device, stored.bytes.size());
  x.upload(stored.bytes.data());
  const ttfuse::Buffer y(device, x.size() / info.in_features * info.out_features);
  const ttfuse::Buffer workspace(device, call.workspace_bytes);
  call.x = x.data();
  call.y = y.data();
  call.workspace = workspace.data();
  const double us = ttfuse::time_us(device, [&](ttfuse::Stream stream) {
    call.stream = stream;
    check(ttfuse_layer_run(layer, &call));
  });
  ttfuse_layer_destroy(layer);
  return us;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 3) throw std::runtime_error("usage: c_call cpu|cuda FILE");
  std::printf("%f\n", call_us(std::string_view(arguments[1]) == "cuda", arguments[2]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
