#include "io/csv.hpp"

namespace ttfuse {
namespace {

/// Each run of blanks becomes one space, and none stays at either end.
std::string tidied(std::string_view cell) {
  std::string text;
  for (const char next : cell) {
    const bool is_blank = next == ' ' || next == '\t' || next == '\n';
    if (!is_blank || !(text.empty() || text.back() == ' ')) text += is_blank ? ' ' : next;
  }
  if (text.ends_with(' ')) text.pop_back();
  return text;
}

}  // namespace

/// Every kind of line end comes as LF.
char CsvReader::take() {
  const char next = rest_.front() == '\r' ? '\n' : rest_.front();
  rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
  if (next == '\n') ++lines_ended_;
  return next;
}

std::optional<std::vector<std::string>> CsvReader::next_row() {
  if (rest_.empty()) return {};
  line_ = lines_ended_ + 1;
  std::vector<std::string> cells(1);
  while (!rest_.empty()) {
    std::string& cell = cells.back();
    const char next = take();
    if (next == '"' && in_quotes_ && rest_.starts_with('"')) {
      cell += take();
    } else if (next == '"' && (in_quotes_ || cell.empty())) {
      in_quotes_ = !in_quotes_;
    } else if (next == '\n' && !in_quotes_) {
      break;
    } else if (next == separator_ && !in_quotes_) {
      cells.emplace_back();
    } else if (next != ' ' || !cell.empty()) {
      cell += next;
    }
  }
  for (std::string& cell : cells) cell = tidied(cell);
  return cells;
}

}  // namespace ttfuse
