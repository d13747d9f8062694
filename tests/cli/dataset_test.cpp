// The readers of text and rows, with a tokenizer in which a byte's id is its value.
#include "cli/dataset.hpp"

#include <algorithm>
#include <map>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "tensorshard/core/error.hpp"

namespace readers_test {
namespace {

namespace ts = tensorshard;
using namespace std::string_literals;
using support::check_fails;
using Ids = std::vector<ts::TokenId>;
using Rows = std::vector<Ids>;

constexpr ts::TokenId end_token = 2;

cli::DatasetRules rules(std::size_t context = 100) {
  return {.encode =
              [](std::string_view text, bool) {
                const std::vector<unsigned char> bytes(text.begin(), text.end());
                return Ids(bytes.begin(), bytes.end());
              },
          .problem_with =
              [](std::span<const ts::TokenId> ids) { return std::ranges::count(ids, 999) > 0 ? "has the id 999" : ""; },
          .context = context,
          .end = end_token};
}

cli::DatasetRules with(const cli::RowRules& rows, const std::string& format = "") {
  cli::DatasetRules result = rules();
  result.rows = rows;
  result.format = format;
  return result;
}

cli::Dataset dataset_in(const std::string& name, std::string_view bytes, const cli::DatasetRules& given = rules()) {
  const support::ScratchFolder folder;
  support::write_file(folder / name, bytes);
  cli::TextInput input(folder / name);
  return cli::read_dataset(input, given);
}

Rows sequences_in(const std::string& name, std::string_view bytes, const cli::DatasetRules& given = rules()) {
  return dataset_in(name, bytes, given).sequences;
}

Rows rows_of(std::initializer_list<std::string> texts) {
  Rows rows;
  for (const std::string& text : texts) rows.emplace_back(rules().encode(text, true)).push_back(end_token);
  return rows;
}

Ids joined(const Rows& rows) {
  Ids ids;
  for (const Ids& row : rows) ids.insert(ids.end(), row.begin(), row.end());
  return ids;
}

/// A row of the ids 5, 6, 7, 8 with more columns.
std::string row_with(const std::string& columns) { return R"({"input_ids": [5, 6, 7, 8], )" + columns + "}"; }

}  // namespace

TEST_CASE("plain text is cut into windows, whatever its line ends") {
  const Rows windows{{'A', 'B', '\n', '\n'}, {'C', 'D', 'E', '\n'}, {'F', 'G'}};
  for (const char* text : {"AB\n\nCDE\nFG", "AB\r\n\r\nCDE\r\nFG", "AB\r\rCDE\rFG", "\uFEFFAB\n\nCDE\nFG"}) {
    CHECK(sequences_in("book.txt", text, rules(4)) == windows);
  }
  CHECK(sequences_in("book.txt", "{ABCD", rules(4)) == Rows{{'{', 'A', 'B', 'C'}});
  CHECK(sequences_in("book.json", "{\"A", with({}, "text")) == Rows{{'{', '"', 'A'}});
}

TEST_CASE("characters and line ends may lie across two pieces") {
  for (std::size_t before = 0; before < 10; ++before) {
    const std::string start(cli::TextInput::piece_bytes - before, 'a');
    const support::ScratchFolder folder;
    support::write_file(folder / "text", start + "\r\n\U0001F600\r\nz");
    CHECK((cli::TextInput(folder / "text").read_all() == start + "\n\U0001F600\nz"));
  }
}

TEST_CASE("a text of several pieces has the ids of the whole") {
  // As real tokenizers do, this one looks beyond a character, treats the start apart, and wraps the text.
  cli::DatasetRules words = rules(7);
  words.encode = [](std::string_view text, bool add_special_tokens) {
    Ids ids{1000};
    for (const char letter : text) letter == ' ' ? ids.push_back(10) : void(ids.back() += 1 + (letter & 1));
    if (add_special_tokens) ids.insert(ids.begin(), 1), ids.push_back(end_token);
    return ids;
  };
  std::string text;
  for (std::size_t word = 0; text.size() < 5 * cli::TextInput::piece_bytes / 2; ++word) {
    text += "\u00E9\u4E2D" + std::to_string(word * word) + " ";
  }
  Ids whole = words.encode(text, true);
  if (whole.size() % 7 == 1) whole.pop_back();  // A last window of one token predicts nothing.
  const Rows windows = sequences_in("book.txt", text, words);
  CHECK((joined(windows) == whole));
  CHECK(windows.size() == (whole.size() + 6) / 7);
}

TEST_CASE("what is not UTF-8 text is refused, with its line") {
  const std::map<std::string, std::string> faults{{"caf\xE9 au lait", "not UTF-8"},
                                                  {"cut \xE4\xB8", "not UTF-8"},
                                                  {"\xED\xA0\x80", "not UTF-8"},
                                                  {"\xC0\xAF", "not UTF-8"},
                                                  {"a\0b\0"s, "NUL"}};
  for (const auto& fault : faults) {
    for (const std::string name : {"book.txt", "rows.jsonl", "rows.csv"}) {
      check_fails<ts::FileError>([&] { sequences_in(name, "AB\r\n\r" + fault.first); },
                                 {name + ", line 3", fault.second});
    }
  }
  check_fails<ts::FileError>(
      [] { sequences_in("late.txt", std::string(cli::TextInput::piece_bytes + 9, '\n') + "\xFF"); },
      {"late.txt, line 1048586"});
  check_fails<ts::FileError>([] { sequences_in("a.txt", "version https://git-lfs.github.com/spec/v1\n"); },
                             {"git lfs"});
  check_fails<ts::FileError>([] { cli::TextInput input("/"); }, {"cannot read /", "directory"});
}

TEST_CASE("JSON gives the same rows in lines, in an array, and indented") {
  for (const char* text :
       {"{\"text\": \"a}\\\"\"}\n{\"text\": \"\"}\n{\"text\": null}\n{\"text\": \"\\\\\", \"x\": NaN}",
        "\uFEFF\r\n{\"text\": \"a}\\\"\"}\r\n \t\r\n\uFEFF{\"text\": \"\\\\\", \"input_ids\": null}\r\n",
        R"([{"text":"a}\"","x":[{"y":[]}]},{"text":"\\"}])",
        "[\n  {\n    \"text\": \"a}\\\"\"\n  },\n  {\n    \"text\": \"\\\\\"\n  }\n]\n",
        "{\n  \"text\": \"a}\\\"\"\n}\n{\n  \"text\": \"\\\\\"\n}\n"}) {
    for (const char* name : {"rows.jsonl", "ROWS.JSON", "63"})
      CHECK(sequences_in(name, text) == rows_of({"a}\"", "\\"}));
  }
  CHECK(sequences_in("rows.jsonl", R"({"text": "ABCDE"} {"input_ids": [1, 2, 3, 4, 5, 6.0]})", rules(4)) ==
        Rows{{'A', 'B', 'C', 'D'}, {'E', end_token}, {1, 2, 3, 4, 5, 6}});
  CHECK(sequences_in("rows.jsonl", R"({"Body": "b", "text": "t", "prompt": "p"})", with({.column = "Body"})) ==
        rows_of({"b"}));
}

TEST_CASE("a table gives the cells that Python's csv module reads") {
  for (const char* text : {"id,text\n1,\"a, \"\"b\"\"\"\n2,\"c\nd\"\n3,5\" e \n",
                           "\uFEFFID;Text\r\n1;\"a, \"\"b\"\"\"\r\n\r\n;\r\n2;\"c\r\nd\"\r\n3;5\" e ",
                           "sep=|\n\"text\"|id\na, \"b\"|1\n\"c\nd\"|\n|9\n5\" e |3|\n",
                           "\n\t\n\tTEXT\n0\ta, \"b\"\n1\t\"c\nd\"\n\tTEXT\n2\t5\" e \n",
                           "text\n\"a, \"\"b\"\"\"\n\"c\nd\"\n\"\"\n5\" e \n"}) {
    INFO(std::string(text));
    const Rows expected = rows_of({"a, \"b\"", "c\nd", "5\" e "});
    CHECK(sequences_in("rows.csv", text) == expected);
    CHECK(sequences_in("rows.tsv", text) == expected);
    CHECK(sequences_in("63", text, with({}, "csv")) == expected);
    check_fails<ts::FileError>([&] { sequences_in("63", text); }, {"starts like a table", "--format"});
  }
  CHECK(sequences_in("rows.csv", "id, text\n1, \"a, b\"\n2, c\n") == rows_of({"a, b", "c"}));
  CHECK(sequences_in("63", "text,body\na,b\n", with({.column = "Body"})) == rows_of({"b"}));
  CHECK(sequences_in("rows.csv", "input_ids,attention_mask,weight\n\"[5, 6, 0]\",\"[1, 1, 0]\",1.0\n") == Rows{{5, 6}});
}

TEST_CASE("a table that cannot be read for sure is refused") {
  const std::map<std::string, std::string> faults{
      {"id,body\n1,a\n", R"(line 1 should be a header with the column "text", but is "id,body")"},
      {"text,Text\na,b\n", "line 1 has two columns"},
      {"text,a;text\n", "line 1 is a header for each"},
      {"text\na\nb, c\n", "line 3 has 2 cells"},
      {"id,text\n1,\"a\nb\"\nc\n", "line 4 has 1 cells"},
      {"id,text\n1,\"a\n2,b\n", "line 2 opens a quote"},
      {"id\ttext\n1\t\"a\" b\n2\t\"c\"\n", "line 2 has a cell that goes on"},
      {"text,Weight\na,2\n", "line 2 has \"weight\""}};
  for (const auto& fault : faults) {
    check_fails<ts::Error>([&] { sequences_in("rows.csv", fault.first); }, {"rows.csv, " + fault.second});
  }
}

TEST_CASE("a bad row is named by its line") {
  const std::map<std::string, std::string> faults{{R"({"input_ids": [1, 2)", "not valid JSON"},
                                                  {"{\"text\": \"a\n{\"text\": \"b\"}", "not valid JSON"},
                                                  {R"([{"text": "a"})", "never closed"},
                                                  {R"([{"text": "a"} {"text": "b"}])", "comma"},
                                                  {R"({"content": "AB"})", R"(among its columns "content")"},
                                                  {R"({"text": 5})", "should be a string"},
                                                  {R"([1, 2])", "object"},
                                                  {R"({"input_ids": []})", "list of integers"},
                                                  {R"({"input_ids": "1, 2"})", "list of integers"},
                                                  {R"({"input_ids": [1, 2.5]})", "item 2"},
                                                  {R"({"input_ids": [1, true]})", "item 2"},
                                                  {R"({"input_ids": [1, 4294967297]})", "item 2"},
                                                  {R"({"input_ids": [1, 999]})", "id 999"}};
  for (const auto& fault : faults) {
    check_fails<ts::Error>([&] { sequences_in("rows.jsonl", "{\"text\": \"AB\"}\r\n\r\n" + fault.first); },
                           {"rows.jsonl, line 3", fault.second});
  }
  for (const char* text : {"", "\r\n\r\n", R"({"input_ids": [1]})"}) {
    check_fails<ts::FileError>([&] { sequences_in("data", text); }, {"data has no sequence"});
  }
}

TEST_CASE("columns that change nothing pass, and tokens after the last that counts are dropped") {
  for (const char* columns :
       {R"("labels": [-100, 6, 7, 8], "shift_labels": [6, 7, 8, -100])", R"("attention_mask": [true, 1, 1.0, 1])",
        R"("position_ids": [0, 1, 2, 3], "seq_lengths": [4], "cu_seqlens": [0, 4])",
        R"("token_type_ids": [0, 0, 0, 0])", R"("completion_mask": [0, 1, 1, 1], "loss_mask": [1, 1, 1, 1])",
        R"("weight": 1.0, "loss_weights": [1, 1, 1, 1])",
        R"("labels": null, "images": [], "length": 4, "text": "a", "messages": [{"role": "user"}])"}) {
    INFO(std::string(columns));
    CHECK(sequences_in("rows.jsonl", row_with(columns)) == Rows{{5, 6, 7, 8}});
  }
  for (const char* columns :
       {R"("labels": [5, 6, 7, -100])", R"("shift_labels": [6, 7, -100, -100])", R"("assistant_masks": [1, 1, 1, 0])",
        R"("attention_mask": [true, true, true, false], "position_ids": [0, 1, 2, 0], "labels": [5, 6, 7, -100])"}) {
    INFO(std::string(columns));
    CHECK(sequences_in("rows.jsonl", row_with(columns)) == Rows{{5, 6, 7}});
  }
  CHECK(sequences_in("rows.jsonl", R"({"text": "a", "label": 3, "prompt": "", "weight": 1})") == rows_of({"a"}));
}

TEST_CASE("masks become labels, and a packed row becomes its sequences") {
  for (const char* columns : {R"("labels": [-100, -100, 7, 8])", R"("shift_labels": [-100, 7, 8, -100])",
                              R"("completion_mask": [0, 0, 1, 1])", R"("assistant_masks": [1, 0, 1, 1])"}) {
    INFO(std::string(columns));
    const Ids labels = dataset_in("rows.jsonl", row_with(columns)).labels.at(0);
    CHECK(Ids(labels.begin() + 1, labels.end()) == Ids{-100, 7, 8});
  }
  for (const char* columns :
       {R"("position_ids": [0, 1, 0, 1])", R"("seq_lengths": [2, 2])", R"("cu_seq_lens_q": [0, 2, 4])"}) {
    INFO(std::string(columns));
    CHECK(sequences_in("rows.jsonl", row_with(columns)) == Rows{{5, 6}, {7, 8}});
  }
}

TEST_CASE("a column that would change the loss is refused by name") {
  for (const std::string columns :
       {R"("labels": [6, 7, 8, 9])", R"("labels": [5, 6, 7])", R"("label_ids": [-100, -100, 7, 8])",
        R"("label": [-100, -100, 7, 8])", R"("labels": [5, 6, 7, 8], "attention_mask": [1, 1, 1, 0])",
        R"("shift_labels": [6, 7, 8, 9])", R"("attention_mask": [0, 1, 1, 1])", R"("attention_mask": [1, 1, 2, 2])",
        R"("position_ids": [0, 1, 3, 4])", R"("loss_mask": [1, 1, 1, 0])", R"("weight": 0.5)",
        R"("weights": [1, 1, 2, 1])", R"("token_type_ids": [0, 0, 1, 1])", R"("decoder_input_ids": [0, 5])",
        R"("pixel_values": [0.5])", R"("target_logprobs": [[0]])"}) {
    check_fails<ts::Error>([&] { sequences_in("rows.jsonl", row_with(columns)); },
                           {"rows.jsonl, line 1", columns.substr(0, columns.find(':'))});
  }
  check_fails<ts::Unsupported>(
      [] {
        sequences_in("rows.jsonl", row_with(R"("token_type_ids": [0, 0, 0, 0])"), with({.embeds_token_types = true}));
      },
      {"token_type_ids"});
  for (const std::string columns : {R"("chosen": "a")", R"("prompt": "a")", R"("completion": "a")", R"("labels": [1])",
                                    R"("completion_mask": [0, 1])"}) {
    const std::string row = R"({"text": "ab", )" + columns + "}";
    check_fails<ts::Unsupported>([&] { sequences_in("rows.jsonl", row); }, {columns.substr(0, columns.find(':'))});
    CHECK(sequences_in("rows.jsonl", row, with({.column = "text"})) == rows_of({"ab"}));
  }
}

TEST_CASE("with an encoder, the labels are the target, and both lose their padding") {
  const cli::DatasetRules t5 = with({.decoder_start = 0});
  const cli::Dataset data = dataset_in("rows.jsonl", row_with(R"("attention_mask": [1, 1, 1, 0], "labels": [9, 1, -100],
      "decoder_input_ids": [0, 9, 1], "decoder_attention_mask": [1, 1, 0])"),
                                       t5);
  CHECK(data.sources == Rows{{5, 6, 7}});
  CHECK(data.sequences == Rows{{9, 1}});
  for (const std::string columns :
       {R"("labels": [-100, 1])", R"("decoder_input_ids": [9, 1], "labels": [9, 1])",
        R"("decoder_attention_mask": [1, 0], "labels": [9, 0])", R"("loss_mask": [0, 1], "labels": [9, 1])"}) {
    check_fails<ts::Unsupported>([&] { dataset_in("rows.jsonl", row_with(columns), t5); },
                                 {columns.substr(0, columns.find(':'))});
  }
  check_fails<ts::FileError>(
      [&] { dataset_in("rows.jsonl", row_with(R"("labels": [1])") + "\n" + row_with(R"("x": 1)"), t5); },
      {"line 2 lacks \"labels\""});
}

}  // namespace readers_test
