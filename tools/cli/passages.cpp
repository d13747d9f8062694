#include "cli/passages.hpp"

#include <utility>

#include "cli/console.hpp"
#include "cli/data.hpp"
#include "cli/request_fields.hpp"
#include "cli/rows.hpp"

namespace cli {
namespace {

/// Names the place in whatever is wrong with a text.
ts::Passage passage_at(const std::string& place, ts::detail::FunctionRef<ts::Passage()> prepare) {
  try {
    return prepare();
  } catch (const ts::InvalidArgument& error) {
    ts::detail::fail<ts::InvalidArgument>(place, ": ", error.what());
  }
}

/// A table's empty cell is an empty text.
std::optional<std::string> text_in(const nlohmann::json& row, const std::string& column, bool is_table) {
  const auto found = row.find(is_table ? column_key(column) : column);
  if (found == row.end() || (found->is_null() && !is_table)) return std::nullopt;
  if (found->is_null()) return "";
  if (!found->is_string()) ts::detail::fail<ts::InvalidArgument>(excerpt(column), " is not a string");
  return found->get<std::string>();
}

Ids id_list_in(const nlohmann::json& row, const char* column) {
  if (!row.contains(column)) return {};
  const nlohmann::json& value = row.at(column);
  auto ids =
      as_ids(value.is_string() ? OrderedJson::parse(value.get<std::string>(), nullptr, false) : OrderedJson(value));
  if (!ids) ts::detail::fail<ts::InvalidArgument>(excerpt(column), " is not a list of ids");
  return std::move(*ids);
}

/// Without those that "attention_mask" hides.
Ids unpadded(const nlohmann::json& row, const char* column) {
  Ids ids = id_list_in(row, column);
  const Ids mask = id_list_in(row, "attention_mask");
  if (ids.empty() || mask.empty()) return ids;
  if (mask.size() != ids.size())
    ts::detail::fail<ts::InvalidArgument>("\"attention_mask\" is not as long as ", excerpt(column));
  Ids kept;
  for (size_t index = 0; index < ids.size(); ++index) {
    if (mask[index] != 0) kept.push_back(ids[index]);
  }
  return kept;
}

/// Blank lines at the end are no texts. Others are, so that the results keep the lines' numbers.
void read_lines(TextInput& input, ts::detail::FunctionRef<void(std::string line, const std::string& place)> visit) {
  std::vector<std::string> blank_places;
  bool warned = false;
  while (!input.peek().empty()) {
    const std::string place = input.place();
    std::string line = input.read_line();
    if (line.find_first_not_of(" \t\n") == std::string::npos) {
      blank_places.push_back(place);
      continue;
    }
    if (!blank_places.empty() && !std::exchange(warned, true))
      warn(blank_places[0] + " is blank: it gets the result of an empty text, as will any other");
    for (const std::string& blank : std::exchange(blank_places, {})) visit("", blank);
    if (line.ends_with('\n')) line.pop_back();
    visit(std::move(line), place);
  }
}

/// Empty for "text", or for "input_ids" in its place.
std::string text_column(const EncodingArguments& arguments, const ts::TextEncoder& encoder) {
  return arguments.input.column.empty() && encoder.info().head == ts::HeadKind::span ? "question"
                                                                                     : arguments.input.column;
}

}  // namespace

PassageReader::PassageReader(const EncodingArguments& arguments, bool ranks)
    : arguments_(arguments), ranks_(ranks), texts_(read_prompts(arguments.prompts)) {
  using ts::detail::concat;
  if (!arguments.type_ids.empty() && arguments.type_ids.size() != arguments.ids.size())
    throw UsageError(concat("--type-ids: give one for each of the ", arguments.ids.size(), " --ids, or none"));
  if (arguments.pairs.size() > 1 && arguments.pairs.size() != texts_.size())
    throw UsageError("--pair: give one for all texts, or one for each --prompt");
  if (ranks && !arguments.query && !texts_.empty()) throw UsageError("--query is required");
  if (job().rank() != 0 || !texts_.empty() || !arguments.ids.empty()) return;
  input_.emplace(arguments.input.file);
  file_bytes_ = size_of_file(arguments.input.file);
}

double PassageReader::share_read() const {
  if (!input_ || file_bytes_ == 0) return 0;
  return std::min(static_cast<double>(input_->bytes_taken()) / static_cast<double>(file_bytes_), 1.0);
}

void PassageReader::read(const ts::TextEncoder& encoder, Visitor visit) {
  prompt_ = arguments_.prompt_name ? encoder.prompt(*arguments_.prompt_name) : arguments_.prefix;
  if (input_) return read_file(*input_, encoder, visit);
  for (size_t index = 0; index < texts_.size() + arguments_.ids.size(); ++index) {
    const std::string place = ts::detail::concat("text ", index + 1);
    visit(passage_at(place,
                     [&] {
                       if (!texts_.empty()) return from_text(encoder, texts_[index], given_other(index));
                       return encoder.prepare_ids(arguments_.ids[index],
                                                  arguments_.type_ids.empty() ? Ids() : arguments_.type_ids[index]);
                     }),
          {}, place);
  }
}

void PassageReader::read_file(TextInput& input, const ts::TextEncoder& encoder, Visitor visit) const {
  const DataArguments& data = arguments_.input;
  const std::string format = data.format.empty() ? format_of(input, data.column) : data.format;
  const auto visit_row = [&](const nlohmann::json& row, const std::string& place) {
    visit(passage_at(place, [&] { return from_row(encoder, row, format == "csv"); }), row.value("id", nlohmann::json()),
          place);
  };
  if (format == "json") return read_json_rows(input, visit_row);
  if (format == "csv") return read_table_rows(input, text_column(arguments_, encoder), visit_row, /*every_row=*/true);
  if (!data.column.empty() || !arguments_.pair_column.empty())
    throw UsageError(input.name() + " is read as lines of text, which have no columns");
  read_lines(input, [&](std::string line, const std::string& place) {
    visit(passage_at(place, [&] { return from_text(encoder, std::move(line), given_other(0)); }), {}, place);
  });
}

ts::Passage PassageReader::from_row(const ts::TextEncoder& encoder, const nlohmann::json& row, bool is_table) const {
  const bool needs_text = given_other(0) || prompt_ || arguments_.max_tokens != 0 || !arguments_.pair_column.empty() ||
                          !arguments_.input.column.empty();
  if (!needs_text && row.contains("input_ids"))
    return encoder.prepare_ids(unpadded(row, "input_ids"), unpadded(row, "token_type_ids"));
  const auto required = [&](const std::string& column) {
    std::optional<std::string> text = text_in(row, column, is_table);
    if (!text) ts::detail::fail<ts::InvalidArgument>("the row has no ", excerpt(column));
    return std::move(*text);
  };
  const std::string column = text_column(arguments_, encoder);
  std::string text = required(column.empty() ? "text" : column);
  std::optional<std::string> other = given_other(0);
  if (!arguments_.pair_column.empty()) {
    other = required(arguments_.pair_column);
  } else if (!other && (ranks_ || encoder.info().head == ts::HeadKind::span)) {
    other = required(ranks_ ? "query" : "context");
  } else if (!other) {
    other = text_in(row, "text_pair", is_table);
  }
  return from_text(encoder, std::move(text), std::move(other));
}

ts::Passage PassageReader::from_text(const ts::TextEncoder& encoder, std::string text,
                                     std::optional<std::string> other) const {
  if (!ranks_) return encoder.prepare({std::move(text), std::move(other)}, prompt_);
  if (!other) throw UsageError("--query is required");
  return encoder.prepare({std::move(*other), std::move(text)});
}

std::optional<std::string> PassageReader::given_other(size_t index) const {
  const std::vector<std::string>& pairs = arguments_.pairs;
  return pairs.empty() ? arguments_.query : pairs[std::min(index, pairs.size() - 1)];
}

}  // namespace cli
