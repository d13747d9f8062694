// What the columns of a row mean. Each one that changes the loss in other trainers is honoured, or refused by name.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "tensorshard/core/range.hpp"

namespace cli {

/// What the meaning of the columns depends on.
struct RowRules {
  std::string column{};  ///< Of text, if the user named one. Other forms of the same example are then left aside.
  std::optional<tensorshard::TokenId> decoder_start{};  ///< Only for a model with an encoder.
  bool embeds_token_types = false;                      ///< As GPT-2 does in transformers, zeros included.
  std::string target_column{};                          ///< Of what is predicted from `column`: a text, or a label.
  std::string pair_column{};                            ///< Of a classifier's second text.
};

/// Either text, or ids without their padding.
struct RowContent {
  std::string text{};
  std::vector<tensorshard::TokenId> ids{};
  std::vector<tensorshard::TokenId> source{};  ///< What an encoder reads while its decoder predicts `ids`.
  std::vector<tensorshard::TokenId> labels{};  ///< One for each id, or none if all are predicted.
  std::vector<std::size_t> starts{};           ///< In a packed row, those of the sequences after the first.
};

/// For a row of any form: refuses weights, media, preferences and the like.
void check_other_columns(const nlohmann::json& row, const std::string& place);

RowContent content_of(const nlohmann::json& row, const std::string& place, const RowRules& rules);

/// Fails if a row of texts has labels, masks or positions for tokens.
void refuse_token_columns(const nlohmann::json& row, const std::string& place);

}  // namespace cli
