#include "input_file.hpp"

#include <vector>

namespace ttfuse {
namespace {

std::shared_ptr<std::vector<char>> contents;

}  // namespace

MappedFile map_file(const std::filesystem::path& /*path*/) { return {std::as_bytes(std::span(*contents)), contents}; }

void fuzz::set_file(std::string_view bytes) {
  contents = std::make_shared<std::vector<char>>(bytes.begin(), bytes.end());
}

}  // namespace ttfuse
