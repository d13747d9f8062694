#include "cli/columns.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>

#include "cli/rows.hpp"
#include "tensorshard/checkpoint/json.hpp"

namespace cli {

namespace ts = tensorshard;

namespace {

using Json = nlohmann::json;
using Ids = std::vector<ts::TokenId>;

using ts::ignored_label;

/// Inputs and objectives that the trainer does not have: media, preferences, rewards and a teacher's outputs.
constexpr std::array foreign_columns{
    "inputs_embeds",   "decoder_inputs_embeds", "pixel_values",       "input_features",
    "images",          "chosen_input_ids",      "rejected_input_ids", "advantages",
    "target_logprobs", "target_token_ids",      "target_mask",        "teacher_logits"};
/// Other forms of an example, from which trainers build its text and mask.
constexpr std::array form_columns{"messages", "conversations", "conversation", "prompt",      "completion", "chosen",
                                  "rejected", "instruction",   "segments",     "text_target", "text_pair"};
constexpr std::array weight_columns{"weight",        "weights",        "loss_weight",   "loss_weights",
                                    "sample_weight", "sample_weights", "token_weights", "loss_scale"};
/// TRL's: a zero means that the token in its place is not predicted.
constexpr std::array target_masks{"completion_mask", "assistant_masks"};
/// Some trainers align these with the inputs and some with the targets, so only ones have a sure meaning.
constexpr std::array other_masks{"loss_mask",   "loss_masks",  "label_mask",    "labels_mask",
                                 "label_masks", "action_mask", "response_mask", "assistant_tokens_mask"};
constexpr std::array boundary_columns{"cu_seqlens", "cu_seq_lens_q", "cu_seq_lens_k"};
/// With the masks and the boundaries, all that describes "input_ids" token by token.
constexpr std::array token_columns{"labels",      "shift_labels",   "attention_mask",    "position_ids",
                                   "seq_lengths", "token_type_ids", "decoder_input_ids", "decoder_attention_mask"};

class RowReader {
 public:
  RowReader(const Json& row, const std::string& place, const RowRules& rules)
      : row_(row), place_(place), rules_(rules) {}

  void check_weights() const {
    for (const char* key : weight_columns) {
      if (has(key) && !is_all_ones(key)) refuse(key, "that is not 1, but all tokens weigh the same here");
    }
  }

  void check_foreign() const {
    for (const char* key : foreign_columns) {
      if (has(key)) refuse(key, "but training only predicts from tokens: remove the column");
    }
  }

  void refuse_token_columns(std::string_view reason) const {
    using Keys = std::span<const char* const>;
    for (const Keys keys : {Keys(token_columns), Keys(boundary_columns), Keys(target_masks), Keys(other_masks)}) {
      for (const char* key : keys) {
        if (has(key) && (std::string_view(key).find("mask") == std::string_view::npos || !is_all_ones(key)))
          refuse(key, reason);
      }
    }
  }

  [[nodiscard]] RowContent read() const {
    check_weights();
    if (!rules_.column.empty() && rules_.column != "input_ids") return {.text = text(rules_.column)};
    check_foreign();
    for (const char* key : {"label_ids", "label"}) {  // transformers' collator renames these. A lone one is a class.
      if (has(key) && value_of(key).is_array()) refuse(key, R"(but only "labels" is read: rename the column)");
    }
    if (rules_.column == "input_ids" && !has("input_ids")) {
      ts::detail::fail<ts::FileError>(place_, R"( has no "input_ids", which --column names)");
    }
    if (has("input_ids")) return rules_.decoder_start && has("labels") ? source_and_target() : sequence();
    RowContent content{.text = text("text")};
    check_beside_text();
    return content;
  }

 private:
  [[nodiscard]] bool has(std::string_view key) const {
    const Json* value = ts::detail::find_member(row_, key);
    return value != nullptr && !value->is_null() &&
           (key == "input_ids" ||
            !(value->is_string() ? value->get_ref<const std::string&>().empty() : value->empty()));
  }

  /// A table's cell holds its number or list as text.
  [[nodiscard]] Json value_of(const char* key) const {
    const Json& value = row_.at(key);
    if (!value.is_string()) return value;
    return Json::parse(ts::detail::standard_json(value.get_ref<const std::string&>(), place_), nullptr, false);
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view reason) const {
    ts::detail::fail<ts::Unsupported>(place_, " has \"", key, reason.starts_with("but") ? "\", " : "\" ", reason);
  }

  [[nodiscard]] bool is_all_ones(const char* key) const {
    const Json values = value_of(key);  // A lone value iterates as a list of one.
    return !values.is_discarded() &&
           std::all_of(values.begin(), values.end(), [](const Json& value) { return value == 1 || value == true; });
  }

  [[nodiscard]] std::string text(const std::string& column) const {
    const Json* value = ts::detail::find_member(row_, column);
    const bool named = column == rules_.column;
    if (value == nullptr && (named || !row_.contains("input_ids"))) {
      std::string keys;
      for (const auto& member : row_.items()) keys += (keys.empty() ? "" : ", ") + member.key();
      ts::detail::fail<ts::FileError>(place_, " has no ", excerpt(column), named ? "" : R"( or "input_ids")",
                                      " among its columns ", excerpt(keys), ": name the column of text with --column");
    }
    if (value == nullptr || value->is_null()) return {};
    if (!value->is_string()) {
      ts::detail::fail<ts::FileError>(place_, ": ", excerpt(column), " should be a string, not a JSON ",
                                      value->type_name());
    }
    return value->get<std::string>();
  }

  void check_beside_text() const {
    constexpr const char* reason =
        R"(beside "text", and it would be left out: give --column text to predict all of "text" alone)";
    for (const char* key : form_columns) {
      if (has(key)) refuse(key, reason);
    }
    refuse_token_columns(reason);
  }

  /// With `length`, the list must have that many items.
  [[nodiscard]] Ids integers(const char* key, std::size_t length = 0) const {
    const Json list = value_of(key);
    const bool is_mask = std::string_view(key).find("mask") != std::string_view::npos;
    if (!list.is_array() || list.empty()) {
      ts::detail::fail<ts::FileError>(place_, ": \"", key, "\" should be a list of integers, such as [1, 2]");
    }
    if (length > 0 && list.size() != length) {
      ts::detail::fail<ts::FileError>(place_, ": \"", key, "\" has ", list.size(), " items for ", length, " tokens");
    }
    Ids result;
    result.reserve(list.size());
    for (const Json& item : list) {
      const double number = item.is_number() ? item.get<double>() : is_mask && item.is_boolean() ? (item ? 1 : 0) : 0.5;
      if (number != std::floor(number) || std::abs(number) > std::numeric_limits<ts::TokenId>::max()) {
        ts::detail::fail<ts::FileError>(place_, ": item ", result.size() + 1, " of \"", key,
                                        "\" is not a 32-bit integer");
      }
      result.push_back(static_cast<ts::TokenId>(number));
    }
    return result;
  }

  /// The column, if the row has it, must have `length` items, of which the first are `expected`.
  void require(const char* key, std::size_t length, std::span<const ts::TokenId> expected, const char* reason) const {
    if (!has(key)) return;
    if (!std::ranges::equal(std::span<const ts::TokenId>(integers(key, length)).first(expected.size()), expected)) {
      refuse(key, reason);
    }
  }

  static std::size_t length_without(const Ids& values, ts::TokenId padding) {
    std::size_t length = values.size();
    while (length > 0 && values[length - 1] == padding) --length;
    return length;
  }

  /// The tokens before the padding.
  [[nodiscard]] std::size_t attended(std::size_t length) const {
    if (!has("attention_mask")) return length;
    const std::size_t kept = length_without(integers("attention_mask", length), 0);
    require("attention_mask", length, Ids(kept, 1),
            "that is not ones and then zeros: pad on the right, and give each sequence a row of its own");
    return kept;
  }

  /// Where the sequences after the first start, among the first `kept` of `length` tokens. All columns must agree.
  [[nodiscard]] std::vector<std::size_t> packed_starts(std::size_t length, std::size_t kept) const {
    std::optional<std::vector<std::size_t>> agreed;
    const auto state = [&](const char* key, const std::vector<std::int64_t>& places) {
      std::vector<std::size_t> starts;
      for (const std::int64_t at : places) {
        if (at > 0 && std::cmp_less(at, kept)) starts.push_back(static_cast<std::size_t>(at));
      }
      if (!std::ranges::is_sorted(starts) || starts != agreed.value_or(starts))
        refuse(key, "that disagree with the row's other columns, or do not rise");
      if (rules_.decoder_start && !starts.empty()) refuse(key, "of a packed row: give each pair a row of its own");
      agreed = std::move(starts);
    };
    if (has("position_ids")) {
      const Ids positions = integers("position_ids", length);
      std::vector<std::int64_t> zeros;
      for (std::size_t index = 0; index < kept; ++index) {
        if (positions[index] == 0) zeros.push_back(static_cast<std::int64_t>(index));
        if (positions[index] != 0 && (index == 0 || positions[index] - 1 != positions[index - 1]))
          refuse("position_ids", "that do not count up from 0 in each sequence");
      }
      state("position_ids", zeros);
    }
    if (has("seq_lengths")) {
      const Ids lengths = integers("seq_lengths");
      std::vector<std::int64_t> ends(lengths.begin(), lengths.end());
      std::partial_sum(ends.begin(), ends.end(), ends.begin());
      state("seq_lengths", ends);
    }
    for (const char* key : boundary_columns) {
      if (!has(key)) continue;
      const Ids bounds = integers(key);
      state(key, {bounds.begin(), bounds.end()});
    }
    return agreed.value_or(std::vector<std::size_t>());
  }

  void check_types(std::size_t length, std::size_t kept) const {
    constexpr const char* typed = "but tokens have no types here: remove the column";
    if (rules_.embeds_token_types && has("token_type_ids")) refuse("token_type_ids", typed);
    require("token_type_ids", length, Ids(kept, 0), typed);
  }

  /// A decoder predicts each token but the first. The tokens after the last that counts change nothing, so they go.
  [[nodiscard]] RowContent sequence() const {
    Ids ids = integers("input_ids");
    const std::size_t length = ids.size(), visible = attended(length);
    // Each as labels that are aligned with the ids. The first label is never used.
    std::vector<std::pair<const char*, Ids>> wishes;
    if (has("labels")) wishes.emplace_back("labels", integers("labels", length));
    if (has("shift_labels")) {
      Ids labels = integers("shift_labels", length);
      if (labels.back() != ignored_label)
        refuse("shift_labels", R"(that predict a token after "input_ids": append it there)");
      std::rotate(labels.begin(), labels.end() - 1, labels.end());
      wishes.emplace_back("shift_labels", std::move(labels));
    }
    for (const auto& [key, labels] : wishes) {
      if (length_without(labels, ignored_label) <= visible) continue;
      refuse(key, R"(that predict the padding of its "attention_mask": make those -100)");
    }
    for (const char* key : target_masks) {
      if (!has(key)) continue;
      Ids labels = integers(key, length);
      for (std::size_t index = 0; index < length; ++index)
        labels[index] = labels[index] != 0 ? ids[index] : ignored_label;
      wishes.emplace_back(key, std::move(labels));
    }

    std::size_t kept = visible;
    for (const auto& [key, labels] : wishes) kept = std::min(kept, length_without(labels, ignored_label));
    Ids predicted;
    for (const auto& [key, labels] : wishes) {
      for (std::size_t index = 1; index < kept; ++index) {
        if (labels[index] == ids[index]) continue;
        if (labels[index] != ignored_label) {
          refuse(key,
                 ts::detail::concat("to replace token ", index + 1,
                                    R"( of "input_ids", but a label is the token itself or -100: do not shift them)"));
        }
        if (predicted.empty()) predicted.assign(ids.begin(), ids.begin() + static_cast<std::ptrdiff_t>(kept));
        predicted[index] = ignored_label;
      }
    }
    for (const char* key : other_masks) require(key, length, Ids(kept, 1), unmaskable);
    for (const char* key : {"decoder_input_ids", "decoder_attention_mask"}) {
      if (has(key)) refuse(key, R"(but that needs "labels" and a model with an encoder)");
    }
    check_types(length, kept);
    ids.resize(kept);
    return {.ids = std::move(ids), .labels = std::move(predicted), .starts = packed_starts(length, kept)};
  }

  /// As in transformers, an encoder reads "input_ids", and its decoder predicts "labels".
  [[nodiscard]] RowContent source_and_target() const {
    Ids source = integers("input_ids"), target = integers("labels");
    const std::size_t visible = attended(source.size()), length = target.size();
    if (visible == 0) refuse("attention_mask", "that hides all of the source");
    check_types(source.size(), visible);
    std::ignore = packed_starts(source.size(), visible);
    source.resize(visible);
    target.resize(length_without(target, ignored_label));
    if (std::ranges::count(target, ignored_label) > 0)
      refuse("labels", "with -100 before a token, but each token is predicted");

    Ids inputs = target;
    inputs.insert(inputs.begin(), rules_.decoder_start.value_or(0));
    inputs.pop_back();
    require("decoder_input_ids", length, inputs, R"(that are not the start token and then its "labels")");
    require("decoder_attention_mask", length, Ids(target.size(), 1), R"(that hides some "labels": make those -100)");
    for (const char* key : target_masks) require(key, length, Ids(target.size(), 1), unmaskable);
    for (const char* key : other_masks) require(key, length, Ids(target.size(), 1), unmaskable);
    if (has("shift_labels")) refuse("shift_labels", R"(but a model with an encoder predicts "labels")");
    return {.ids = std::move(target), .source = std::move(source)};
  }

  static constexpr const char* unmaskable =
      R"(that is not all ones, and trainers align it differently: give "labels" instead)";

  const Json& row_;
  const std::string& place_;
  const RowRules& rules_;
};

}  // namespace

void check_other_columns(const nlohmann::json& row, const std::string& place) {
  const RowRules rules;
  const RowReader reader(row, place, rules);
  reader.check_weights();
  reader.check_foreign();
}

void refuse_token_columns(const nlohmann::json& row, const std::string& place) {
  const RowRules rules;
  RowReader(row, place, rules)
      .refuse_token_columns(R"(but that describes "input_ids", which the row lacks: remove the column)");
}

RowContent content_of(const nlohmann::json& row, const std::string& place, const RowRules& rules) {
  return RowReader(row, place, rules).read();
}

}  // namespace cli
