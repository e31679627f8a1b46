// What the commands print.
#pragma once

#include <nlohmann/json.hpp>

#include "ttfuse/engine.hpp"

namespace ttfuse::cli {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

/// Valid and in ASCII, whatever its strings hold.
void print_json(const Json& json);

/// The first row has the titles. The first `text_columns` are aligned to the left, the others to the right.
void print_table(const std::vector<Row>& rows, size_t text_columns);

/// Quotes are needed only where text is empty or has something to escape.
std::string printable(const std::string& text);

/// Such as "256 KiB".
std::string format_bytes(size_t bytes);

/// "packed" beforehand, "merged" on every call, or read from the "cores".
std::string_view factor_source(const Plan& plan);

/// The columns that open a table of layers: layer, features, modes, dtype and bias.
Row row_of(const std::string& name, const LayerSpec& spec);

Json json_of(const LayerSpec& spec);
/// Such as "kron" or "kron int8".
std::string tactic_label(const Plan& plan);
Json json_of(const Plan& plan);

/// The layer, its type and its device, which open the reports of `plan` and `bench`.
Json json_of(const Engine& engine);
void print_heading(const Engine& engine);

}  // namespace ttfuse::cli
