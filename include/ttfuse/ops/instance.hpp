#pragma once

#include "ttfuse/ops/fields.hpp"

namespace ttfuse::ops {

/// An operator as a node of a compiled graph: made once, asked about shapes, saved, and then run many times.
/// A copy is a clone. Clones share the attributes and the state on the device, and each may run on a thread of its own.
class Instance {
 public:
  /// The definition outlives the instance and its clones.
  Instance(const Definition& definition, Attributes attributes);

  [[nodiscard]] const Definition& definition() const;
  /// For SavedFields::read. They live as long as any clone.
  [[nodiscard]] std::span<const Field> saved_fields() const;
  /// Equal for instances that take the same time on the same inputs.
  [[nodiscard]] const std::string& timing_id() const;

  [[nodiscard]] Descriptions outputs(const Descriptions& inputs) const;
  /// Whether the last of `formats`, which are the inputs' and then the outputs', may follow the others.
  [[nodiscard]] bool admits(std::span<const Format> formats, size_t input_count) const;
  [[nodiscard]] std::vector<int32_t> tactics(Device device, const Descriptions& inputs) const;
  [[nodiscard]] size_t workspace_bound(Device device, const Descriptions& largest_inputs) const;

  /// The first call for a device and formats, among all clones, puts the state there and waits for it.
  void set_inputs(Device device, const Descriptions& inputs);
  void set_tactic(int32_t tactic);
  /// The shapes that were set. It has no inputs until then.
  [[nodiscard]] const Task& task() const { return task_; }
  /// Does not allocate or synchronise. An aliasing output that the host has put elsewhere gets a copy of its input.
  void run(const void* const* inputs, void* const* outputs, void* workspace, Stream stream);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
  const Operator* ready_ = nullptr;
  Task task_;
};

}  // namespace ttfuse::ops
