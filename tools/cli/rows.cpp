#include "cli/rows.hpp"

#include <csv.h>

#include <algorithm>
#include <cctype>
#include <new>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/json.hpp"

namespace cli {

namespace ts = tensorshard;

namespace {

/// Files that were joined with `cat` have one at the start of each part.
constexpr std::string_view byte_order_mark = "\uFEFF";

/// Skips blanks, and returns the byte that follows them, or NUL at the end.
char next_symbol(TextInput& input) {
  for (std::string_view text = input.peek(); !text.empty(); text = input.peek()) {
    const std::size_t blanks = text.starts_with(byte_order_mark)
                                   ? byte_order_mark.size()
                                   : std::min(text.find_first_not_of(" \t\n"), text.size());
    if (blanks == 0) return text[0];
    input.skip(blanks);
  }
  return '\0';
}

/// Takes the text up to the bracket that closes the first one. Whether it is JSON is for the parser to say.
std::string take_bracketed(TextInput& input, const std::string& place) {
  std::string taken;
  std::size_t depth = 0;
  bool quoted = false, escaped = false, done = false;
  while (!done && !input.peek().empty()) {
    const std::string_view text = input.peek();
    std::size_t length = 0;
    while (!done && length < text.size()) {
      const char letter = text[length++];
      if (std::exchange(escaped, false)) continue;
      if (letter == '"') quoted = !quoted;
      escaped = quoted && letter == '\\';
      if (!quoted && (letter == '{' || letter == '[')) ++depth;
      done = quoted ? letter == '\n' : (letter == '}' || letter == ']') && --depth == 0;
    }
    ts::detail::require_at_most(taken.size() + length, ts::detail::max_document_bytes, place,
                                "bytes in a row, or a bracket that is never closed");
    taken += text.substr(0, length);
    input.skip(length);
  }
  return taken;
}

using TextVisitor = std::function<void(const std::string& row, const std::string& place)>;

void read_json_row(TextInput& input, const TextVisitor& visit) {
  const char first = next_symbol(input);
  const std::string place = input.place();
  if (first != '{') {
    ts::detail::fail<ts::FileError>(place, " should have a JSON object, but ",
                                    first == '\0' ? "the file ends" : "has " + excerpt(input.peek()));
  }
  visit(take_bracketed(input, place), place);
}

void read_json_array(TextInput& input, const TextVisitor& visit) {
  input.skip(1);
  while (next_symbol(input) != ']') {
    read_json_row(input, visit);
    const char after = next_symbol(input);
    if (after == ']') break;
    if (after != ',') {
      ts::detail::fail<ts::FileError>(input.place(), " is not valid JSON: ",
                                      after == '\0' ? "the array is never closed" : "a comma is missing in the array");
    }
    input.skip(1);
  }
  input.skip(1);
}

using Cells = std::vector<std::string>;

/// libcsv, with the rules of Python's csv module.
class CsvParser {
 public:
  /// If `padded`, spaces around a cell are not part of it.
  CsvParser(char separator, bool padded) {
    csv_init(&parser_, CSV_STRICT);
    csv_set_delim(&parser_, static_cast<unsigned char>(separator));
    csv_set_blk_size(&parser_, std::size_t{1} << 16U);
    csv_set_space_func(&parser_, padded ? is_space : is_nothing);
  }
  CsvParser(const CsvParser&) = delete;
  CsvParser& operator=(const CsvParser&) = delete;
  ~CsvParser() { csv_free(&parser_); }

  /// False if a quoted cell goes on after its closing quote.
  bool add_line(std::string_view line) {
    for (std::string_view rest = line.substr(parse(line)); !rest.empty(); rest.remove_prefix(parse(rest))) {
      if (csv_error(&parser_) != CSV_EPARSE) throw std::bad_alloc();
      if (parser_.quoted != 0) return false;
      // A quote inside a cell that did not start with one is an ordinary character.
      csv_set_opts(&parser_, 0);
      rest.remove_prefix(parse(rest.substr(0, 1)));
      csv_set_opts(&parser_, CSV_STRICT);
    }
    return line.ends_with('\n') || add_line("\n");
  }

  [[nodiscard]] bool has_row() const { return has_row_; }

  Cells take_row() {
    has_row_ = false;
    return std::exchange(cells_, {});
  }

 private:
  static int is_space(unsigned char letter) { return letter == ' ' ? 1 : 0; }
  static int is_nothing(unsigned char /*letter*/) { return 0; }

  std::size_t parse(std::string_view text) {
    const auto on_cell = [](void* bytes, std::size_t size, void* self) {
      static_cast<CsvParser*>(self)->cells_.emplace_back(std::string_view(static_cast<const char*>(bytes), size));
    };
    const auto on_row = [](int /*line_end*/, void* self) { static_cast<CsvParser*>(self)->has_row_ = true; };
    return csv_parse(&parser_, text.data(), text.size(), on_cell, on_row, this);
  }

  csv_parser parser_{};
  Cells cells_;
  bool has_row_ = false;
};

Cells cells_of(std::string_view line, char separator, bool padded) {
  CsvParser parser(separator, padded);
  return parser.add_line(line) ? parser.take_row() : Cells{};
}

bool is_wanted(std::string_view name, const std::string& column) {
  const std::string key = column_key(name);
  return column.empty() ? key == "text" || key == "input_ids" : key == column_key(column);
}

/// Those under which `header` has the wanted column. A header of one column gets the comma.
std::string separators_of(std::string_view header, const std::string& column) {
  std::string found;
  for (const char separator : {',', '\t', ';', '|'}) {
    const Cells names = cells_of(header, separator, /*padded=*/true);
    if (std::ranges::none_of(names, [&](const std::string& name) { return is_wanted(name, column); })) continue;
    if (names.size() == 1) return ",";
    found += separator;
  }
  return found;
}

/// Passes over empty rows, Excel's "sep=;", and an empty line's separators.
std::string_view from_header_on(std::string_view text) {
  if (text.starts_with("sep=")) text.remove_prefix(std::min(text.find('\n'), text.size()));
  const std::size_t last_break = text.rfind('\n', text.find_first_not_of(" \t\n,;|\""));
  return text.substr(last_break == std::string_view::npos ? 0 : last_break + 1);
}

char choose_separator(std::string_view header, const std::string& column, const std::string& place) {
  const std::string separators = separators_of(header, column);
  if (separators.empty()) {
    ts::detail::fail<ts::FileError>(place, " should be a header with the column ",
                                    excerpt(column.empty() ? "text" : column), ", but is ", excerpt(header),
                                    ": start the file with its header, and name the column of text with --column");
  }
  if (separators.size() > 1) {
    ts::detail::fail<ts::FileError>(place, " is a header for each of the separators ", excerpt(separators),
                                    ": put its names in quotes");
  }
  return separators[0];
}

/// The cells of the next row, which are none for an empty line.
Cells read_cells(TextInput& input, CsvParser& parser, const std::string& place) {
  if (input.peek().starts_with(byte_order_mark)) input.skip(byte_order_mark.size());
  for (std::size_t bytes = 0; !parser.has_row();) {
    const std::string line = input.read_line();
    if (bytes == 0 && line.find_first_not_of(" \n") == std::string::npos) break;
    if (line.empty()) ts::detail::fail<ts::FileError>(place, " opens a quote that is never closed");
    bytes += line.size();
    ts::detail::require_at_most(bytes, ts::detail::max_document_bytes, place,
                                "bytes in a row, or a quote that is never closed");
    if (parser.add_line(line)) continue;
    ts::detail::fail<ts::FileError>(place, " has a cell that goes on after its closing quote: put the whole cell in ",
                                    "quotes, and double the quotes inside it");
  }
  return parser.take_row();
}

}  // namespace

void read_json_rows(TextInput& input, const RowVisitor& visit) {
  read_json_texts(input, [&](const std::string& row, const std::string& place) {
    visit(ts::detail::parse_json(row, place), place);
  });
}

void read_json_texts(TextInput& input, const TextVisitor& visit) {
  while (const char first = next_symbol(input)) {
    first == '[' ? read_json_array(input, visit) : read_json_row(input, visit);
  }
}

void read_table_rows(TextInput& input, const std::string& column, const RowVisitor& visit, bool every_row) {
  const std::string_view start = input.peek();
  input.skip(start.size() - from_header_on(start).size());
  if (input.peek().empty()) return;
  const std::string header_place = input.place(), header = input.read_line();
  const char separator = choose_separator(header, column, header_place);
  const Cells names = cells_of(header, separator, /*padded=*/true);
  Cells keys;
  for (const std::string& name : names) {
    if (is_wanted(name, column) && std::ranges::count(keys, column_key(name)) > 0) {
      ts::detail::fail<ts::FileError>(header_place, " has two columns called ", excerpt(name), ": rename one");
    }
    keys.push_back(column_key(name));
  }

  const bool padded = header.find(std::string{separator, ' '}) != std::string::npos;
  CsvParser parser(separator, padded);
  while (!input.peek().empty()) {
    const std::string place = input.place();
    Cells cells = read_cells(input, parser, place);
    if (every_row ? cells.empty() : cells == names || std::ranges::all_of(cells, &std::string::empty)) continue;
    while (cells.size() > keys.size() && cells.back().empty()) cells.pop_back();
    if (cells.size() != keys.size()) {
      ts::detail::fail<ts::FileError>(place, " has ", cells.size(), " cells, but the header has ", keys.size(),
                                      ": put a cell in quotes if it has a line break or ",
                                      excerpt(std::string(1, separator)));
    }
    nlohmann::json row = nlohmann::json::object();
    for (std::size_t index = 0; index < keys.size(); ++index) {
      nlohmann::json& value = row[keys[index]];
      if (!cells[index].empty()) value = std::move(cells[index]);
    }
    visit(row, place);
  }
}

bool starts_with_header(std::string_view text, const std::string& column) {
  text = from_header_on(text);
  return !separators_of(text.substr(0, text.find('\n')), column).empty();
}

std::string column_key(std::string_view name) {
  std::string key(name.substr(std::min(name.find_first_not_of(' '), name.size())));
  key.resize(key.find_last_not_of(' ') + 1);
  std::ranges::transform(key, key.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return key;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t most = 100;
  text = text.substr(0, text.find('\n'));
  const nlohmann::json start = std::string(text.substr(0, most)) + (text.size() > most ? "..." : "");
  return start.dump(-1, ' ', false, nlohmann::json::error_handler_t::ignore);
}

}  // namespace cli
