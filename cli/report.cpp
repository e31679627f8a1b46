#include "report.hpp"

#include <fmt/format.h>

#include "io/messages.hpp"
#include "ttfuse/device.hpp"

namespace ttfuse::cli {

void print_json(const Json& json) { fmt::println("{}", json.dump(2, ' ', true, Json::error_handler_t::replace)); }

void print_table(const std::vector<Row>& rows, size_t text_columns) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line +=
          i < text_columns ? fmt::format("{:<{}}  ", row[i], widths[i]) : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    fmt::println("{}", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string printable(const std::string& text) {
  const std::string quoted = quote(text);
  return !text.empty() && quoted == '"' + text + '"' ? text : quoted;
}

std::string format_bytes(size_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return fmt::format("{:.{}g} {}", amount, amount < 999 ? 3 : 4, kUnits[unit]);
}

std::string_view factor_source(const Plan& plan) {
  if (plan.pack_offset) return "packed";
  return plan.pack ? "merged" : "cores";
}

Row row_of(const std::string& name, const LayerSpec& spec) {
  return {printable(name), fmt::format("{} -> {}", spec.shape.in_features(), spec.shape.out_features()),
          to_string(spec.shape), std::string(to_string(spec.core_dtype)), spec.has_bias ? "yes" : "no"};
}

Json json_of(const LayerSpec& spec) {
  const Shape& shape = spec.shape;
  return {{"in_features", shape.in_features()},
          {"out_features", shape.out_features()},
          {"in_modes", shape.in_modes()},
          {"out_modes", shape.out_modes()},
          {"bonds", shape.bonds()},
          {"full_rank", shape.full_rank()},
          {"ranks", spec.ranks},
          {"bias", spec.has_bias},
          {"core_dtype", to_string(spec.core_dtype)},
          {"parameters", shape.parameters()}};
}

std::string tactic_label(const Plan& plan) {
  return fmt::format("{}{}", to_string(plan.tactic),
                     plan.compute ? fmt::format(" {}", to_string(plan.compute->first)) : "");
}

Json json_of(const Plan& plan) {
  return {{"tokens", plan.tokens},
          {"rank", plan.rank},
          {"tactic", to_string(plan.tactic)},
          {"cut", plan.factors.cut},
          {"first", to_string(plan.factors.first)},
          {"terms", plan.factors.terms},
          {"factors", factor_source(plan)},
          {"tiling", to_string(plan.tiling)},
          {"compute", to_string(plan.compute)},
          {"flops", plan.flops},
          {"predicted_us", plan.predicted_us},
          {"workspace_bytes", plan.workspace_bytes},
          {"resident_bytes", plan.resident_bytes},
          {"smem_bytes", plan.smem_bytes}};
}

Json json_of(const Engine& engine) {
  return {{"layer", json_of(engine.spec())},
          {"dtype", to_string(engine.dtype())},
          {"device", to_string(engine.device())},
          {"device_name", device_name(engine.device())}};
}

void print_heading(const Engine& engine) {
  const Shape& shape = engine.spec().shape;
  fmt::println("layer   {} -> {} as {}, in {}", shape.in_features(), shape.out_features(), to_string(shape),
               to_string(engine.dtype()));
  fmt::println("device  {}: {}", to_string(engine.device()), device_name(engine.device()));
}

}  // namespace ttfuse::cli
