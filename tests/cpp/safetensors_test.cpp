#include "ttfuse/safetensors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>

#include "expect_error.hpp"
#include "io/mapped_file.hpp"
#include "scratch_folder.hpp"

namespace ttfuse {
namespace {

namespace fs = std::filesystem;

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape, int begin, int end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name, dtype, shape, begin, end);
}

Tensor borrowing(std::string dtype, std::vector<int64_t> shape, std::string_view bytes) {
  return {std::move(dtype), std::move(shape), std::as_bytes(std::span(bytes))};
}

class Safetensors : public ScratchFolder {
 protected:
  void write_raw(uint64_t length, std::string_view rest) {
    std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(&length), sizeof length) << rest;
  }
  TensorFile read(const std::string& entries, const std::string& data = "") {
    write_raw(entries.size() + 2, "{" + entries + "}" + data);
    return read_safetensors(path);
  }
  void expect_refused(const std::string& entries, const std::string& data, const std::string& message) {
    expect_error([&] { read(entries, data); }, message);
  }
};

TEST_F(Safetensors, AnyTypeSurvivesARoundTripAligned) {
  const Tensors tensors{{"a", borrowing("BOOL", {3}, "abc")},    {"b", borrowing("F64", {}, "12345678")},
                        {"c", borrowing("F4", {2, 2}, "xy")},    {"d", borrowing("F6_E2M3", {4}, "pqr")},
                        {"é", borrowing("I32", {1, 1}, "wxyz")}, {"", borrowing("BF16", {5, 0}, "")}};
  write_safetensors(path, tensors, {{"note", "a\n\"b\""}});
  const TensorFile file = read_safetensors(path);
  EXPECT_EQ(file.metadata, (Metadata{{"note", "a\n\"b\""}}));
  EXPECT_EQ(file.tensors.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(file.at(name).dtype, tensor.dtype);
    EXPECT_EQ(file.at(name).shape, tensor.shape);
    EXPECT_EQ(as_text(file.at(name).bytes), as_text(tensor.bytes));
  }
  EXPECT_EQ(reinterpret_cast<uintptr_t>(file.at("b").bytes.data()) % 8, 0);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(file.at("é").bytes.data()) % 4, 0);
}

TEST_F(Safetensors, ReadsWhatOtherWritersMayProduce) {
  const Tensor unaligned = read(entry("b", "F32", "1", 1, 5) + "," + entry("a", "U8", "1", 0, 1), "a1234").at("b");
  EXPECT_EQ(as_text(unaligned.bytes), "1234");
  EXPECT_TRUE(read("").tensors.empty());
  EXPECT_TRUE(read(R"("__metadata__":null)").metadata.empty());
  EXPECT_EQ(read(R"("a":{"extra":[1],"dtype":"U8","shape":[],"data_offsets":[0,1]})", "z").tensors.size(), 1);
}

TEST_F(Safetensors, IndentationMeansNothingAndStaysOutOfMessages) {
  const std::string blanks = "\r\n\t \n  ";
  EXPECT_EQ(read(blanks + R"("__metadata__":)" + blanks + R"({"a":"\n  b"})" + blanks).metadata.at("a"), "\n  b");
  expect_refused(entry("a\n  b", "U8", "0", 0, 0), "", "not valid JSON");
  expect_refused(entry("a", "U8", "1" + blanks + "0", 0, 10), "0123456789", "not valid JSON");
  expect_refused(std::string(100'000, '\n') + "?", "", "'{ ?'");
  const std::string brackets(100, '[');
  EXPECT_EQ(read(R"("__metadata__":{"a\\":"\"  )" + brackets + "\"}").metadata.at("a\\"), "\"  " + brackets);
}

TEST_F(Safetensors, RangesCoverTheDataExactly) {
  const std::string first = entry("a", "U8", "2", 0, 2) + ",";
  expect_refused(first + entry("b", "U8", "1", 3, 4), "1234", R"("b" starts at byte 3 of the data, expected 2)");
  expect_refused(first + entry("b", "U8", "2", 1, 3), "123", R"("b" starts at byte 1 of the data, expected 2)");
  expect_refused(entry("a", "U8", "2", 0, 2), "123", "the data has 3 bytes, expected the 2");
  expect_refused(entry("a", "U8", "2", 0, 2), "1", R"(truncated: its data has 1 bytes, but tensor "a" ends at byte 2)");
  expect_refused(entry("a", "F32", "2", 0, 4), "1234", "data_offsets [0, 4], but F32 of shape [2] needs 8 bytes");
  expect_refused(entry("a", "U8", "2", 2, 0), "12", "data_offsets [2, 0]");
}

TEST_F(Safetensors, RefusesBrokenEntries) {
  expect_refused(entry("a", "F128", "0", 0, 0), "", R"(dtype "F128", expected one of)");
  expect_refused(entry("a", "F4", "3", 0, 2), "12", "12 bits, expected whole bytes");
  for (const char* shape : {"-1", "1.0", "\"1\"", "9223372036854775808"}) {
    expect_refused(entry("a", "U8", shape, 0, 1), "1", "expected a list of sizes");
  }
  expect_refused(R"("a":{"dtype":"U8","shape":[0]})", "", "data_offsets missing");
  expect_refused(R"("a":{"shape":[0]})", "", "no dtype");
  expect_refused(R"("a":3)", "", "of type number, expected an object");
  expect_refused(R"("a":[])", "", "is a list, expected an object");
  expect_refused(R"("__metadata__":{"n":1})", "", R"(metadata "n" is of type number, expected a string)");
  expect_refused(R"("a":)", "", "not valid JSON");
  expect_refused(entry("\xff", "U8", "0", 0, 0), "", "not valid JSON");
  expect_refused(std::string("}\0{", 3), "", "zero byte");
}

TEST_F(Safetensors, RefusesRepeatedKeys) {
  expect_refused(entry("a", "U8", "0", 0, 0) + "," + entry("a", "U8", "0", 0, 0), "", R"(the key "a" twice)");
  expect_refused(R"("__metadata__":{"k":"1","k":"2"})", "", R"(the key "k" twice)");
  expect_refused(R"("__metadata__":{},"__metadata__":{})", "", "twice");
}

TEST_F(Safetensors, RefusesSizesPastTheLimits) {
  expect_refused(entry("a", "U8", "4294967296,4294967296", 0, 0), "", "but the limit is 72057594037927936 elements");
  for (const size_t count : {kMaxDimensions + 1, size_t{100'000}}) {
    const std::string ones = fmt::to_string(fmt::join(std::vector(count, 1), ","));
    expect_refused(entry("a", "U8", ones, 0, 1), "1", "the limit is 64");
  }
  for (const size_t depth : {4, 100'000}) {
    expect_refused(R"("a":{"b":)" + std::string(depth, '['), "", "nested too deeply");
  }
  std::string fields;
  for (int k = 0; k < 100; ++k) fields += fmt::format(R"("{}":{{}},)", k);
  expect_refused(R"("a":{)" + fields, "", R"("a" is past the limit of 64 keys)");
  expect_refused(R"("__metadata__":{)" + fields, "", "the metadata has an object");
  write_raw(kMaxHeaderBytes + 1, "{}");
  expect_error([&] { read_safetensors(path); }, "100000001 bytes, but the limit is 100000000");
}

TEST_F(Safetensors, RefusesEveryTruncation) {
  write_safetensors(path, {{"a", borrowing("F32", {2}, "12345678")}});
  for (auto size = fs::file_size(path); size-- > 0;) {
    fs::resize_file(path, size);
    expect_error([&] { read_safetensors(path); }, "file.safetensors\": the file is truncated");
  }
}

TEST_F(Safetensors, NamesWhatIsMissing) {
  expect_error([&] { read_safetensors(path); }, "file.safetensors\": No such file");
  expect_error([&] { read_safetensors(folder); }, "not a regular file");
  expect_error([&] { return read(entry("\\u001b[2J", "U8", "0", 0, 0)).at("x"); },
               R"(no tensor "x"; its tensors are: "\x1b[2J")");
}

TEST_F(Safetensors, AFailedWriteLeavesTheOlderFileAlone) {
  const Tensor good = borrowing("U8", {3}, "old");
  write_safetensors(path, {{"a", good}});
  const auto expect_unwritten = [&](const Tensors& tensors, const std::string& message) {
    expect_error([&] { write_safetensors(path, tensors); }, message);
    EXPECT_EQ(as_text(read_safetensors(path).at("a").bytes), "old");
    EXPECT_EQ(file_count(), 1);
  };
  expect_unwritten({{"a", good}, {"b", borrowing("U8", {5}, "abc")}},
                   R"("b" has 3 bytes, but U8 of shape [5] needs 5)");
  expect_unwritten({{"\xff", good}}, "UTF-8");
  expect_unwritten({{"__metadata__", good}}, "reserved");
}

TEST_F(Safetensors, NeverOverwritesAnInput) {
  write_safetensors(path, {});
  fs::create_symlink(path, folder / "soft");
  fs::create_hard_link(path, folder / "hard");
  for (const char* name : {"./file.safetensors", "soft", "hard"}) {
    expect_error([&] { write_safetensors(folder / name, {}, {}, std::array{path}); }, "it is the input");
  }
}

TEST_F(Safetensors, ReplacingKeepsLinksAndPermissions) {
  write_safetensors(path, {});
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(path, folder / "link");
  write_safetensors(folder / "link", {}, {{"new", "yes"}});
  EXPECT_EQ(read_safetensors(path).metadata.size(), 1);
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  expect_error([&] { write_safetensors(folder, {}); }, "not a regular file");
}

}  // namespace
}  // namespace ttfuse
