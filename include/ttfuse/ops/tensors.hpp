// Tensors as operators see them: described before a run, and with memory during one.
#pragma once

#include <functional>
#include <numeric>

#include "ttfuse/ops/dim.hpp"
#include "ttfuse/types.hpp"

namespace ttfuse::ops {

/// `character` is for the fields that hold text. `absent` stands for an optional input that is left out ahead of one
/// that is given.
enum class Type { f32, f16, bf16, f64, i8, i32, i64, character, absent };

size_t size_of(Type type);
/// As PyTorch spells it, such as "float32".
std::string_view to_string(Type type);
/// Absent unless it is a floating type.
std::optional<DType> float_dtype(Type type);

/// Both are packed. channels_last needs three dimensions, and stores the third from last innermost.
enum class Layout { linear, channels_last };

struct Format {
  Type type;
  Layout layout = Layout::linear;

  bool operator==(const Format&) const = default;
};

struct Description {
  Type type;
  Dims dims;
  /// A shape function leaves this out: an output's comes from the operator's combinations.
  Layout layout = Layout::linear;
};

using Descriptions = std::vector<Description>;

struct View {
  Type type;
  Layout layout;
  /// In the linear order, whatever the layout. A counted size stands at its bound, and the kernel packs its results as
  /// if it stood at the count.
  std::vector<int64_t> shape;
  void* data = nullptr;    ///< Aligned only to the type.
  int64_t row_stride = 0;  ///< See Input::strided_rows. 0 means packed.

  [[nodiscard]] int64_t elements() const {
    return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
  }
  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data);
  }
};

inline constexpr int32_t kDefaultTactic = 0;

/// One run. An output that aliases an input has the same `data`.
struct Task {
  Device device;  ///< A GPU is current during the run.
  std::vector<View> inputs, outputs;
  int32_t tactic = kDefaultTactic;
  void* workspace = nullptr;  ///< Aligned to 64 bytes.
  size_t workspace_bytes = 0;
  const void* state = nullptr;  ///< See Operator::bind.
  Stream stream = nullptr;
  int threads = 0;                  ///< CPU threads. 0 takes OpenMP's setting.
  int64_t* announcement = nullptr;  ///< See Output::announced.
};

}  // namespace ttfuse::ops
