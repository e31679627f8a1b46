#include <algorithm>
#include <set>

#include "io/json_file.hpp"
#include "io/safetensors_header.hpp"

namespace ttfuse {
namespace {

using Json = nlohmann::json;

/// Of one tensor. The format has three.
constexpr size_t kMaxFields = 64;

/// Text that is quoted only if a message is made of it. Escaping every name would take a third of the time.
struct Quoted {
  std::string_view text;
};

std::string format_as(Quoted quoted) { return quote(quoted.text); }

/// Takes each entry of the header as it is parsed and then drops it, so no header builds a large tree.
class HeaderReader {
 public:
  HeaderReader(TensorFile& file, MappedFile data) : file_(file), data_(std::move(data)) {}

  /// Returns whether the parser should keep `parsed`.
  bool operator()(int depth, Json::parse_event_t event, const Json& parsed) {
    using Event = Json::parse_event_t;
    if (depth == 0) return true;
    if (depth == 1 && event == Event::key) return begin_entry(parsed.get<std::string>());
    if (depth == 1 && event != Event::object_start && event != Event::array_start) return end_entry(parsed);
    require(depth <= 3, "entry {} is nested too deeply, expected lists of numbers at most", label_);
    require(depth > 1 || event == Event::object_start, "entry {} is a list, expected an object", label_);
    // The parser looks through all of an entry's fields whenever an object in it ends, so those must be few.
    const bool in_metadata = name_ == kMetadataKey;
    require(!in_metadata || depth == 1 || event != Event::object_start, "the metadata has an object, expected strings");
    if (event == Event::key)
      add_field(parsed.get_ref<const std::string&>(), in_metadata ? kMaxHeaderEntries : kMaxFields);
    // A shape, two offsets, and room for fields that other writers add.
    require(depth < 3 || ++list_items_ <= 4 * kMaxDimensions,
            "tensor {} has lists of over {} items, but the limit is {} dimensions", label_, 4 * kMaxDimensions,
            kMaxDimensions);
    return true;
  }

  /// Bytes that no tensor owns could hide another file, so the format allows none.
  void check_coverage() {
    std::ranges::sort(ranges_);
    size_t covered = 0;
    for (const auto& [begin, end, name] : ranges_) {
      require(begin == covered, "tensor {} starts at byte {} of the data, expected {}, with no gap or overlap",
              Quoted{name}, begin, covered);
      covered = end;
    }
    require(covered == data_.bytes.size(), "the data has {} bytes, expected the {} that its tensors cover",
            data_.bytes.size(), covered);
  }

 private:
  bool begin_entry(std::string name) {
    name_ = std::move(name);
    label_ = {name_};
    const bool repeated = name_ == kMetadataKey ? std::exchange(has_metadata_, true) : file_.tensors.contains(name_);
    require(!repeated, "the header has the key {} twice", label_);
    fields_.clear();
    list_items_ = 0;
    return true;
  }

  void add_field(const std::string& key, size_t most) {
    require(fields_.insert(key).second, "entry {} has the key {} twice", label_, Quoted{key});
    require(fields_.size() <= most, "entry {} is past the limit of {} keys", label_, most);
  }

  bool end_entry(const Json& entry) {
    if (name_ == kMetadataKey && entry.is_null()) return false;
    require(entry.is_object(), "entry {} is of type {}, expected an object", label_, entry.type_name());
    name_ == kMetadataKey ? add_metadata(entry) : add_tensor(entry);
    return false;
  }

  void add_metadata(const Json& entry) {
    for (const auto& [key, value] : entry.get_ref<const Json::object_t&>()) {
      require(value.is_string(), "metadata {} is of type {}, expected a string", Quoted{key}, value.type_name());
      file_.metadata.emplace(key, value);
    }
  }

  [[nodiscard]] std::vector<int64_t> sizes(const Json& entry, const char* field) const {
    const auto is_size = [](const Json& item) { return item.is_number_unsigned() && item.get<int64_t>() >= 0; };
    const auto list = entry.find(field);
    if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_size)) {
      fail(ErrorKind::file, "tensor {} has {} {}, expected a list of sizes", label_, field,
           list == entry.end() ? "missing" : quote(list->dump()));
    }
    return list->get<std::vector<int64_t>>();
  }

  void add_tensor(const Json& entry) {
    require(file_.tensors.size() < kMaxHeaderEntries, "the header is past the limit of {} tensors", kMaxHeaderEntries);
    require(entry.contains("dtype") && entry["dtype"].is_string(), "tensor {} has no dtype, expected a string", label_);
    Tensor tensor{entry["dtype"], sizes(entry, "shape"), {}, data_.owner};
    const size_t bytes = tensor.expected_bytes(name_);
    const std::vector<int64_t> offsets = sizes(entry, "data_offsets");
    require(offsets.size() == 2 && std::cmp_equal(offsets[1] - offsets[0], bytes),
            "tensor {} has data_offsets {}, but {} of shape {} needs {} bytes", label_, offsets, tensor.dtype,
            tensor.shape, bytes);
    require(std::cmp_less_equal(offsets[1], data_.bytes.size()),
            "the file is truncated: its data has {} bytes, but tensor {} ends at byte {}", data_.bytes.size(), label_,
            offsets[1]);
    tensor.bytes = data_.bytes.subspan(offsets[0], bytes);
    ranges_.emplace_back(offsets[0], offsets[1], file_.tensors.emplace(name_, std::move(tensor)).first->first);
  }

  TensorFile& file_;
  MappedFile data_;
  std::vector<std::tuple<size_t, size_t, std::string_view>> ranges_;
  bool has_metadata_ = false;
  // Of the entry being parsed.
  std::string name_;
  Quoted label_;
  std::set<std::string> fields_;
  size_t list_items_ = 0;
};

/// What to do about a file of another kind that is often given in place of safetensors.
std::string_view advice_on(std::string_view file) {
  if (file.starts_with("PK\x03\x04")) {
    return ". It is a zip archive, as torch.save and numpy.savez write: save the tensors with the safetensors library, "
           "or read a checkpoint with ttfuse.import_checkpoint in Python";
  }
  if (file.starts_with("\x93NUMPY")) return ". It is a NumPy array: an input is read as one if its name ends in .npy";
  if (file.starts_with("version https:")) return ". It is a Git LFS pointer: fetch the file with `git lfs pull`";
  return "";
}

std::string_view header_of(std::span<const std::byte> bytes) {
  constexpr size_t kStart = sizeof(uint64_t);
  require(bytes.size() > kStart, "the file is truncated: it has {} bytes, expected at least {}", bytes.size(),
          kStart + 2);
  const auto length = read_value<uint64_t>(bytes);
  require(bytes[kStart] == std::byte{'{'}, "it starts with {}, expected a safetensors file: a length and then '{{'{}",
          Quoted{as_text(bytes).substr(0, 2 * kStart)}, advice_on(as_text(bytes)));
  require(length <= kMaxHeaderBytes, "the header has {} bytes, but the limit is {}", length, kMaxHeaderBytes);
  require(length <= bytes.size() - kStart, "the file is truncated: it has {} bytes, but its header ends at byte {}",
          bytes.size(), kStart + length);
  const std::string_view header = as_text(bytes.subspan(kStart, length));
  // The parser would take it for the end of the text.
  require(!header.contains('\0'), "the header has a zero byte, expected JSON");
  return header;
}

}  // namespace

const Tensor& TensorFile::at(std::string_view name) const {
  const auto found = tensors.find(name);
  if (found == tensors.end()) {
    fail(ErrorKind::file, "{}: there is no tensor {}; its tensors are: {}", quote(path.native()), quote(name),
         quote_names(tensors));
  }
  return found->second;
}

TensorFile read_safetensors(const std::filesystem::path& path) {
  const MappedFile mapped = map_file(path);
  TensorFile file{path, {}, {}};
  within_file(path, [&] {
    const std::string_view header = header_of(mapped.bytes);
    HeaderReader reader(file, {mapped.bytes.subspan(sizeof(uint64_t) + header.size()), mapped.owner});
    try {
      std::ignore = Json::parse(compact_json(header), std::ref(reader));
    } catch (const Json::exception& error) {
      fail(ErrorKind::file, "the header is not valid JSON: {}", quote(error.what()));
    }
    reader.check_coverage();
  });
  return file;
}

}  // namespace ttfuse
