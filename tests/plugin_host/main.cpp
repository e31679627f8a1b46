// Usage: plugin_host < REQUEST. It prints its report, also as JSON.
#include <iostream>

#include "host.hpp"

namespace ttfuse::host {
namespace {

Json serve(const Json& request) {
  Json listed = Json::array();
  for (auto* found : load_creators(request.at("library"), request.at("device") == "cpu")) {
    require(std::string_view(found->getInterfaceInfo().kind) == "PLUGIN CREATOR_V3ONE", "a creator is not a V3 one");
    auto& creator = static_cast<nvinfer1::IPluginCreatorV3One&>(*found);
    const Json identity{creator.getPluginNamespace(), creator.getPluginName(), creator.getPluginVersion()};
    if (request.at("step") != "list" && request.at("plugin") == identity)
      return (request.at("step") == "build" ? build : run)(creator, request.at("folder").get<std::string>(), request);
    std::vector<std::string> fields;
    const auto* names = creator.getFieldNames();
    for (const auto& field : std::span(names->fields, names->nbFields)) fields.emplace_back(field.name);
    listed.push_back({{"plugin", identity}, {"fields", fields}});
  }
  require(request.at("step") == "list", "the library has no such plugin");
  return listed;
}

}  // namespace
}  // namespace ttfuse::host

int main() try {
  std::cout << ttfuse::host::serve(ttfuse::host::Json::parse(std::cin)) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
