#include "creator.hpp"

#include "log.hpp"
#include "plugin.hpp"

namespace ttfuse::tensorrt {
namespace {

std::vector<ops::Field> declared_fields(const ops::Definition& definition) {
  std::vector<ops::Field> fields;
  for (const ops::Attribute& attribute : definition.attributes)
    fields.emplace_back(ops::field_of(attribute, attribute.initial)).data = nullptr;
  return fields;
}

}  // namespace

Creator::Creator(const ops::Definition& definition)
    : definition_(definition), field_names_(declared_fields(definition)) {}

nvinfer1::IPluginV3* Creator::createPlugin(const char* /*layer_name*/, const nvinfer1::PluginFieldCollection* fields,
                                           nvinfer1::TensorRTPhase phase) noexcept {
  return guarded<nvinfer1::IPluginV3*>(getPluginName(), nullptr, [&] {
    const auto read = phase == nvinfer1::TensorRTPhase::kBUILD ? ops::read_fields : ops::SavedFields::read;
    return new_plugin({definition_, read(definition_, fields_of(fields))}, on_cpu);
  });
}

}  // namespace ttfuse::tensorrt
