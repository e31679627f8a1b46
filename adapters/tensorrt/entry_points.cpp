// What IPluginRegistry::loadLibrary looks for.
#include <list>

#include "creator.hpp"
#include "log.hpp"
#include "ttfuse/ops/registry.hpp"

namespace ttfuse::tensorrt {
namespace {

struct Creators {
  std::list<Creator> owned;
  std::vector<nvinfer1::IPluginCreatorInterface*> pointers;

  Creators() {
    for (const ops::Definition& definition : ttfuse_operators()->definitions())
      pointers.push_back(&owned.emplace_back(definition));
  }
};

}  // namespace

extern "C" {

[[gnu::visibility("default")]] nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {
  count = 0;
  return guarded<nvinfer1::IPluginCreatorInterface* const*>("getCreators", nullptr, [&] {
    static const Creators creators;
    count = static_cast<int32_t>(creators.pointers.size());
    return creators.pointers.data();
  });
}

[[gnu::visibility("default")]] void setLoggerFinder(nvinfer1::ILoggerFinder* finder) { set_logger_finder(finder); }

/// For a host that tests the plugins with no GPU. TensorRT itself never calls it.
[[gnu::visibility("default")]] void ttfuse_run_plugins_on_cpu() { Creator::on_cpu = true; }
}

}  // namespace ttfuse::tensorrt
