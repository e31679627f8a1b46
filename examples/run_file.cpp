// Loads a file's only layer, runs one token of ones on the best device, and compares it with the reference.
#include <iostream>
#include <ttfuse/ttfuse.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: run_file LAYER.safetensors");
  const ttfuse::OwnedWeights loaded = ttfuse::load_layer(ttfuse::read_safetensors(argv[1]));
  const ttfuse::Device device = ttfuse::best_device();
  const ttfuse::Layer layer(loaded.weights(), {.device = device, .dtype = ttfuse::DType::f32});

  const ttfuse::Shape& shape = layer.engine().spec().shape;
  const std::vector<float> x(shape.in_features(), 1);
  std::vector<float> y(shape.out_features());
  ttfuse::Buffer device_x(device, x.size() * sizeof(float));
  const ttfuse::Buffer device_y(device, y.size() * sizeof(float));
  device_x.upload(x.data());
  layer.run({.x = device_x.data(), .y = device_y.data(), .tokens = 1});
  device_y.download(y.data());

  const std::vector<double> expected = ttfuse::reference(loaded.weights(), std::vector<double>(x.begin(), x.end()));
  std::cout << to_string(shape) << "\ny[0] " << y[0] << "\nreference " << expected[0] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
