#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "io/messages.hpp"
#include "io/output_file.hpp"
#include "io/safetensors_header.hpp"
#include "tt/integer.hpp"

namespace ttfuse {
namespace {

using Length = uint64_t;

struct Entry {
  const std::string* name;
  const Tensor* tensor;
  size_t bytes;
};

/// Sizes that are multiples of 8 come first, then of 4, then of 2, which leaves every tensor aligned.
std::vector<Entry> in_file_order(const Tensors& tensors) {
  std::vector<Entry> entries;
  for (const auto& [name, tensor] : tensors) entries.push_back({&name, &tensor, tensor.expected_bytes(name)});
  std::ranges::stable_sort(entries, std::greater{},
                           [](const Entry& entry) { return std::countr_zero(entry.bytes | 8); });
  return entries;
}

std::string to_text(const nlohmann::json& header) {
  try {
    return header.dump();
  } catch (const nlohmann::json::type_error& error) {
    fail(ErrorKind::invalid_argument, "names and metadata must be UTF-8: {}", error.what());
  }
}

}  // namespace

std::string safetensors_header(const Tensors& tensors, const Metadata& metadata) {
  require(!tensors.contains(kMetadataKey), "a tensor is named {}, which is reserved", kMetadataKey);
  require(std::max(tensors.size(), metadata.size()) <= kMaxHeaderEntries,
          "there are {} tensors and {} metadata keys, but the limit on each is {}", tensors.size(), metadata.size(),
          kMaxHeaderEntries);
  auto header = nlohmann::json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  size_t offset = 0;
  for (const auto& [name, tensor, bytes] : in_file_order(tensors)) {
    header[*name] = {{"dtype", tensor->dtype}, {"shape", tensor->shape}, {"data_offsets", {offset, offset + bytes}}};
    offset += bytes;
  }
  std::string text = to_text(header);
  text.resize(round_up(text.size(), sizeof(Length)), ' ');
  require(text.size() <= kMaxHeaderBytes, "the header has {} bytes, but the limit is {}", text.size(), kMaxHeaderBytes);
  const Length length = text.size();
  return text.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
}

std::vector<const Tensor*> in_data_order(const Tensors& tensors) {
  std::vector<const Tensor*> ordered;
  for (const Entry& entry : in_file_order(tensors)) ordered.push_back(entry.tensor);
  return ordered;
}

void write_safetensors(const std::filesystem::path& path, const Tensors& tensors, const Metadata& metadata,
                       std::span<const std::filesystem::path> inputs) {
  const std::string header = safetensors_header(tensors, metadata);
  OutputFile file(path, inputs);
  file.write(std::as_bytes(std::span(header)));
  for (const auto& [name, tensor, bytes] : in_file_order(tensors)) {
    require(tensor->bytes.size() == bytes, "tensor {} has {} bytes, but {} of shape {} needs {}", quote(*name),
            tensor->bytes.size(), tensor->dtype, tensor->shape, bytes);
    file.write(tensor->bytes);
  }
  file.commit();
}

}  // namespace ttfuse
