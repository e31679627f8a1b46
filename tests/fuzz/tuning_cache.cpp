#include <unistd.h>

#include <fstream>

#include "input_file.hpp"
#include "runtime/tuning_file.hpp"

namespace {

struct Folder {
  std::filesystem::path path = std::filesystem::temp_directory_path() / ("ttfuse-fuzz-" + std::to_string(getpid()));
  ~Folder() { std::filesystem::remove_all(path); }
} folder;

}  // namespace

/// No cache may throw, and saving a winner into it must keep every entry that was read.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ttfuse;
  const std::filesystem::path path = folder.path / "cache";
  fuzz::set_file(fuzz::text_of(data, size));
  Choices expected = read_tuning_file(path);
  if (expected.empty()) return 0;
  expected["new"] = {1, 2, 3};
  merge_into_tuning_file(path, {*expected.find("new")});
  std::ifstream saved(path);
  fuzz::set_file(std::string(std::istreambuf_iterator(saved), {}));
  fuzz::check(read_tuning_file(path) == expected);
  return 0;
}
