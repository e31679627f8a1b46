#include "io/shape_list.hpp"

#include <array>
#include <sstream>

#include "io/csv.hpp"
#include "io/mapped_file.hpp"
#include "io/messages.hpp"
#include "io/numbers.hpp"

namespace ttfuse {
namespace {

using Cells = std::vector<std::string>;

constexpr std::array<std::string_view, 5> kColumns{"layer", "in_modes", "out_modes", "bonds", "tokens"};

struct Header {
  std::array<size_t, kColumns.size()> positions;
  size_t width;
};

std::string_view utf8_text(std::string_view file) {
  require(file.size() <= kMaxShapeListBytes, "it has {} bytes, but the limit on a list of shapes is {}", file.size(),
          kMaxShapeListBytes);
  require(!file.starts_with("PK\x03\x04") && !file.starts_with("\xD0\xCF\x11\xE0"),
          "it is a workbook, expected text: save the sheet as CSV");
  require(!file.contains('\0'), "it has zero bytes, as UTF-16 has: save it as CSV in UTF-8");
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  return file.substr(file.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

std::optional<Header> as_header(Cells titles) {
  for (std::string& title : titles) {
    for (char& letter : title) {
      if (letter == ' ') letter = '_';
      if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    }
  }
  Header header{{}, titles.size()};
  for (size_t i = 0; i < kColumns.size(); ++i) {
    if (std::ranges::count(titles, kColumns[i]) != 1) return {};
    header.positions[i] = std::ranges::find(titles, kColumns[i]) - titles.begin();
  }
  return header;
}

/// With a reader of the rows below it. Lines above it are taken for a caption.
std::pair<Header, CsvReader> find_header(std::string_view text) {
  for (const char separator : {',', ';', '\t'}) {
    CsvReader reader(text, separator);
    while (const auto cells = reader.next_row()) {
      if (const auto header = as_header(*cells)) return {*header, reader};
    }
  }
  fail(ErrorKind::file, "no line names the columns, expected each of {} once", fmt::join(kColumns, ", "));
}

std::vector<int64_t> sizes_in(std::string_view column, const std::string& cell) {
  constexpr std::string_view kTimes = "\u00D7";
  std::string spaced = cell;
  for (size_t at = spaced.find(kTimes); at != std::string::npos; at = spaced.find(kTimes, at))
    spaced.replace(at, kTimes.size(), kTimes.size(), ' ');
  std::ranges::replace(spaced, 'x', ' ');
  std::ranges::replace(spaced, 'X', ' ');
  std::istringstream items(spaced);
  std::vector<int64_t> sizes;
  for (std::string item; items >> item;) {
    if (item.ends_with(".0")) item.resize(item.size() - 2);
    sizes.push_back(parse_number<int64_t>(item).value_or(0));
    // A comma or a leading zero may come from a separator of thousands, so neither is taken.
    if (sizes.back() < 1 || item.starts_with('0'))
      fail(ErrorKind::file, "{} is {}, expected positive integers such as 8x8x64 or 1 16 4096", column, quote(cell));
  }
  return sizes;
}

bool are_empty(std::span<const std::string> cells) { return std::ranges::all_of(cells, &std::string::empty); }

ListedShape shape_in(const Cells& cells, const Header& header) {
  require(cells.size() > std::ranges::max(header.positions) &&
              are_empty(std::span(cells).subspan(std::min(header.width, cells.size()))),
          "it has {} cells, expected {}, one for each column", cells.size(), header.width);
  const std::string& name = cells[header.positions[0]];
  // Names go into CSV files of results, where a spreadsheet would take these for the start of a formula.
  require(!name.empty() && name.find_first_of("=+-@") != 0 && fmt::format("{:?}", name) == '"' + name + '"',
          "layer is {}, expected a printable name in UTF-8 with no \" or \\, that starts with none of = + - @",
          quote(name));
  const auto sizes = [&](size_t column) { return sizes_in(kColumns[column], cells[header.positions[column]]); };
  return {name, Shape{sizes(1), sizes(2), sizes(3)}, sizes(4)};
}

}  // namespace

std::vector<ListedShape> read_shape_list(const std::filesystem::path& path) {
  const MappedFile mapped = map_file(path);
  return within_file(path, [&] {
    auto table = find_header(utf8_text(as_text(mapped.bytes)));
    CsvReader& reader = table.second;
    std::vector<ListedShape> list;
    while (const auto cells = reader.next_row()) {
      require(!reader.is_in_quotes(), "line {} opens a quote that nothing closes", reader.line());
      if (are_empty(*cells)) continue;
      within(fmt::format("line {}", reader.line()), [&] { list.push_back(shape_in(*cells, table.first)); });
    }
    require(!list.empty(), "it has no row below the header");
    return list;
  });
}

}  // namespace ttfuse
