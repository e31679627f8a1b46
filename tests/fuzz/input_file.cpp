#include "input_file.hpp"

#include <vector>

namespace ttfuse {
namespace {

/// Empty at first: an engine reads the tuning cache in a fuzzer that sets no file too.
auto contents = std::make_shared<std::vector<char>>();

}  // namespace

MappedFile map_file(const std::filesystem::path& /*path*/) { return {std::as_bytes(std::span(*contents)), contents}; }

void fuzz::set_file(std::string_view bytes) {
  contents = std::make_shared<std::vector<char>>(bytes.begin(), bytes.end());
}

}  // namespace ttfuse
