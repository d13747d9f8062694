#include "cli/dataset.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "cli/rows.hpp"
#include "tensorshard/checkpoint/json.hpp"
#include "tensorshard/text/ordered_json.hpp"

namespace cli {

namespace ts = tensorshard;

namespace {

using Ids = std::vector<ts::TokenId>;

constexpr std::string_view blanks = " \t\n";

/// Whether `text` starts with these symbols, apart from blanks.
bool starts_with_symbols(std::string_view text, std::string_view symbols) {
  for (const char symbol : symbols) {
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    if (!text.starts_with(symbol)) return false;
    text.remove_prefix(1);
  }
  return true;
}

/// The column by which a table's header is known, or none for "text" or "input_ids".
std::string header_column(std::string_view start) {
  for (const char* column :
       {"", "prompt", "instruction", "messages", "conversations", "sentence", "sentence1", "premise", "tokens"}) {
    if (starts_with_header(start, column)) return column;
  }
  return {};
}

class DatasetBuilder {
 public:
  explicit DatasetBuilder(const DatasetRules& rules) : rules_(rules) {}

  /// `text` is that of a JSON row, in which the order of a tool's keys can be seen.
  void add_row(const nlohmann::json& row, const std::string& place, const std::string& text = {}) {
    ++data.rows;
    if (rules_.tokenize) return add_labelled(labelled_row(row, place, rules_.rows, rules_.tokenize));
    if (is_instruction(row, rules_.rows)) {
      check_other_columns(row, place);
      refuse_token_columns(row, place);
      const auto ordered = text.empty() ? nlohmann::ordered_json(row)
                                        : ts::detail::parse_ordered_json(ts::detail::standard_json(text, place), place);
      return add_instruction(instruction_of(ordered, place, rules_.rows, rules_.chats), place);
    }
    RowContent content = content_of(row, place, rules_.rows);
    if (!content.starts.empty()) return add_packed(content, place);
    if (!content.ids.empty())
      return add(std::move(content.ids), place, std::move(content.source), std::move(content.labels));
    if (row.contains("input_ids") && row.at("input_ids").is_array()) data.skipped.add(place);
    if (content.text.empty()) return;
    Ids ids = rules_.encode(content.text, true);
    if (rules_.end && (ids.empty() || ids.back() != *rules_.end)) ids.push_back(*rules_.end);
    add_windows(ids, place);
  }

  void add_text(TextInput& input) {
    constexpr std::size_t overlap_bytes = 4096;
    constexpr std::size_t revisable_ids = 4 * overlap_bytes;
    Ids ids;
    std::string overlap;
    bool blank = true;
    for (std::string_view piece = input.peek(); !piece.empty(); input.skip(piece.size()), piece = input.peek()) {
      blank = blank && piece.find_first_not_of(blanks) == std::string_view::npos;
      append_piece(ids, overlap, piece);
      overlap += piece;
      std::size_t start = overlap.size() - std::min(overlap.size(), overlap_bytes);
      while ((static_cast<unsigned char>(overlap[start]) & 0xC0U) == 0x80) ++start;  // To a character's first byte.
      overlap.erase(0, start);

      const std::size_t settled = (ids.size() - std::min(ids.size(), revisable_ids)) / rules_.context * rules_.context;
      add_windows(std::span(ids).first(settled), input.name());
      ids.erase(ids.begin(), ids.begin() + static_cast<std::ptrdiff_t>(settled));
    }
    if (!blank) add_windows(ids, input.name());
  }

  Dataset data;

 private:
  /// Gives the ids that the whole text would have. `overlap`, the end of the text so far, is encoded with and without
  /// `piece`: where the two differ, the piece has changed the last ids, which are replaced.
  void append_piece(Ids& ids, const std::string& overlap, std::string_view piece) const {
    const Ids before = overlap.empty() ? Ids{} : rules_.encode(overlap, true);
    const Ids after = rules_.encode(overlap + std::string(piece), true);
    const auto [stale, fresh] = std::mismatch(before.begin(), before.end(), after.begin(), after.end());
    const std::ptrdiff_t changed = before.end() - stale;
    if (changed <= std::ssize(ids) && std::equal(stale, before.end(), ids.end() - changed)) {
      ids.erase(ids.end() - changed, ids.end());
      ids.insert(ids.end(), fresh, after.end());
    } else {  // A word longer than the overlap is cut in two.
      const Ids alone = rules_.encode(piece, false);
      ids.insert(ids.end(), alone.begin(), alone.end());
    }
  }

  void add_labelled(LabelledRow row) {
    if (row.tokens.truncated_tokens > 0) data.truncated.add(row.label.place);
    if (row.tokens.ids.empty()) return data.skipped.add(row.label.place);
    add(std::move(row.tokens.ids), row.label.place);
    data.type_ids.push_back(std::move(row.tokens.type_ids));
    data.given_labels.push_back(std::move(row.label));
  }

  /// A conversation cannot be cut into windows, so it loses its end.
  void add_instruction(const Instruction& instruction, const std::string& place) {
    std::size_t lost = 0;
    RowContent content;
    try {
      content = rules_.encode_instruction(instruction, lost);
    } catch (const ts::InvalidArgument& error) {
      ts::detail::fail<ts::FileError>(place, ": ", error.what());
    }
    Ids &ids = content.ids, &labels = content.labels;
    if (lost > 0 || ids.size() > rules_.context) data.truncated.add(place);
    if (content.source.empty()) {
      labels.resize(std::min(labels.size(), rules_.context));
      while (!labels.empty() && labels.back() == ts::ignored_label) labels.pop_back();
      if (labels.size() < 2) return data.skipped.add(place);
      ids.resize(labels.size());
    }
    add(std::move(ids), place, std::move(content.source), std::move(labels));
  }

  void add_packed(const RowContent& content, const std::string& place) {
    for (std::size_t index = 0; index <= content.starts.size(); ++index) {
      const std::size_t first = index == 0 ? 0 : content.starts[index - 1];
      const std::size_t last = index < content.starts.size() ? content.starts[index] : content.ids.size();
      const auto part = [&](const Ids& all) {
        return all.empty() ? Ids() : Ids(all.data() + first, all.data() + last);
      };
      add(part(content.ids), place, {}, part(content.labels));
    }
  }

  void add(Ids ids, const std::string& place, Ids source = {}, Ids labels = {}) {
    for (const std::string& problem : {rules_.problem_with(source), rules_.problem_with(ids)}) {
      if (!problem.empty()) ts::detail::fail<ts::FileError>(place, " ", problem);
    }
    if (!data.sequences.empty() && source.empty() != data.sources.empty()) {
      ts::detail::fail<ts::FileError>(place, source.empty() ? " lacks" : " has",
                                      R"( "labels", or a text to predict, unlike the rows before it)");
    }
    ids.shrink_to_fit();
    source.shrink_to_fit();
    data.sequences.push_back(std::move(ids));
    if (!source.empty()) data.sources.push_back(std::move(source));
    if (labels.empty() && data.labels.empty()) return;
    data.labels.resize(data.sequences.size());
    data.labels.back() = std::move(labels);
  }

  void add_windows(std::span<const ts::TokenId> ids, const std::string& place) {
    for (std::size_t first = 0; first + 1 < ids.size(); first += rules_.context) {
      const auto window = ids.subspan(first, std::min(rules_.context, ids.size() - first));
      add({window.begin(), window.end()}, place);
    }
  }

  const DatasetRules& rules_;
};

}  // namespace

std::string format_of(TextInput& input, const std::string& column) {
  const std::string extension = column_key(std::filesystem::path(input.name()).extension().string());
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return "json";
  if (extension == ".csv" || extension == ".tsv") return "csv";
  const std::string_view start = input.peek();
  for (const char* symbols : {"{\"", "[{\""}) {
    if (starts_with_symbols(start, symbols)) return "json";
  }
  if (starts_with_symbols(start, "[\"")) {
    ts::detail::fail<ts::FileError>(input.name(),
                                    " starts like a JSON array of strings, but a row should be an object ",
                                    R"(such as {"text": "..."}. If it is plain text, give --format text)");
  }
  if (!column.empty()) return "csv";
  const auto has = [&](const char* name) { return starts_with_header(start, name); };
  if (has("") || (has("prompt") && has("completion")) || (has("instruction") && (has("output") || has("response")))) {
    ts::detail::fail<ts::FileError>(input.name(), " starts like a table, but its name does not end in .csv or .tsv: ",
                                    "give --format csv, or --format text");
  }
  return "text";
}

Dataset read_dataset(TextInput& input, DatasetRules rules) {
  std::string& column = rules.rows.column;
  const std::string format =
      rules.format.empty() ? format_of(input, column.empty() ? rules.rows.target_column : column) : rules.format;
  DatasetBuilder builder(rules);
  if (format == "json") {
    read_json_texts(input, [&](const std::string& text, const std::string& place) {
      builder.add_row(ts::detail::parse_json(text, place), place, text);
    });
  } else if (format == "csv") {
    for (std::string* name : {&column, &rules.rows.target_column, &rules.rows.pair_column}) *name = column_key(*name);
    read_table_rows(input, column.empty() ? header_column(input.peek()) : column,
                    [&](const nlohmann::json& row, const std::string& place) { builder.add_row(row, place); });
  } else if (rules.tokenize) {
    ts::detail::fail<ts::FileError>(input.name(),
                                    " is plain text, but a classifier learns from rows with labels, as JSON or CSV");
  } else {
    builder.add_text(input);
  }
  if (const RowCount& skipped = builder.data.skipped; builder.data.sequences.empty() && skipped.count > 0) {
    ts::detail::fail<ts::FileError>(
        input.name(), " has no row with a token to predict",
        builder.data.truncated.count > 0 ? " within --context" : ", such as one of an assistant's turn");
  }
  if (builder.data.sources.empty() && builder.data.given_labels.empty() &&
      std::ranges::none_of(builder.data.sequences, [](const Ids& ids) { return ids.size() >= 2; })) {
    ts::detail::fail<ts::FileError>(input.name(),
                                    " has no sequence of two or more tokens, so there is nothing to predict");
  }
  return std::move(builder.data);
}

}  // namespace cli
