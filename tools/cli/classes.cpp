#include "cli/classes.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cli/rows.hpp"
#include "tensorshard/checkpoint/json.hpp"

namespace cli {

namespace ts = tensorshard;

namespace {

using Problem = ts::NewHead::Problem;

constexpr std::size_t most_classes = std::size_t{1} << 16U;

/// A table's cell holds its number or list as text.
nlohmann::json as_value(const nlohmann::json& cell) {
  nlohmann::json parsed =
      cell.is_string() ? nlohmann::json::parse(cell.get_ref<const std::string&>(), nullptr, false) : cell;
  if (parsed.is_boolean()) return parsed.get<bool>() ? "true" : "false";
  return parsed.is_number() || parsed.is_array() ? parsed : cell;
}

std::string name_of(const nlohmann::json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }
bool is_whole(const nlohmann::json& value) {
  return value.is_number() && value.get<double>() == std::floor(value.get<double>());
}

class LabelledReader {
 public:
  LabelledReader(const nlohmann::json& row, const std::string& place, const RowRules& rules)
      : row_(row), place_(place), rules_(rules) {}

  [[nodiscard]] LabelledRow read(const Tokenize& tokenize) const {
    if (rules_.column.empty() && row_.contains("input_ids")) return from_ids();
    const bool has_words = rules_.column.empty() && row_.contains("tokens");
    const nlohmann::json& text =
        has_words ? cell("tokens", {}) : cell(rules_.column, {"text", "sentence", "sentence1", "premise"});
    if (has_words || text.is_array()) return from_words(as_value(text), tokenize);
    std::optional<std::string> pair;
    const auto pair_columns = {"text_pair", "sentence2", "hypothesis"};
    if (!rules_.pair_column.empty() ||
        std::ranges::any_of(pair_columns, [&](const char* key) { return row_.contains(key); }))
      pair = string_of(cell(rules_.pair_column, pair_columns));
    return {tokenize(string_of(text), pair, false), {label({"label", "labels", "score"}), false, place_}};
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    ts::detail::fail<ts::FileError>(place_, " ", parts...);
  }

  /// The column that the user `named`, or else the first of the `usual` ones.
  [[nodiscard]] const nlohmann::json& cell(const std::string& named, std::initializer_list<const char*> usual) const {
    if (row_.contains(named) && !named.empty()) return row_.at(named);
    for (const char* key : usual) {
      if (named.empty() && row_.contains(key)) return row_.at(key);
    }
    std::string keys;
    for (const auto& member : row_.items()) keys += (keys.empty() ? "" : ", ") + member.key();
    refuse("has no ", excerpt(named.empty() ? *usual.begin() : named), " among its columns ", excerpt(keys),
           ". A classifier learns from texts with labels: name their columns with --column and --target-column");
  }

  [[nodiscard]] std::string string_of(const nlohmann::json& value) const {
    if (value.is_structured()) refuse("has a JSON ", value.type_name(), " in the place of a text");
    return value.is_null() ? "" : name_of(value);
  }

  [[nodiscard]] nlohmann::json label(std::initializer_list<const char*> usual) const {
    nlohmann::json value = as_value(cell(rules_.target_column, usual));
    if (value.is_null() || value.is_object()) refuse("has no label, or an object in its place");
    for (nlohmann::json& each : value) {  // A lone value iterates as a list of one.
      if (each.is_structured() || each.is_null() || column_key(name_of(each)).empty())
        refuse("has a label that is neither a name nor a number");
      each = as_value(each);
    }
    return value;
  }

  [[nodiscard]] std::vector<ts::TokenId> integers(const char* key, std::size_t length) const {
    const nlohmann::json list = as_value(row_.value(key, nlohmann::json::array()));
    const auto fits = [](const nlohmann::json& item) {
      return is_whole(item) && std::abs(item.get<double>()) < 0x1p31;
    };
    if (!list.is_array() || !std::all_of(list.begin(), list.end(), fits) ||
        (length > 0 && !list.empty() && list.size() != length))
      refuse("has \"", key, "\" that are not a list with an integer for each token");
    return list.get<std::vector<ts::TokenId>>();
  }

  [[nodiscard]] LabelledRow from_ids() const {
    LabelledRow result{{.ids = integers("input_ids", 0)}, {label({"label", "labels"}), false, place_}};
    const std::size_t length = result.tokens.ids.size();
    const std::vector<ts::TokenId> mask = integers("attention_mask", length);
    const std::size_t kept =
        mask.empty() ? length : static_cast<std::size_t>(std::ranges::find(mask, 0) - mask.begin());
    if (!mask.empty() && std::cmp_not_equal(std::ranges::count(mask, 0), length - kept))
      refuse("has an \"attention_mask\" that is not ones and then zeros: pad on the right");
    result.tokens.type_ids = integers("token_type_ids", length);
    result.tokens.ids.resize(kept);
    if (!result.tokens.type_ids.empty()) result.tokens.type_ids.resize(kept);
    nlohmann::json& value = result.label.value;
    // transformers' classes for texts take their lists as floats.
    result.label.of_tokens =
        value.is_array() && value.size() == length && !value.empty() && !value[0].is_number_float();
    if (!result.label.of_tokens) return result;
    value.erase(value.begin() + static_cast<std::ptrdiff_t>(kept), value.end());
    std::replace(value.begin(), value.end(), nlohmann::json(ts::ignored_label), nlohmann::json());
    return result;
  }

  /// A word's first token has its label.
  [[nodiscard]] LabelledRow from_words(const nlohmann::json& words, const Tokenize& tokenize) const {
    const nlohmann::json tags = label({"labels", "ner_tags", "tags", "label"});
    if (!words.is_array() || !tags.is_array() || tags.size() != words.size())
      refuse("should have a list of words, and a label for each");
    std::string text;
    std::vector<std::size_t> starts;
    for (const nlohmann::json& word : words) {
      if (!starts.empty()) text += ' ';
      starts.push_back(text.size());
      text += string_of(word);
    }
    LabelledRow result{tokenize(text, std::nullopt, true), {nlohmann::json::array(), true, place_}};
    std::size_t next = 0;
    for (const ts::TokenPlace& token : result.tokens.places) {
      const auto word =
          static_cast<std::size_t>(std::ranges::upper_bound(starts, token.bytes.first) - starts.begin()) - 1;
      const bool leads = token.text != ts::TokenPlace::Text::none && !token.bytes.empty() && word >= next;
      result.label.value.push_back(leads && tags[word] != ts::ignored_label ? tags[word] : nlohmann::json());
      if (leads) next = word + 1;
    }
    return result;
  }

  const nlohmann::json& row_;
  const std::string& place_;
  const RowRules& rules_;
};

/// What all labels together are like.
struct Survey {
  explicit Survey(std::span<const Label> labels)
      : of_tokens(labels[0].of_tokens), lists(!of_tokens && labels[0].value.is_array()) {
    const std::size_t length = labels[0].value.size();
    as_rows = lists && length > 1;
    for (const Label& label : labels) {
      if (label.of_tokens != of_tokens || label.value.is_array() != labels[0].value.is_array())
        ts::detail::fail<ts::FileError>(label.place, " has another kind of label than ", labels[0].place);
      as_rows = as_rows && label.value.size() == length;
      for (const nlohmann::json& value : label.value) add(value, label);
    }
    as_rows = as_rows && !by_names && (fractions || most <= 1);
  }

  void add(const nlohmann::json& value, const Label& label) {
    if (value.is_null()) return;
    names.try_emplace(column_key(name_of(value)), name_of(value));
    by_names = by_names || !value.is_number();
    if (!value.is_number()) return;
    fractions = fractions || !is_whole(value);
    most = std::max(most, value.get<double>());
    if (value.get<double>() < 0 && negative == nullptr) negative = &label;
  }

  bool of_tokens, lists;
  bool as_rows = false, by_names = false, fractions = false;
  double most = 0;
  const Label* negative = nullptr;
  std::map<std::string, std::string> names;  // The first spelling, by the one in lower case.
};

}  // namespace

LabelledRow labelled_row(const nlohmann::json& row, const std::string& place, const RowRules& rules,
                         const Tokenize& tokenize) {
  check_other_columns(row, place);
  return LabelledReader(row, place, rules).read(tokenize);
}

Classes::Classes(std::span<const Label> labels, ts::NewHead present) : head(std::move(present)) {
  const Survey survey(labels);
  const ts::HeadKind kind = survey.of_tokens ? ts::HeadKind::token : ts::HeadKind::text;
  by_names_ = survey.by_names;
  as_rows_ = survey.as_rows;
  index_names();
  if (head.kind == kind && std::ranges::all_of(labels, [&](const Label& label) { return fits(label); })) return;

  is_new = true;
  const bool scores = survey.fractions && !by_names_, bounded = survey.negative == nullptr && survey.most <= 1;
  const bool regression = scores && !(as_rows_ && bounded);
  head = {kind, {}, regression ? Problem::regression : survey.lists ? Problem::multi_label : Problem::single_label};
  if (scores && (survey.of_tokens || survey.lists != as_rows_))
    ts::detail::fail<ts::FileError>(
        labels[0].place,
        " and the rows after it have fractions as labels, which only whole texts take, as many in each");
  if (!scores && !by_names_ && survey.negative != nullptr)
    ts::detail::fail<ts::FileError>(
        survey.negative->place,
        " has a negative label, but classes count from 0: remove such rows, or name the classes");
  const double count = by_names_            ? static_cast<double>(survey.names.size())
                       : scores || as_rows_ ? static_cast<double>(labels[0].value.size())
                                            : survey.most + 1;
  if (count > most_classes || (!scores && survey.names.size() < 2)) {
    ts::detail::fail<ts::FileError>(labels[0].place, " and the rows after it have ", count > most_classes ? count : 1,
                                    " classes, but a head takes from 2 to ", most_classes);
  }
  for (const auto& entry : survey.names) {
    if (by_names_) head.labels.push_back(entry.second.substr(entry.second.find_first_not_of(' '), entry.first.size()));
  }
  while (head.labels.size() < static_cast<std::size_t>(count))
    head.labels.push_back(count == 1 ? "score" : ts::detail::concat(head.labels.size()));
  index_names();
}

void Classes::index_names() {
  indices_.clear();
  for (std::size_t index = 0; index < head.labels.size(); ++index)
    indices_.try_emplace(column_key(head.labels[index]), index);
}

bool Classes::takes_scores() const {
  return head.kind == ts::HeadKind::text && (head.problem != Problem::single_label || head.labels.size() == 1);
}

std::optional<std::size_t> Classes::index_of(const nlohmann::json& value) const {
  if (by_names_) {
    const auto found = indices_.find(column_key(name_of(value)));
    return found == indices_.end() ? std::nullopt : std::optional(found->second);
  }
  const bool in_range =
      is_whole(value) && value.get<double>() >= 0 && value.get<double>() < static_cast<double>(head.labels.size());
  return in_range ? std::optional(value.get<std::size_t>()) : std::nullopt;
}

bool Classes::is_row_of_scores(const nlohmann::json& value) const {
  return !by_names_ && (as_rows_ || !value.is_array()) && value.size() == head.labels.size();
}

bool Classes::fits(const Label& label) const {
  const nlohmann::json& value = label.value;
  const auto all = [&](const auto& test) { return std::all_of(value.begin(), value.end(), test); };
  if (takes_scores() && is_row_of_scores(value))
    return head.problem == Problem::regression ||
           all([](const nlohmann::json& score) { return score >= 0 && score <= 1; });
  if (as_rows_ || head.problem == Problem::regression || (!label.of_tokens && value.is_array() != takes_scores()))
    return false;
  return all([&](const nlohmann::json& each) { return each.is_null() || index_of(each); });
}

std::vector<ts::TokenId> Classes::classes_of(const Label& label) const {
  std::vector<ts::TokenId> classes;
  if (takes_scores()) return classes;
  for (const nlohmann::json& value : label.value)
    classes.push_back(value.is_null() ? ts::ignored_label : static_cast<ts::TokenId>(index_of(value).value_or(0)));
  return classes;
}

std::vector<float> Classes::scores_of(const Label& label) const {
  if (!takes_scores()) return {};
  if (is_row_of_scores(label.value)) return {label.value.begin(), label.value.end()};
  std::vector<float> scores(head.labels.size());
  for (const nlohmann::json& value : label.value) scores[index_of(value).value_or(0)] = 1;
  return scores;
}

}  // namespace cli
