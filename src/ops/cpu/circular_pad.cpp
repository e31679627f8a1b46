#include <array>
#include <cstring>
#include <utility>

#include "cpu/team.hpp"
#include "ops/kernels.hpp"

namespace ttfuse::ops::on_cpu {
namespace {

/// Follows the rows of y, and knows where in x each one starts.
class RowCursor {
 public:
  RowCursor(const Padding& padding, int64_t row) : padding_(padding), offset_(padding.origin) {
    for (int k = 1; k < padding.axis_count; ++k) {
      const Padding::Axis& axis = padding.axes[k];
      index_[k] = row % axis.size;
      source_[k] = (index_[k] + axis.shift) % axis.period;
      offset_ += source_[k] * axis.stride;
      row /= axis.size;
    }
  }

  [[nodiscard]] int64_t offset() const { return offset_; }

  void advance() {
    for (int k = 1; k < padding_.axis_count; ++k) {
      const Padding::Axis& axis = padding_.axes[k];
      const bool carries = ++index_[k] == axis.size;
      const int64_t source = carries ? axis.shift : source_[k] + 1 == axis.period ? 0 : source_[k] + 1;
      offset_ += (source - std::exchange(source_[k], source)) * axis.stride;
      if (!carries) return;
      index_[k] = 0;
    }
  }

 private:
  const Padding& padding_;
  std::array<int64_t, kMaxAxes + 1> index_{}, source_{};
  int64_t offset_;
};

template <class Bits>
void pad(const Bits* x, Bits* y, const Padding& padding, cpu::Range range) {
  const Padding::Axis line = padding.axes[0];
  RowCursor row(padding, range.begin / line.size);
  int64_t column = range.begin % line.size;
  int64_t source = (column + line.shift) % line.period;
  for (int64_t done = range.begin; done < range.end; row.advance(), column = 0, source = line.shift) {
    const Bits* from = x + row.offset();
    for (const int64_t row_end = std::min(range.end, done + line.size - column); done < row_end; source = 0) {
      const int64_t run = std::min(row_end - done, line.period - source);
      if (run == 1) {
        y[done] = from[source];
      } else {
        std::memcpy(y + done, from + source, run * sizeof(Bits));
      }
      done += run;
    }
  }
}

}  // namespace

void circular_pad(const Task& task, const Padding& padding) {
  const View& x = task.inputs[0];
  const View& y = task.outputs[0];
  cpu::with_team(task.threads, streaming_us(y), [&](cpu::Team team) {
    const cpu::Range range = team.share(y.elements(), 64);
    if (y.type == Type::f32) return pad(x.as<uint32_t>(), y.as<uint32_t>(), padding, range);
    pad(x.as<uint16_t>(), y.as<uint16_t>(), padding, range);
  });
}

}  // namespace ttfuse::ops::on_cpu
