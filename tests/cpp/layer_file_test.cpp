#include "ttfuse/layer_file.hpp"

#include <numeric>

#include "expect_error.hpp"
#include "scratch_folder.hpp"

namespace ttfuse {
namespace {

using Sizes = std::vector<int64_t>;
using LayerFile = ScratchFolder;

/// Holds 1, 2, 3, ...
Tensor counting(const Sizes& shape, DType dtype = DType::f32) {
  std::vector<double> values(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{}));
  std::iota(values.begin(), values.end(), 1);
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  convert(values.data(), DType::f64, bytes.data(), dtype, std::ssize(values));
  return Tensor::owning(tensor_dtype(dtype), shape, std::move(bytes));
}

/// A layer "up" from 6 to 4 features, with `changes` in place of its own tensors or beside them.
TensorFile model(Tensors changes = {}) {
  changes.merge(Tensors{{"up.cores.0", counting({1, 2, 3, 2})},
                        {"up.cores.1", counting({2, 2, 2, 1})},
                        {"up.bias", counting({4})},
                        {"norm.weight", counting({4})}});
  return {"model.safetensors", std::move(changes), {}};
}

std::vector<double> result(const Weights& weights) {
  return reference(weights, std::vector<double>{1, 0, -2, 3, 5, 1});
}

TEST_F(LayerFile, SavesAStridedSliceAndLoadsItBack) {
  const OwnedWeights whole = load_layer(model());
  Weights slice = whole.weights().sliced(1);
  slice.ranks = {1, kFullRank};
  for (const char* name : {"", "blocks.0.up"}) {
    write_safetensors(path, layer_tensors(slice, name));
    const OwnedWeights loaded = load_layer(read_safetensors(path), name);
    EXPECT_EQ(to_string(loaded.weights().shape()), "3x2 -> 2x2, bonds 1");
    EXPECT_EQ(loaded.weights().ranks, (Sizes{1, 1}));
    EXPECT_EQ(result(loaded.weights()), result(slice));
  }
}

TEST_F(LayerFile, OrdersCoresByNumber) {
  TensorFile file;
  for (int k = 0; k < 12; ++k) file.tensors["cores." + std::to_string(k)] = counting({1, 1, k == 10 ? 3 : 1, 1});
  EXPECT_EQ(find_layer(file).spec.shape.in_modes(), (Sizes{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 3, 1}));
}

TEST_F(LayerFile, WidensMixedTypesExactly) {
  const OwnedWeights narrow = load_layer(model({{"up.cores.0", counting({1, 2, 3, 2}, DType::f16)},
                                                {"up.cores.1", counting({2, 2, 2, 1}, DType::bf16)},
                                                {"up.bias", counting({4}, DType::f16)}}));
  const OwnedWeights wide = load_layer(model({{"up.bias", counting({4}, DType::f64)}}));
  EXPECT_EQ(narrow.weights().dtype, DType::f32);
  EXPECT_EQ(wide.weights().dtype, DType::f64);
  EXPECT_EQ(result(narrow.weights()), result(load_layer(model()).weights()));
  EXPECT_EQ(result(wide.weights()), result(narrow.weights()));
}

TEST_F(LayerFile, ListsLayersAmongOtherTensors) {
  const Tensor one = counting({1, 1, 1, 1});
  const auto layers = list_layers(model({{"cores.0", one}, {"scores.0", one}, {"up.cores.0.scale", one}, {"7", one}}));
  ASSERT_EQ(layers.size(), 2);
  EXPECT_EQ(layers[0].name, "");
  EXPECT_EQ(layers[1].name, "up");
  EXPECT_THAT(layers[1].tensor_names, testing::ElementsAre("up.cores.0", "up.cores.1", "up.bias"));
}

TEST_F(LayerFile, ListsTheLayersWhenTheChoiceIsUnclear) {
  const TensorFile file = model({{"down.cores.0", counting({1, 1, 1, 1})}});
  expect_error([&] { find_layer(file, "upp"); }, R"(no layer "upp"; its layers are: "down", "up")");
  expect_error([&] { find_layer(file); }, R"(2 layers, so name one of them: "down", "up")");
  expect_error([] { find_layer({"f", {{"weight", counting({2})}}, {}}); }, R"(its tensors are: "weight")");
}

TEST_F(LayerFile, NamesTheBrokenTensor) {
  const auto expect_refused = [](const std::string& key, const Tensor& tensor, const std::string& message) {
    expect_error([&] { load_layer(model({{key, tensor}})); }, R"("model.safetensors", layer "up": )" + message);
  };
  const auto zeros = [](const char* dtype, const Sizes& shape, size_t bytes) {
    return Tensor::owning(dtype, shape, std::vector<std::byte>(bytes));
  };
  expect_refused("up.cores.3", counting({1, 1, 1, 1}), R"(tensor "up.cores.2" is missing)");
  expect_refused("up.cores.1", counting({3, 2, 2, 1}), "cores.1 has left rank 3, expected 2");
  expect_refused("up.cores.1", counting({4, 2}), R"(tensor "up.cores.1" has shape [4, 2], expected 4 axes)");
  expect_refused("up.bias", counting({2, 2}), R"(tensor "up.bias" has shape [2, 2], expected [4])");
  expect_refused("up.bias", zeros("I8", {4}, 4), R"(tensor "up.bias" has dtype I8, expected F64)");
  expect_refused("up.ranks", counting({1}), R"(tensor "up.ranks" has dtype F32, expected I32)");
  expect_refused("up.ranks", zeros("I32", {}, 4), R"(tensor "up.ranks" has shape [], expected a list)");
  expect_refused("up.ranks", zeros("I64", {1}, 8), R"(tensor "up.ranks" holds the rank 0)");
}

TEST_F(LayerFile, OwnedWeightsCheckTheirSource) {
  const auto too_short = [](std::optional<size_t>) { return std::vector<std::byte>(3); };
  expect_error([&] { OwnedWeights(find_layer(model()).spec, too_short); }, "cores.0 has 3 bytes, expected 12 values");
}

}  // namespace
}  // namespace ttfuse
