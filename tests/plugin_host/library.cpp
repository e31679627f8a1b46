#include <dlfcn.h>

#include "host.hpp"

namespace ttfuse::host {
namespace {

using namespace nvinfer1;

struct Spelling {
  std::string_view dtype;
  PluginFieldType field;
  std::optional<DataType> tensor = {};
};

constexpr std::array<Spelling, 9> kSpellings{{{"F32", PluginFieldType::kFLOAT32, DataType::kFLOAT},
                                              {"F16", PluginFieldType::kFLOAT16, DataType::kHALF},
                                              {"BF16", PluginFieldType::kBF16, DataType::kBF16},
                                              {"F64", PluginFieldType::kFLOAT64},
                                              {"I32", PluginFieldType::kINT32, DataType::kINT32},
                                              {"I64", PluginFieldType::kINT64, DataType::kINT64},
                                              {"I8", PluginFieldType::kINT8, DataType::kINT8},
                                              {"U8", PluginFieldType::kCHAR, DataType::kUINT8},
                                              {"BOOL", PluginFieldType::kUNKNOWN, DataType::kBOOL}}};

const Spelling& spelling_of(const auto& value, auto member) {
  const auto* found = std::ranges::find(kSpellings, value, member);
  require(found != kSpellings.end(), "the host does not know a type");
  return *found;
}

struct Logger final : ILogger {
  void log(Severity /*severity*/, const char* message) noexcept override { std::fprintf(stderr, "log: %s\n", message); }
};

struct LoggerFinder final : ILoggerFinder {
  Logger logger;
  ILogger* findLogger() override { return &logger; }
};

template <class Function>
Function* entry_point(void* library, const char* name) {
  void* address = dlsym(library, name);
  require(address != nullptr, "the library has no {}", name);
  return reinterpret_cast<Function*>(address);
}

}  // namespace

std::span<IPluginCreatorInterface* const> load_creators(const std::string& library, bool on_cpu) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail(ErrorKind::file, "{}", dlerror());
  static LoggerFinder finder;
  entry_point<void(ILoggerFinder*)>(handle, "setLoggerFinder")(&finder);
  if (on_cpu) entry_point<void()>(handle, "ttfuse_run_plugins_on_cpu")();
  int32_t count = 0;
  auto* creators = entry_point<IPluginCreatorInterface* const*(int32_t&)>(handle, "getCreators")(count);
  return {creators, static_cast<size_t>(count)};
}

Plugin create(IPluginCreatorV3One& creator, const Path& fields, TensorRTPhase phase) {
  const TensorFile file = read_safetensors(fields);  // Unmapped on return, so a plugin that borrows from it crashes.
  std::vector<PluginField> list;
  for (const auto& [name, tensor] : file.tensors) {
    list.emplace_back(name.c_str(), tensor.bytes.data(), spelling_of(tensor.dtype, &Spelling::dtype).field,
                      static_cast<int32_t>(tensor.shape.at(0)));
  }
  const PluginFieldCollection collection{static_cast<int32_t>(list.size()), list.data()};
  Plugin plugin(creator.createPlugin("layer", &collection, phase));
  require(plugin != nullptr, "createPlugin failed");
  const auto& core = capability<IPluginV3OneCore>(*plugin, PluginCapabilityType::kCORE);
  const auto identity = [](const auto& of) {
    return std::array<std::string, 3>{of.getPluginNamespace(), of.getPluginName(), of.getPluginVersion()};
  };
  require(identity(core) == identity(creator), "the plugin is {}, but its creator {}", identity(core),
          identity(creator));
  return plugin;
}

void save(IPluginV3& plugin, const Path& fields) {
  const auto* saved = capability<IPluginV3OneRuntime>(plugin, PluginCapabilityType::kRUNTIME).getFieldsToSerialize();
  require(saved != nullptr, "getFieldsToSerialize failed");
  Tensors tensors;
  for (const PluginField& field : std::span(saved->fields, saved->nbFields)) {
    Tensor tensor{std::string(spelling_of(field.type, &Spelling::field).dtype), {field.length}};
    tensor.bytes = {static_cast<const std::byte*>(field.data), tensor.expected_bytes(field.name)};
    tensors.emplace(field.name, tensor);
  }
  write_safetensors(fields, tensors);
}

DataType data_type_of(std::string_view tensor_dtype) {
  return spelling_of(tensor_dtype, &Spelling::dtype).tensor.value();
}

std::string tensor_dtype_of(DataType type) {
  return std::string(spelling_of(std::optional(type), &Spelling::tensor).dtype);
}

Dims dims_of(std::span<const int64_t> shape) {
  require(shape.size() <= Dims::MAX_DIMS, "the shape {} has too many dimensions", shape);
  Dims dims{static_cast<int32_t>(shape.size()), {}};
  std::ranges::copy(shape, dims.d);
  return dims;
}

std::vector<std::vector<Tensor>> read_calls(const Path& file) {
  std::vector<std::vector<Tensor>> calls;
  for (const auto& [name, tensor] : read_safetensors(file).tensors) {
    const size_t call = std::stoul(name);
    calls.resize(std::max(calls.size(), call + 1));
    calls[call].push_back(tensor);
  }
  return calls;
}

}  // namespace ttfuse::host
