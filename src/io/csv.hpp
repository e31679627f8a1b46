#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ttfuse {

/// Reads the rows of a text that a spreadsheet saved. Lines end in LF, CR or both, and a cell may be in double quotes.
class CsvReader {
 public:
  CsvReader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  /// Its cells, without the blanks around them. Absent at the end of the text.
  std::optional<std::vector<std::string>> next_row();
  /// On which the latest row starts, counted from 1.
  [[nodiscard]] size_t line() const { return line_; }
  /// Whether the latest row opened a quote that nothing closed, and so took the rest of the text.
  [[nodiscard]] bool is_in_quotes() const { return in_quotes_; }

 private:
  char take();

  std::string_view rest_;
  char separator_;
  size_t line_ = 0, lines_ended_ = 0;
  bool in_quotes_ = false;
};

}  // namespace ttfuse
