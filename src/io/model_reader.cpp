#include <ranges>
#include <set>

#include "io/json_file.hpp"
#include "ttfuse/model_files.hpp"

namespace ttfuse {
namespace {

namespace fs = std::filesystem;

/// The file that Hugging Face would open, or else the only index, or else the only safetensors file.
fs::path entry_of(const fs::path& folder) {
  std::error_code error;
  std::set<std::string> indexes, files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.')) continue;
    if (name.ends_with(".safetensors.index.json")) indexes.insert(name);
    if (name.ends_with(".safetensors")) files.insert(name);
  }
  if (error) fail(ErrorKind::file, "cannot read {}: {}", quote(folder.native()), error.message());
  for (const char* usual : {"model.safetensors", "model.safetensors.index.json"}) {
    if (files.contains(usual) || indexes.contains(usual)) return folder / usual;
  }
  const std::set<std::string>& found = indexes.empty() ? files : indexes;
  within_file(folder, [&] {
    require(found.size() == 1, "expected a folder with one safetensors file or one index of shards; it has: {}",
            quote_names(found));
  });
  return folder / *found.begin();
}

/// The tensors that the index puts in each file.
std::map<std::string, std::vector<std::string>> read_index(const fs::path& index) {
  const nlohmann::json json = read_json_object(index);
  std::map<std::string, std::vector<std::string>> shards;
  within_file(index, [&] {
    const auto map = json.find("weight_map");
    require(map != json.end() && map->is_object() && !map->empty(),
            "it has no weight_map, expected an index of shards");
    for (const auto& [tensor, file] : map->get_ref<const nlohmann::json::object_t&>()) {
      const std::string name = file.is_string() ? file.get<std::string>() : "";
      require(!name.empty() && name.find_first_of(std::string_view("/\0", 2)) == std::string::npos,
              "tensor {} is in {}, expected the name of a file in the same folder", quote(tensor), quote(name));
      shards[name].push_back(tensor);
    }
  });
  return shards;
}

ModelFiles read_shards(const fs::path& index) {
  ModelFiles model{{}, index.has_parent_path() ? index.parent_path() : ".", index};
  std::set<std::string> seen;
  for (const auto& [file, tensors] : read_index(index)) {
    const TensorFile& shard = model.shards.emplace_back(read_safetensors(model.folder / file));
    for (const std::string& tensor : tensors) std::ignore = shard.at(tensor);
    within_file(shard.path, [&] {
      for (const auto& entry : shard.tensors) {
        require(seen.insert(entry.first).second, "tensor {} is in another shard too", quote(entry.first));
      }
    });
  }
  return model;
}

}  // namespace

std::vector<fs::path> ModelFiles::paths() const {
  auto all = shards | std::views::transform(&TensorFile::path) | std::ranges::to<std::vector>();
  if (!index.empty()) all.push_back(index);
  return all;
}

TensorFile ModelFiles::merged() const {
  TensorFile all{index.empty() ? shards.front().path : index, {}, {}};
  for (const TensorFile& shard : shards) {
    all.tensors.insert(shard.tensors.begin(), shard.tensors.end());
    all.metadata.insert(shard.metadata.begin(), shard.metadata.end());
  }
  return all;
}

ModelFiles read_model(const fs::path& path) {
  std::error_code ignored;  // Opening it gives the better message.
  const bool is_folder = fs::is_directory(path, ignored);
  const fs::path entry = is_folder ? entry_of(path) : path;
  if (entry.extension() == ".json") return read_shards(entry);
  return {{read_safetensors(entry)}, is_folder ? path : fs::path()};
}

}  // namespace ttfuse
