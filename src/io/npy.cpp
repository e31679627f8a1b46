#include "io/npy.hpp"

#include <algorithm>
#include <charconv>

#include "io/mapped_file.hpp"
#include "io/messages.hpp"
#include "tt/element.hpp"
#include "tt/integer.hpp"

namespace ttfuse {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthOffset = kMagic.size() + 2;
/// NumPy's own limit.
constexpr size_t kMaxNpyHeaderBytes = 10'000;

std::string descr_of(DType dtype) { return fmt::format("<f{}", size_of(dtype)); }

/// The header's text, and the data after it.
std::pair<std::string_view, std::span<const std::byte>> split(std::span<const std::byte> bytes) {
  require(bytes.size() >= kLengthOffset + 4 && as_text(bytes).starts_with(kMagic),
          "it starts with {}, expected a NumPy file", quote(as_text(bytes).substr(0, kLengthOffset)));
  const int version = std::to_integer<int>(bytes[kMagic.size()]);
  require(version >= 1 && version <= 3, "it has format version {}, expected 1 to 3", version);
  bytes = bytes.subspan(kLengthOffset);
  const size_t length = version == 1 ? read_value<uint16_t>(bytes) : read_value<uint32_t>(bytes);
  bytes = bytes.subspan(version == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
  require(length <= kMaxNpyHeaderBytes, "the header has {} bytes, but the limit is {}", length, kMaxNpyHeaderBytes);
  require(length <= bytes.size(), "the file is truncated: its header has {} bytes, expected {}", bytes.size(), length);
  return {as_text(bytes.first(length)), bytes.subspan(length)};
}

/// In a Python dict with no spaces, the text from `opening` up to any character of `closers`.
std::string_view field(std::string_view header, std::string_view opening, std::string_view closers) {
  const size_t at = header.find(opening);
  require(at != std::string_view::npos, "the header is {}, expected {} in it", quote(header), opening);
  header.remove_prefix(at + opening.size());
  return header.substr(0, header.find_first_of(closers));
}

/// As safetensors spells it.
std::string parse_descr(std::string_view descr) {
  for (const DType dtype : {DType::f32, DType::f16, DType::f64}) {
    if (descr == descr_of(dtype)) return tensor_dtype(dtype);
  }
  if (descr == "<i4") return "I32";
  if (descr == "<i8") return "I64";
  fail(ErrorKind::file,
       "the array has dtype {}, expected little-endian floats, such as \"<f4\", or int32 or int64 for ranks",
       quote(descr));
}

std::vector<int64_t> parse_shape(std::string_view text) {
  std::vector<int64_t> shape;
  for (const char* next = text.begin(); next != text.end();) {
    const auto [end, error] = std::from_chars(next, text.end(), shape.emplace_back());
    require(error == std::errc{} && (end == text.end() || *end == ','), "the array has shape {}, expected sizes",
            quote(text));
    next = end == text.end() ? end : end + 1;
  }
  return shape;
}

/// The row-major position of the element that Fortran order puts at `position`.
size_t row_major_position(size_t position, std::span<const int64_t> shape) {
  size_t result = 0;
  for (const int64_t size : shape) {
    result = result * size + position % size;
    position /= size;
  }
  return result;
}

template <class Element>
Tensor from_fortran_order(const Tensor& array, Element /*type*/) {
  if (array.shape.empty() || array.bytes.empty()) return array;
  const size_t columns = array.shape.back();
  const size_t rows = array.bytes.size() / sizeof(Element) / columns;
  std::vector<std::byte> bytes(array.bytes.size());
  // A strip of columns at a time, so that the lines read for one row are still in cache for the next.
  constexpr size_t kStrip = 64;
  for (size_t first = 0; first < columns; first += kStrip) {
    for (size_t row = 0; row < rows; ++row) {
      std::byte* to = &bytes[row_major_position(row, array.shape) * sizeof(Element)];
      for (size_t column = first; column < std::min(first + kStrip, columns); ++column) {
        std::memcpy(to + column * sizeof(Element), &array.bytes[(column * rows + row) * sizeof(Element)],
                    sizeof(Element));
      }
    }
  }
  return Tensor::owning(array.dtype, array.shape, std::move(bytes));
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) {
  const MappedFile mapped = map_file(path);
  return within_file(path, [&] {
    const auto [text, data] = split(mapped.bytes);
    std::string header(text);
    std::erase(header, ' ');
    Tensor array{parse_descr(field(header, "'descr':'", "'")), parse_shape(field(header, "'shape':(", ")")), data,
                 mapped.owner};
    const size_t expected = array.expected_bytes(path.stem().native());
    require(data.size() == expected, "the file is {}: its data has {} bytes, but {} of shape {} needs {}",
            data.size() < expected ? "truncated" : "too long", data.size(), array.dtype, array.shape, expected);
    const std::string_view fortran = field(header, "'fortran_order':", ",}");
    require(fortran == "True" || fortran == "False", "fortran_order is {}, expected True or False", quote(fortran));
    if (fortran == "False") return array;
    // Only the size of an element matters here, so integers move as floats.
    return with_element_type(array.float_dtype().value_or(array.dtype == "I32" ? DType::f32 : DType::f64),
                             [&](auto type) { return from_fortran_order(array, type); });
  });
}

std::string npy_header(DType dtype, std::span<const int64_t> shape) {
  require(dtype != DType::bf16, "a .npy file cannot hold bfloat16; write safetensors instead");
  std::string text = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", descr_of(dtype),
                                 fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  constexpr size_t kStart = kLengthOffset + sizeof(uint16_t);
  const size_t length = round_up(kStart + text.size() + 1, 64) - kStart;
  return fmt::format("{}{:c}{:c}{:c}{:c}{:<{}}\n", kMagic, 1, 0, static_cast<char>(length),
                     static_cast<char>(length >> 8), text, length - 1);
}

}  // namespace ttfuse
