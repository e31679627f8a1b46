#include "plugin.hpp"

#include <algorithm>

#include "log.hpp"
#include "shapes.hpp"
#include "translate.hpp"
#include "tt/check.hpp"
#include "ttfuse/ops/host.hpp"

namespace ttfuse::tensorrt {
namespace {

using namespace nvinfer1;

ops::Descriptions describe_at(Dims DynamicPluginTensorDesc::* point, const DynamicPluginTensorDesc* tensors,
                              int count) {
  ops::Descriptions described;
  for (const auto& tensor : std::span(tensors, count)) described.push_back(describe(tensor.desc, tensor.*point));
  return described;
}

bool matches(const PluginTensorDesc& tensor, const ops::View& view) {
  return format_of(tensor) == ops::Format{view.type, view.layout} &&
         std::ranges::equal(std::span(tensor.dims.d, tensor.dims.nbDims), view.shape);
}

class Plugin final : public IPluginV3, public IPluginV3OneCore, public IPluginV3OneBuildV2, public IPluginV3OneRuntime {
 public:
  Plugin(ops::Instance instance, bool on_cpu) : instance_(std::move(instance)), on_cpu_(on_cpu) {}

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuildV2*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() noexcept override {
    return guarded<IPluginV3*>(getPluginName(), nullptr, [&] { return std::make_unique<Plugin>(*this).release(); });
  }

  const char* getPluginName() const noexcept override { return instance_.definition().name.c_str(); }
  const char* getPluginVersion() const noexcept override { return instance_.definition().version.c_str(); }
  const char* getPluginNamespace() const noexcept override { return instance_.definition().space.c_str(); }

  int32_t getNbOutputs() const noexcept override { return static_cast<int32_t>(instance_.definition().outputs.size()); }

  int32_t getAliasedInput(int32_t output) noexcept override {
    if (output < 0 || output >= getNbOutputs()) return -1;
    const std::optional<size_t> aliased = instance_.definition().outputs[output].aliased_input;
    return aliased ? static_cast<int32_t>(*aliased) : -1;
  }

  int32_t getOutputDataTypes(DataType* outputs, int32_t output_count, const DataType* inputs,
                             int32_t input_count) const noexcept override {
    return status([&] {
      derive_types(instance_.definition(), std::span(inputs, input_count), std::span(outputs, output_count));
    });
  }

  int32_t getOutputShapes(const DimsExprs* inputs, int32_t input_count, const DimsExprs* /*shape_inputs*/,
                          int32_t shape_input_count, DimsExprs* outputs, int32_t output_count,
                          IExprBuilder& builder) noexcept override {
    return status([&] {
      require(shape_input_count == 0, "there are {} shape inputs, expected none", shape_input_count);
      derive_shapes(instance_, std::span(inputs, input_count), std::span(outputs, output_count), builder);
    });
  }

  bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors, int32_t input_count,
                                 int32_t /*output_count*/) noexcept override {
    return guarded(getPluginName(), false, [&] {
      std::vector<ops::Format> formats;
      for (const auto& tensor : std::span(tensors, position + 1)) {
        const std::optional<ops::Format> format = format_of(tensor.desc);
        if (!format) return false;
        formats.push_back(*format);
      }
      return instance_.admits(formats, input_count);
    });
  }

  int32_t configurePlugin(const DynamicPluginTensorDesc* inputs, int32_t input_count,
                          const DynamicPluginTensorDesc* /*outputs*/, int32_t /*output_count*/) noexcept override {
    // The getters of the tactics and the workspace cannot report a failure, so it has to show here.
    return status([&] {
      input_count_ = input_count;
      static_cast<void>(workspace_bound(inputs, input_count));
      tactics_ = instance_.tactics(device(), describe_at(&DynamicPluginTensorDesc::opt, inputs, input_count));
    });
  }

  size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, int32_t input_count,
                          const DynamicPluginTensorDesc* /*outputs*/,
                          int32_t /*output_count*/) const noexcept override {
    return guarded<size_t>(getPluginName(), 0, [&] { return workspace_bound(inputs, input_count); });
  }

  int32_t getNbTactics() noexcept override { return static_cast<int32_t>(tactics_.size()); }
  int32_t getValidTactics(int32_t* tactics, int32_t count) noexcept override {
    if (count != getNbTactics()) return -1;
    std::ranges::copy(tactics_, tactics);
    return 0;
  }
  const char* getTimingCacheID() noexcept override { return instance_.timing_id().c_str(); }

  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return saved_->get(); }
  IPluginV3* attachToContext(IPluginResourceContext* /*context*/) noexcept override { return clone(); }

  int32_t setTactic(int32_t tactic) noexcept override {
    return status([&] { instance_.set_tactic(tactic); });
  }

  int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t input_count, const PluginTensorDesc* /*outputs*/,
                        int32_t /*output_count*/) noexcept override {
    input_count_ = input_count;
    return status([&] { follow(inputs); });
  }

  int32_t enqueue(const PluginTensorDesc* input_tensors, const PluginTensorDesc* /*output_tensors*/,
                  const void* const* inputs, void* const* outputs, void* workspace,
                  cudaStream_t stream) noexcept override {
    return status([&] {
      follow(input_tensors);
      instance_.run(inputs, outputs, workspace, stream);
    });
  }

 private:
  int32_t status(const auto& work) const noexcept {
    return guarded(getPluginName(), -1, [&] { return work(), 0; });
  }

  [[nodiscard]] Device device() const { return on_cpu_ ? Device::cpu() : ops::current_gpu(); }

  [[nodiscard]] size_t workspace_bound(const DynamicPluginTensorDesc* inputs, int count) const {
    return instance_.workspace_bound(device(), describe_at(&DynamicPluginTensorDesc::max, inputs, count));
  }

  /// Costs only a comparison if the shapes are as they were: TensorRT announces a new address as a new shape.
  void follow(const PluginTensorDesc* tensors) {
    const std::span inputs(tensors, input_count_);
    if (!inputs.empty() && std::ranges::equal(inputs, instance_.task().inputs, matches)) return;
    ops::Descriptions described;
    for (const PluginTensorDesc& input : inputs) described.push_back(describe(input, input.dims));
    instance_.set_inputs(device(), described);
  }

  ops::Instance instance_;
  bool on_cpu_;
  std::shared_ptr<const FieldCollection> saved_ = std::make_shared<FieldCollection>(instance_.saved_fields());
  std::vector<int32_t> tactics_;
  /// enqueue is not told it, so with optional inputs it is unknown until shapes have been announced.
  size_t input_count_ = instance_.definition().inputs.back().optional ? 0 : instance_.definition().inputs.size();
};

}  // namespace

IPluginV3* new_plugin(ops::Instance instance, bool on_cpu) { return new Plugin(std::move(instance), on_cpu); }

}  // namespace ttfuse::tensorrt
