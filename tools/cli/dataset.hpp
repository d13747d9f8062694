// From a file of text or rows to sequences of token ids.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/columns.hpp"
#include "cli/input.hpp"

namespace cli {

struct DatasetRules {
  /// Called only if the file has text.
  std::function<std::vector<tensorshard::TokenId>(std::string_view text, bool add_special_tokens)> encode;
  /// Why the model cannot take a sequence, or nothing.
  std::function<std::string(std::span<const tensorshard::TokenId>)> problem_with;
  std::size_t context = 0;                    ///< Text is cut into windows of this many tokens.
  std::optional<tensorshard::TokenId> end{};  ///< Ends the text of each row.
  std::string format{};                       ///< "text", "json" or "csv"; empty to go by the file's name and start.
  RowRules rows{};
};

struct Dataset {
  std::vector<std::vector<tensorshard::TokenId>> sequences;
  std::vector<std::vector<tensorshard::TokenId>> sources;  ///< For an encoder: none, or one for each sequence.
};

/// "text", "json" or "csv", by the file's name and start.
std::string format_of(TextInput& input, const std::string& column);

/// Holds the ids, but only a piece or a row of the text.
Dataset read_dataset(TextInput& input, DatasetRules rules);

}  // namespace cli
