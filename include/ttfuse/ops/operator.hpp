// What an operator states, once, for every host. Anything here may throw.
#pragma once

#include "ttfuse/error.hpp"
#include "ttfuse/ops/attributes.hpp"

namespace ttfuse::ops {

/// What stays the same from one run to the next.
struct Target {
  Device device;
  std::vector<Format> inputs;

  bool operator==(const Target&) const = default;
};

/// The device memory that an operator derives from its weights. The host owns it.
struct StateLayout {
  size_t bytes = 0;
  uint64_t id = 0;  ///< Operators with equal ids read each other's state.
};

/// Made from its Attributes, by a constructor that checks them. The const methods are called from many threads.
class Operator {
 public:
  virtual ~Operator() = default;

  /// The type and dimensions of each output, from numbers or from symbols. It checks the inputs' dimensions too.
  [[nodiscard]] virtual Descriptions outputs(const Descriptions& inputs) const = 0;
  /// Does not allocate or synchronise.
  virtual void run(const Task& task) const = 0;

  /// The tactics worth timing for these shapes, none of them 0. The winner is then used at every shape.
  [[nodiscard]] virtual std::vector<int32_t> tactics(const Task& /*task*/) const { return {}; }
  /// Called before any run with new shapes or a new tactic, so it is also the place to plan.
  [[nodiscard]] virtual size_t workspace_bytes(const Task& /*task*/) const { return 0; }
  /// Enough for every tactic, at these shapes and all smaller ones.
  [[nodiscard]] virtual size_t workspace_bound(const Task& task) const { return workspace_bytes(task); }

  /// Called once, before any method but `outputs`. Only an operator with weights needs these three.
  virtual StateLayout bind(const Target& /*target*/) { return {}; }
  /// Fills zeroed host memory, which the host then copies to the device.
  virtual void write_state(std::byte* /*host*/) const {}
  /// Completes that copy where it lies.
  virtual void finish_state(void* /*state*/, Stream /*stream*/) const {}
};

struct Input {
  std::string name;
  bool optional = false;  ///< Only the last inputs may be.
  /// Its last dimension is packed, but its rows may lie View::row_stride elements apart. That spares a host a copy.
  bool strided_rows = false;
  /// Raised for what is added to a released operator. PyTorch takes that last, so older calls keep their meaning.
  int revision = 0;
};

struct Output {
  std::string name;
  std::optional<size_t> aliased_input = {};
  /// For one count. If Task::announcement is set, a GPU also stores the count there, once and as early as it can. The
  /// host then need not wait for the rest of the run.
  bool announced = false;
};

/// A format for each input and then each output. The first combination that fits the inputs gives the outputs theirs.
using Combination = std::vector<Format>;

/// One combination for each of `types` and `layouts`, with `tensors` equal formats.
std::vector<Combination> all_alike(size_t tensors, const std::vector<Type>& types,
                                   const std::vector<Layout>& layouts = {Layout::linear});

struct Definition {
  std::string space, name, version;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Attribute> attributes = {};  ///< Weights aside, the required ones come first.
  std::vector<Combination> combinations;
  std::unique_ptr<Operator> (*create)(const Attributes&);

  [[nodiscard]] std::string full_name() const { return space + "::" + name; }
};

template <class T>
std::unique_ptr<Operator> create(const Attributes& attributes) {
  return std::make_unique<T>(attributes);
}

}  // namespace ttfuse::ops
