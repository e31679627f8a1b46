#include "io/json_file.hpp"

namespace ttfuse {

std::string compact_json(std::string_view json) {
  constexpr int kMaxDepth = 64;
  std::string kept;
  bool in_string = false;
  bool is_escaped = false;
  int depth = 0;
  for (char next : json) {
    if (in_string) {
      in_string = is_escaped || next != '"';
      is_escaped = !is_escaped && next == '\\';
    } else if (next == ' ' || next == '\n' || next == '\r' || next == '\t') {
      if (kept.ends_with(' ')) continue;
      next = ' ';
    } else if (next == '[' || next == '{') {
      require(++depth <= kMaxDepth, "the JSON is nested too deeply: the limit is {} levels", kMaxDepth);
    } else {
      in_string = next == '"';
      if (next == ']' || next == '}') --depth;
    }
    kept += next;
  }
  return kept;
}

}  // namespace ttfuse
