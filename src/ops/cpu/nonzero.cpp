#include <array>
#include <bit>

#include "cpu/team.hpp"
#include "ops/cpu/vectors.hpp"
#include "ops/kernels.hpp"

namespace ttfuse::ops::on_cpu {
namespace {

constexpr int64_t kWordBits = 64;

/// Writes a row of indices for each bit that is set in `range` of the words.
template <size_t kAxes>
void write_rows(const uint64_t* words, cpu::Range range, const int64_t* shape, int32_t* rows) {
  std::array<uint32_t, kAxes> sizes;
  std::copy_n(shape, kAxes, sizes.begin());
  // Only the first element of each line of x needs divisions.
  std::array<uint32_t, kAxes> index{};
  uint32_t line_begin = 0;
  uint32_t line_end = 0;
  for (int64_t word = range.begin; word < range.end; ++word) {
    for (uint64_t bits = words[word]; bits != 0; bits &= bits - 1, rows += kAxes) {
      const auto element = static_cast<uint32_t>(word * kWordBits + std::countr_zero(bits));
      if (kAxes > 1 && element >= line_end) {
        uint32_t line = element / sizes.back();
        line_begin = line * sizes.back();
        line_end = line_begin + sizes.back();
        for (size_t axis = kAxes - 1; axis > 1; --axis) {
          index[axis - 1] = line % sizes[axis - 1];
          line /= sizes[axis - 1];
        }
        index[0] = line;
      }
      for (size_t axis = 0; axis + 1 < kAxes; ++axis) rows[axis] = static_cast<int32_t>(index[axis]);
      rows[kAxes - 1] = static_cast<int32_t>(element - line_begin);
    }
  }
}

constexpr auto kRowWriters = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array{write_rows<kIndex + 1>...};
}(std::make_index_sequence<kMaxAxes>{});

}  // namespace

void nonzero(const Task& task) {
  const View& x = task.inputs[0];
  const Marks marks(task.workspace);
  auto* words = reinterpret_cast<uint64_t*>(marks.bits);
  const int64_t elements = x.elements();
  constexpr double kPasses = 8;  // Writing rows takes far longer than reading x.
  cpu::with_team(std::min(task.threads, Marks::kMaxChunks), kPasses * streaming_us(x), [&](cpu::Team team) {
    const cpu::Range chunk = team.share(elements, kWordBits);
    const cpu::Range own_words{ttfuse::ceil_div(chunk.begin, kWordBits), ttfuse::ceil_div(chunk.end, kWordBits)};
    marks.counts[team.member] = static_cast<int32_t>(
        mark_nonzero(x.type, x.as<std::byte>() + chunk.begin * size_of(x.type), chunk.size(), words + own_words.begin));
    team.barrier();
    const int64_t first_row = std::reduce(marks.counts, marks.counts + team.member, int64_t{0});
    if (team.member == team.size - 1) *task.outputs[1].as<int64_t>() = first_row + marks.counts[team.member];
    if (x.shape.empty()) return;
    int32_t* rows = task.outputs[0].as<int32_t>() + first_row * x.shape.size();
    kRowWriters[x.shape.size() - 1](words, own_words, x.shape.data(), rows);
  });
}

}  // namespace ttfuse::ops::on_cpu
