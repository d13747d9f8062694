// From a file of text or rows to sequences of token ids.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/classes.hpp"
#include "cli/input.hpp"
#include "cli/instructions.hpp"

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
  /// Gives the ids with their labels, or with their source. It may leave them too long, but says how many it cut.
  std::function<RowContent(const Instruction&, std::size_t& truncated_tokens)> encode_instruction{};
  bool chats = false;   ///< The model has a chat template.
  Tokenize tokenize{};  ///< If set, the rows are for a classifier.
};

/// Rows of one kind, and where the first is.
struct RowCount {
  std::size_t count = 0;
  std::string first;

  void add(const std::string& place) {
    if (count++ == 0) first = place;
  }
};

struct Dataset {
  std::vector<std::vector<tensorshard::TokenId>> sequences;
  std::vector<std::vector<tensorshard::TokenId>> sources;  ///< For an encoder: none, or one for each sequence.
  std::vector<std::vector<tensorshard::TokenId>> labels;   ///< These three likewise, as in `TrainOptions`.
  std::vector<std::vector<tensorshard::TokenId>> type_ids;
  std::vector<std::vector<float>> scores;

  std::vector<Label> given_labels;  ///< A classifier's, until its classes are known.
  std::size_t rows = 0;
  RowCount truncated;
  RowCount skipped;  ///< They had nothing to predict, perhaps once they were truncated.

  [[nodiscard]] tensorshard::TrainData view() const { return {sequences, sources, labels, type_ids, scores}; }

  /// Calls `visit(column of this, the same of other)` for those of `view`.
  template <class Visit>
  void for_columns(Dataset& other, const Visit& visit) {
    for (const auto column : {&Dataset::sequences, &Dataset::sources, &Dataset::labels, &Dataset::type_ids})
      visit(this->*column, other.*column);
    visit(scores, other.scores);
  }
};

/// "text", "json" or "csv", by the file's name and start.
std::string format_of(TextInput& input, const std::string& column);

/// Holds the ids, but only a piece or a row of the text.
Dataset read_dataset(TextInput& input, DatasetRules rules);

}  // namespace cli
