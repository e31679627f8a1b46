#include "io/model_writer.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <set>

#include "io/json_file.hpp"
#include "io/safetensors_header.hpp"

namespace ttfuse {
namespace {

namespace fs = std::filesystem;

void write_mapped(OutputFile& file, std::span<const std::byte> bytes) {
  constexpr size_t kChunk = size_t{4} << 20;
  for (size_t done = 0; done < bytes.size(); done += kChunk) {
    const size_t size = std::min(kChunk, bytes.size() - done);
    file.write(bytes.subspan(done, size));
    drop_pages(bytes.first(done + size));
  }
}

void write_shard(OutputFile& file, const TensorFile& shard, const ModelFiles& input) {
  constexpr size_t kBytesBetweenDrops = size_t{4} << 20;
  file.write(std::as_bytes(std::span<const char>(safetensors_header(shard.tensors, shard.metadata))));
  size_t pending = 0;
  for (const Tensor* tensor : in_data_order(shard.tensors)) {
    write_mapped(file, tensor->bytes);
    pending += tensor->bytes.size();
    if (pending < kBytesBetweenDrops) continue;
    for (const TensorFile& source : input.shards) drop_pages(source);
    pending = 0;
  }
}

std::string index_of(const std::vector<TensorFile>& shards) {
  nlohmann::json index;
  size_t bytes = 0;
  for (const TensorFile& shard : shards) {
    for (const auto& [name, tensor] : shard.tensors) {
      index["weight_map"][name] = shard.path.filename();
      bytes += tensor.bytes.size();
    }
  }
  index["metadata"]["total_size"] = bytes;
  return index.dump(2) + '\n';
}

/// A loader might take these for the model.
bool holds_weights(const fs::path& file) {
  static const std::set<fs::path> kKinds{".bin", ".ckpt", ".gguf", ".h5",  ".msgpack",     ".onnx",
                                         ".ot",  ".pt",   ".pth",  ".npz", ".safetensors", ".tflite"};
  return kKinds.contains(file.extension()) || file.native().ends_with(".index.json");
}

/// Removes a draft, however the scope is left.
struct Removal {
  fs::path path;
  ~Removal() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
};

}  // namespace

void drop_pages(std::span<const std::byte> mapped) {
  const size_t into_page = reinterpret_cast<uintptr_t>(mapped.data()) % sysconf(_SC_PAGESIZE);
  if (!mapped.empty())
    madvise(const_cast<std::byte*>(mapped.data()) - into_page, mapped.size() + into_page, MADV_DONTNEED);
}

void drop_pages(const TensorFile& mapped) {
  if (mapped.tensors.empty()) return;
  const std::byte* first = mapped.tensors.begin()->second.bytes.data();
  size_t bytes = 0;
  for (const auto& [name, tensor] : mapped.tensors) {
    first = std::min(first, tensor.bytes.data());
    bytes += tensor.bytes.size();
  }
  drop_pages({first, bytes});
}

ModelWriter::ModelWriter(const ModelFiles& input, const fs::path& output)
    : input_(input),
      output_(output),
      writes_folder_(!input.folder.empty() && output.extension() != ".safetensors"),
      draft_name_(new_draft_name()) {
  if (!writes_folder_) {
    files_.emplace_back(output, input.paths());
    return;
  }
  std::error_code ignored;
  if (output.empty() || (fs::exists(output, ignored) && !(fs::is_directory(output) && fs::is_empty(output, ignored)))) {
    fail(ErrorKind::file, "cannot write {}: {}, expected a new or empty folder", quote(output.native()),
         fs::equivalent(output, input.folder, ignored) ? "it is the input" : "it exists");
  }
  output_ = fs::weakly_canonical(fs::absolute(output) / "").parent_path();
  check_system(access(output_.parent_path().c_str(), W_OK) == 0, "write", output);
  for (const TensorFile& shard : input.shards) add_file(shard.path.filename());
}

fs::path ModelWriter::draft_path(std::string_view part) const {
  return output_.parent_path() / fmt::format("{}-{}", draft_name_, part);
}

OutputFile& ModelWriter::add_file(const std::string& name) {
  names_.push_back(name);
  return files_.emplace_back(draft_path(fmt::to_string(files_.size())), std::span<const fs::path>());
}

Tensors ModelWriter::spill(const Tensors& tensors) const {
  const Removal file{draft_path("cores")};
  write_safetensors(file.path, tensors);
  TensorFile mapped = read_safetensors(file.path);
  drop_pages(mapped);
  return std::move(mapped.tensors);
}

std::vector<std::string> ModelWriter::commit(const std::vector<TensorFile>& shards) {
  if (!writes_folder_) {
    write_shard(files_.front(), ModelFiles{shards}.merged(), input_);
    files_.front().commit();
    return {};
  }
  for (auto file = files_.begin(); const TensorFile& shard : shards) write_shard(*file++, shard, input_);
  if (!input_.index.empty()) {
    add_file(input_.index.filename()).write(std::as_bytes(std::span<const char>(index_of(shards))));
  }
  std::vector<std::string> left_out = copy_companions();
  assemble_folder();
  return left_out;
}

std::vector<std::string> ModelWriter::copy_companions() {
  std::vector<std::string> left_out;
  for (const fs::directory_entry& entry : fs::directory_iterator(input_.folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || std::ranges::contains(names_, name)) continue;
    if (entry.is_regular_file() && !holds_weights(name)) {
      write_mapped(add_file(name), map_file(entry.path()).bytes);
    } else {
      left_out.push_back(name);
    }
  }
  std::ranges::sort(left_out);
  return left_out;
}

/// Until now no file has had a name, so even a killed process has left nothing.
void ModelWriter::assemble_folder() {
  const Removal folder{draft_path("folder")};
  check_system(mkdir(folder.path.c_str(), 0777) == 0, "write", output_);
  for (size_t i = 0; OutputFile& file : files_) {
    const Removal named{draft_path(fmt::to_string(i))};
    file.commit();
    check_system(::rename(named.path.c_str(), (folder.path / names_[i++]).c_str()) == 0, "write", output_);
  }
  check_system(::rename(folder.path.c_str(), output_.c_str()) == 0, "write", output_);
}

}  // namespace ttfuse
