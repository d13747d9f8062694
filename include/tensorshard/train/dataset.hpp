// From a data file to sequences: plain text, or JSON Lines with "text" or "input_ids".
#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/json.hpp"
#include "tensorshard/layers/architecture.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// What is wrong with a sequence, if anything.
inline std::string problem_with(std::span<const TokenId> ids, const Architecture& model) {
  for (const TokenId id : ids) {
    if (id >= 0 && static_cast<size_t>(id) < model.vocabulary) continue;
    return concat("has the token id ", id, ", which is outside the model's vocabulary of ", model.vocabulary);
  }
  const size_t limit = model.position_limit();
  if (limit == 0 || ids.size() <= limit) return {};
  return concat("has ", ids.size(), " tokens, but the model takes at most ", limit);
}

struct TextRules {
  /// Called only if the file has text. It throws `InvalidArgument` for text that is not UTF-8.
  std::function<std::vector<TokenId>(std::string_view)> encode;
  size_t context = 0;            ///< Text is cut into windows of this many tokens.
  std::optional<TokenId> end{};  ///< Ends the text of each JSON line.
};

class DataReader {
 public:
  struct Data {
    std::vector<std::vector<TokenId>> sequences;
    std::vector<std::vector<TokenId>> sources;  ///< For an encoder: none, or one for each sequence.
  };

  /// `text` has no byte-order mark. `file` names it in messages, and its extension may tell the format.
  static Data read(std::string_view text, const std::string& file, const Architecture& model, const TextRules& rules) {
    DataReader reader(text, file, model, rules);
    reader.is_json_lines() ? reader.read_json_lines() : reader.read_text();
    if (reader.data_.sources.empty() &&
        std::ranges::none_of(reader.data_.sequences, [](const auto& ids) { return ids.size() >= 2; })) {
      fail<FileError>(file, " has no sequence of two or more tokens, so there is nothing to predict");
    }
    return std::move(reader.data_);
  }

 private:
  using Json = nlohmann::json;
  static constexpr std::string_view blanks = " \t\n";

  /// Lines may end in CR LF or CR, as for Python.
  DataReader(std::string_view text, const std::string& file, const Architecture& model, const TextRules& rules)
      : file_(file), model_(model), rules_(rules) {
    text_.reserve(text.size());
    for (size_t at = 0; at < text.size(); ++at) {
      if (!text.substr(at).starts_with("\r\n")) text_ += text[at] == '\r' ? '\n' : text[at];
    }
  }

  [[nodiscard]] bool is_json_lines() const {
    const std::filesystem::path extension = std::filesystem::path(file_).extension();
    if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return true;
    const size_t first = text_.find_first_not_of(blanks);
    if (first == std::string::npos || text_[first] != '{') return false;
    const size_t second = text_.find_first_not_of(blanks, first + 1);
    return second != std::string::npos && text_[second] == '"';
  }

  /// Skips blank lines. `place` is the file and the line's number.
  template <class Visit>
  void for_lines(const Visit& visit) const {
    size_t number = 0;
    for (size_t start = 0, end = 0; start < text_.size(); start = end + 1) {
      end = std::min(text_.find('\n', start), text_.size());
      const std::string_view line = std::string_view(text_).substr(start, end - start);
      ++number;
      if (line.find_first_not_of(blanks) != std::string_view::npos) visit(line, concat(file_, ", line ", number));
    }
  }

  void add(std::vector<TokenId> ids, const std::string& place, std::vector<TokenId> source = {}) {
    for (const std::string& problem : {problem_with(source, model_), problem_with(ids, model_)}) {
      if (!problem.empty()) fail<FileError>(place, " ", problem);
    }
    if (!data_.sequences.empty() && source.empty() != data_.sources.empty()) {
      fail<FileError>(place, source.empty() ? " lacks" : " has", R"( "labels", unlike the lines before it)");
    }
    data_.sequences.push_back(std::move(ids));
    if (!source.empty()) data_.sources.push_back(std::move(source));
  }

  void add_windows(std::span<const TokenId> ids, const std::string& place) {
    for (size_t first = 0; first + 1 < ids.size(); first += rules_.context) {
      const auto window = ids.subspan(first, std::min(rules_.context, ids.size() - first));
      add({window.begin(), window.end()}, place);
    }
  }

  void read_text() {
    if (text_.find_first_not_of(blanks) == std::string::npos) return;
    try {
      add_windows(rules_.encode(text_), file_);
    } catch (const InvalidArgument&) {
      for_lines([&](std::string_view line, const std::string& place) {
        try {
          rules_.encode(line);
        } catch (const InvalidArgument& error) {
          fail<FileError>(place, ": ", error.what());
        }
      });
      throw;
    }
  }

  void read_json_lines() {
    for_lines([&](std::string_view line, const std::string& place) {
      const Json row = parse_json(line, place);
      if (const Json* ids = value_of(row, "input_ids")) return add_ids(row, *ids, place);
      const Json* text = value_of(row, "text");
      if (text == nullptr || !text->is_string()) {
        fail<FileError>(place, R"( should be a JSON object with a string "text" or a list "input_ids")");
      }
      const auto& words = text->get_ref<const std::string&>();
      if (words.empty()) return;
      std::vector<TokenId> ids = rules_.encode(words);
      if (rules_.end && (ids.empty() || ids.back() != *rules_.end)) ids.push_back(*rules_.end);
      add_windows(ids, place);
    });
  }

  static const Json* value_of(const Json& row, std::string_view key) {
    const Json* value = find_member(row, key);
    return value != nullptr && !value->is_null() ? value : nullptr;
  }

  static std::vector<TokenId> ids_of(const Json& list, std::string_view key, const std::string& place) {
    if (!list.is_array() || list.empty()) fail<FileError>(place, ": \"", key, "\" should be a list of token ids");
    std::vector<TokenId> ids;
    for (const Json& id : list) {
      const double number = id.is_number() ? id.get<double>() : 0.5;
      if (number != std::floor(number) || std::abs(number) > std::numeric_limits<TokenId>::max()) {
        fail<FileError>(place, ": item ", ids.size() + 1, " of \"", key, "\" is not a token id");
      }
      ids.push_back(static_cast<TokenId>(number));
    }
    return ids;
  }

  /// As in transformers, an encoder reads "input_ids" and its decoder predicts "labels". A decoder alone predicts every
  /// token, so a row that asks for anything else is refused.
  void add_ids(const Json& row, const Json& list, const std::string& place) {
    std::vector<TokenId> ids = ids_of(list, "input_ids", place);
    const Json* labels = value_of(row, "labels");
    const bool pair = labels != nullptr && !model_.encoder.empty();
    if (labels != nullptr && !pair && *labels != list) {
      fail<Unsupported>(place, R"( has "labels" that are not its "input_ids", but every token is predicted)");
    }
    if (const Json* mask = value_of(row, "attention_mask");
        mask != nullptr && std::find(mask->begin(), mask->end(), 0) != mask->end()) {
      fail<Unsupported>(place, R"( has zeros in its "attention_mask": leave the padding out of "input_ids")");
    }
    pair ? add(ids_of(*labels, "labels", place), place, std::move(ids)) : add(std::move(ids), place);
  }

  std::string text_;
  const std::string& file_;
  const Architecture& model_;
  const TextRules& rules_;
  Data data_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
