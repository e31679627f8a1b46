#include "allocation_count.hpp"
#include "host.hpp"
#include "ttfuse/layer.hpp"
#include "ttfuse/layer_file.hpp"

namespace ttfuse::host {
namespace {

using namespace nvinfer1;

struct Context final : IPluginResourceContext {
  [[nodiscard]] IGpuAllocator* getGpuAllocator() const noexcept override { return nullptr; }
  [[nodiscard]] IErrorRecorder* getErrorRecorder() const noexcept override { return nullptr; }
};

/// One call's inputs and then its outputs, on the device.
struct Bindings {
  std::vector<Tensor> tensors;
  size_t inputs;
  std::vector<PluginTensorDesc> descriptions;
  std::vector<std::shared_ptr<Buffer>> buffers;
  std::vector<void*> addresses;

  Bindings(const std::vector<Tensor>& given, size_t call, const Json& request, Device device)
      : tensors(given), inputs(given.size()) {
    const Json& outputs = request.at("engine").at("outputs");
    for (const Json& output : outputs) tensors.push_back({output.at("dtype"), output.at("shapes").at(call)});
    for (size_t i = 0; i < tensors.size(); ++i) {
      const Tensor& tensor = tensors[i];
      descriptions.push_back({dims_of(tensor.shape), data_type_of(tensor.dtype), request.at("format"), 1});
      const int alias = i >= inputs && request.at("alias") ? outputs[i - inputs].at("alias").get<int>() : -1;
      buffers.push_back(alias >= 0 ? buffers[alias]
                                   : std::make_shared<Buffer>(device, tensor.expected_bytes("a tensor")));
      addresses.push_back(buffers[i]->data());
      if (i < inputs) buffers[i]->upload(tensor.bytes.data());
    }
  }

  [[nodiscard]] Tensor download(size_t i) const {
    std::vector<std::byte> bytes(buffers[i]->size());
    buffers[i]->download(bytes.data());
    return Tensor::owning(tensors[i].dtype, tensors[i].shape, std::move(bytes));
  }
};

/// The times of the plugin and of the C++ API on the same buffers, taken in turn.
Json race(const std::function<void(Stream)>& enqueue, const Layer& layer, const Bindings& bindings,
          const Buffer& workspace) {
  constexpr int kRounds = 5;
  Call call{.x = bindings.addresses.front(),
            .y = bindings.addresses.back(),
            .tokens = layer.engine().spec().shape.tokens_of(bindings.tensors[0].shape),
            .workspace = workspace.data(),
            .workspace_bytes = workspace.size()};
  Json times;
  for (int round = 0; round < kRounds; ++round) {
    times["plugin_us"].push_back(time_us(layer.engine().device(), enqueue));
    times["layer_us"].push_back(time_us(layer.engine().device(), [&](Stream stream) {
      call.stream = stream;
      layer.run(call);
    }));
  }
  return times;
}

Plugin attach(IPluginCreatorV3One& creator, const Path& folder, Context& context) {
  const Plugin loaded = create(creator, folder / "saved", TensorRTPhase::kRUNTIME);
  Plugin attached(capability<IPluginV3OneRuntime>(*loaded, PluginCapabilityType::kRUNTIME).attachToContext(&context));
  require(attached != nullptr, "attachToContext failed");
  return attached;
}

}  // namespace

Json run(IPluginCreatorV3One& creator, const Path& folder, const Json& request) {
  const Device device = request.at("device") == "cuda" ? Device::cuda() : Device::cpu();
  Context context;
  const Plugin plugin = attach(creator, folder, context);
  auto& runtime = capability<IPluginV3OneRuntime>(*plugin, PluginCapabilityType::kRUNTIME);
  const Buffer workspace(device, request.at("engine").at("workspace_bytes"));
  const auto calls = read_calls(folder / "inputs");
  std::optional<Layer> rival;
  if (request.contains("layer"))
    rival.emplace(load_layer(read_safetensors(request.at("layer").get<std::string>())).weights(), Options{device});

  Json report{{"times", Json::array()}};
  int64_t allocations = 0;
  Tensors results;
  for (const int32_t tactic : request.at("tactics")) {
    for (size_t call = 0; call < calls.size(); ++call) {
      const Bindings bindings(calls[call], call, request, device);
      const auto inputs = static_cast<int32_t>(bindings.inputs);
      const auto outputs = static_cast<int32_t>(bindings.tensors.size()) - inputs;
      const PluginTensorDesc* described = bindings.descriptions.data();
      const auto enqueue = [&](Stream stream) {
        check(runtime.setTactic(tactic), "setTactic");
        const int64_t before = test::allocation_count();
        check(runtime.enqueue(described, described + inputs, bindings.addresses.data(), &bindings.addresses[inputs],
                              workspace.data(), static_cast<cudaStream_t>(stream)),
              "enqueue");
        allocations += test::allocation_count() - before;
      };
      check(runtime.onShapeChange(described, inputs, described + inputs, outputs), "onShapeChange");
      const int64_t earlier = allocations;
      enqueue(nullptr);
      if (device.is_cuda()) allocations = earlier;  // The driver allocates when it first loads a kernel.
      for (int i = 0; i < outputs; ++i)
        results[fmt::format("{}.{}.{}", tactic, call, i)] = bindings.download(inputs + i);
      enqueue(nullptr);
      if (rival) report["times"].push_back(race(enqueue, *rival, bindings, workspace));
    }
  }
  write_safetensors(folder / "outputs", results);
  save(*plugin, folder / "saved_again");
  report["allocations"] = allocations;
  return report;
}

}  // namespace ttfuse::host
