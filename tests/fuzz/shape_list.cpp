#include "io/shape_list.hpp"

#include "input_file.hpp"
#include "ttfuse/error.hpp"

/// What is accepted has a name that is one line, and token counts that are positive.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ttfuse;
  fuzz::set_file(fuzz::text_of(data, size));
  try {
    for (const ListedShape& row : read_shape_list("shapes.csv")) {
      fuzz::check(!row.name.empty() && row.name.find_first_of("\n\r\x1b") == std::string::npos);
      fuzz::check(std::ranges::all_of(row.tokens, [](int64_t count) { return count >= 1; }));
    }
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
