// Rows with labels, for a classifier, and the head that those labels ask for.
#pragma once

#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/columns.hpp"
#include "tensorshard/text/tokenized_text.hpp"
#include "tensorshard/train/options.hpp"

namespace cli {

/// A label as the file has it: a name, a number, or a list of either. Those of tokens are a list, with null for none.
struct Label {
  nlohmann::json value;
  bool of_tokens = false;
  std::string place;
};

using Tokenize =
    std::function<tensorshard::TokenizedText(std::string_view text, std::optional<std::string_view> pair, bool places)>;

struct LabelledRow {
  tensorshard::TokenizedText tokens;
  Label label;
};

LabelledRow labelled_row(const nlohmann::json& row, const std::string& place, const RowRules& rules,
                         const Tokenize& tokenize);

class Classes {
 public:
  /// `present` describes the model's own head, if it has one. It stays if all `labels` fit it.
  Classes(std::span<const Label> labels, tensorshard::NewHead present);

  /// A row has one or the other.
  [[nodiscard]] std::vector<tensorshard::TokenId> classes_of(const Label& label) const;
  [[nodiscard]] std::vector<float> scores_of(const Label& label) const;

  tensorshard::NewHead head;
  bool is_new = false;

 private:
  [[nodiscard]] bool takes_scores() const;
  [[nodiscard]] std::optional<std::size_t> index_of(const nlohmann::json& value) const;
  [[nodiscard]] bool is_row_of_scores(const nlohmann::json& value) const;
  [[nodiscard]] bool fits(const Label& label) const;
  void index_names();

  bool by_names_ = false;  // Some label is no number, so numbers are names too.
  bool as_rows_ = false;   // Each label is a list with a number for every class.
  std::map<std::string, std::size_t> indices_;
};

}  // namespace cli
