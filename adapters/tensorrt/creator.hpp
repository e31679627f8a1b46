#pragma once

#include <atomic>

#include "translate.hpp"

namespace ttfuse::tensorrt {

class Creator final : public nvinfer1::IPluginCreatorV3One {
 public:
  /// Plugins made while this is set take host memory, and run the CPU kernels.
  static inline std::atomic<bool> on_cpu{false};

  explicit Creator(const ops::Definition& definition);

  nvinfer1::IPluginV3* createPlugin(const char* layer_name, const nvinfer1::PluginFieldCollection* fields,
                                    nvinfer1::TensorRTPhase phase) noexcept override;
  const nvinfer1::PluginFieldCollection* getFieldNames() noexcept override { return field_names_.get(); }
  const char* getPluginName() const noexcept override { return definition_.name.c_str(); }
  const char* getPluginVersion() const noexcept override { return definition_.version.c_str(); }
  const char* getPluginNamespace() const noexcept override { return definition_.space.c_str(); }

 private:
  const ops::Definition& definition_;
  FieldCollection field_names_;
};

}  // namespace ttfuse::tensorrt
