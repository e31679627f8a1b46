// The options that several commands share.
#pragma once

#include <CLI/CLI.hpp>

#include "ttfuse/ttfuse.hpp"

namespace ttfuse::cli {

/// An option that takes one of a few names.
template <class Target, class Value>
CLI::Option* add_choice(CLI::App& command, const std::string& name, Target& target,
                        const std::map<std::string, Value>& choices, const std::string& help) {
  const auto choose = [&target, choices](const std::string& text) { target = choices.at(text); };
  const CLI::IsMember is_choice(choices);
  return command.add_option_function<std::string>(name, choose, help)
      ->check(is_choice)
      ->option_text(is_choice.get_description());
}

template <class Path>
CLI::Option* add_file_argument(CLI::App& command, Path& file) {
  return command.add_option("FILE", file, "A safetensors file, or a model's folder or index")->type_name("");
}

/// A list of integers, such as 1,16,256 or 8x8x64.
CLI::Option* add_list(CLI::App& command, const std::string& name, std::vector<int64_t>& list, const std::string& help);

CLI::Option* add_layer_option(CLI::App& command, std::optional<std::string>& layer);
void add_json_flag(CLI::App& command, bool& json);
void add_threads_option(CLI::App& command, int& threads);
void add_tactic_option(CLI::App& command, int64_t& tactic);

/// Where a layer runs, and in how much memory.
class Placement {
 public:
  void add_options(CLI::App& command);

  [[nodiscard]] Device device() const { return device_ ? *device_ : best_device(); }
  [[nodiscard]] Options options(std::optional<DType> dtype) const {
    return {.device = device(), .dtype = dtype, .max_resident_bytes = max_resident_bytes_, .compute = compute_};
  }
  [[nodiscard]] size_t max_workspace_bytes() const { return max_workspace_bytes_; }

 private:
  std::optional<Device> device_;
  std::optional<size_t> max_resident_bytes_;
  std::optional<Format> compute_;
  size_t max_workspace_bytes_ = kAnyWorkspace;
};

}  // namespace ttfuse::cli
