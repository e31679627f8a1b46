#include "options.hpp"

#include "io/messages.hpp"
#include "io/numbers.hpp"

namespace ttfuse::cli {
namespace {

[[noreturn]] void refuse(const std::string& option, std::string_view text, std::string_view expected) {
  throw CLI::ValidationError(option, fmt::format("got {}, expected {}", quote(text), expected));
}

std::vector<int64_t> parse_list(const std::string& option, std::string_view text) {
  if (const auto list = parse_integers(text)) return *list;
  refuse(option, text, "integers such as 4,8,16");
}

std::optional<Device> parse_device(std::string_view text) {
  constexpr std::string_view kNumbered = "cuda:";
  if (text == "auto") return {};
  if (text == "cpu") return Device::cpu();
  if (text == "cuda") return Device::cuda();
  const auto index = text.starts_with(kNumbered) ? parse_number<uint16_t>(text.substr(kNumbered.size())) : std::nullopt;
  if (!index) refuse("--device", text, "auto, cpu, cuda or cuda:N");
  return Device::cuda(*index);
}

}  // namespace

CLI::Option* add_list(CLI::App& command, const std::string& name, std::vector<int64_t>& list, const std::string& help) {
  const auto append = [name, &list](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) std::ranges::copy(parse_list(name, text), std::back_inserter(list));
  };
  return command.add_option_function<std::vector<std::string>>(name, append, help)
      ->allow_extra_args(false)
      ->option_text("N,N,...");
}

CLI::Option* add_layer_option(CLI::App& command, std::optional<std::string>& layer) {
  // Bound directly, an empty name would read as no name.
  const auto set = [&layer](const std::string& name) { layer = name; };
  return command.add_option_function<std::string>("--layer", set, "The layer, if the file has several")
      ->type_name("NAME");
}

void add_json_flag(CLI::App& command, bool& json) { command.add_flag("--json", json, "Print JSON"); }

void add_threads_option(CLI::App& command, int& threads) {
  constexpr int kMaxThreads = 1024;
  command.add_option("--threads", threads, "CPU threads (default: OpenMP's setting)")
      ->check(CLI::Range(1, kMaxThreads))
      ->option_text("N");
}

void add_tactic_option(CLI::App& command, int64_t& tactic) {
  command.add_option("--tactic", tactic, "A number from `plan --tactics` (default: the fastest)")
      ->check(CLI::NonNegativeNumber)
      ->option_text("N");
}

void Placement::add_options(CLI::App& command) {
  const auto set_device = [this](const std::string& text) { device_ = parse_device(text); };
  command.add_option_function<std::string>("--device", set_device, "auto (the default), cpu, cuda or cuda:N")
      ->type_name("DEVICE");
  const std::map<std::string, Format> formats{
      {"fp8-e4m3", Format::fp8_e4m3}, {"int8", Format::int8}, {"nvfp4", Format::nvfp4}};
  add_choice(command, "--compute", compute_, formats, "Multiply in that format where that is faster (default: never)");
  command.add_option("--max-workspace", max_workspace_bytes_, "A limit such as 0 or 64MiB (default: none)")
      ->transform(CLI::AsSizeValue(true))
      ->option_text("SIZE");
  command.add_option("--max-resident", max_resident_bytes_, "A limit on the prepared layer's bytes")
      ->transform(CLI::AsSizeValue(true))
      ->option_text("SIZE");
}

}  // namespace ttfuse::cli
