// The rows of a user's file: JSON Lines, a JSON array, CSV or TSV.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "cli/input.hpp"

namespace cli {

/// `row` is an object. `place` is the file and the line on which the row starts.
using RowVisitor = std::function<void(const nlohmann::json& row, const std::string& place)>;

/// Objects one after another or in an array, on any number of lines. Only one is in memory at a time.
void read_json_rows(TextInput& input, const RowVisitor& visit);

/// The same as text, for a reader that needs the order of the keys.
void read_json_texts(TextInput& input,
                     const std::function<void(const std::string& row, const std::string& place)>& visit);

/// The first row names the columns, and one must be `column`, or without that "text" or "input_ids". The separator is
/// the one that makes it so. The rows' keys are `column_key`s, and their values are strings; empty cells are null.
/// Rows of empty cells, and those that repeat the header, are skipped unless `every_row` needs a result.
void read_table_rows(TextInput& input, const std::string& column, const RowVisitor& visit, bool every_row = false);

/// Whether `read_table_rows` would find its column in the first line of `text`.
bool starts_with_header(std::string_view text, const std::string& column);

/// In lower case, and without spaces around it.
std::string column_key(std::string_view name);

/// The start of a user's text, in quotes and with escapes, for a message.
std::string excerpt(std::string_view text);

}  // namespace cli
