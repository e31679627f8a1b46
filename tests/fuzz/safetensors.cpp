// Reads a file, then loads each layer in it and imports it from every source. Only ttfuse::Error may come out.
#include "input_file.hpp"
#include "ttfuse/ttfuse.hpp"

namespace ttfuse::fuzz {
namespace {

template <class Action>
void attempt(const Action& action) try {
  action();
} catch (const Error& error) {
  check(*error.what() != '\0');
}

void check_loading(const TensorFile& file) {
  for (const StoredLayer& layer : list_layers(file)) {
    check(load_layer(file, layer.name).weights().shape() == layer.spec.shape);
  }
}

void check_file() {
  const TensorFile file = read_safetensors("");
  for (const auto& [name, tensor] : file.tensors) {
    const std::vector copy(tensor.bytes.begin(), tensor.bytes.end());
    check(copy.size() == tensor.expected_bytes(name));
  }
  attempt([&] { check_loading(file); });
  // The file names the source, because a dozen refusals for each input would take most of the time.
  if (const auto source = file.metadata.find("source"); source != file.metadata.end()) {
    const ImportedCheckpoint imported = import_checkpoint(file, {source->second});
    attempt([&] { check_loading({{}, imported.converted, {}}); });
  }
}

}  // namespace
}  // namespace ttfuse::fuzz

/// An input that starts with '{' is a header, a newline and the data. It gets the right length in front, so that
/// mutations can change the header's size.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ttfuse::fuzz;
  std::string text(text_of(data, size));
  if (const uint64_t length = text.find('\n'); text.starts_with('{') && length != std::string::npos) {
    text.erase(length, 1).insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  }
  set_file(text);
  attempt(check_file);
  return 0;
}
