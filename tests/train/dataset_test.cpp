#include "tensorshard/train/dataset.hpp"
#include "compiled/families.hpp"
#include "train/helpers.hpp"

namespace train_test {
namespace {

/// For a model of 101 tokens and 128 positions, with ASCII for a tokenizer and windows of four.
Rows sequences_in(const std::string& file, std::string_view text) {
  const auto encode = [](std::string_view words) {
    if (words.find('\xFF') != std::string_view::npos) throw ts::InvalidArgument("it is not UTF-8");
    std::vector<ts::TokenId> ids(words.begin(), words.end());
    std::ranges::replace(ids, '{', 0);
    return ids;
  };
  const auto model =
      ts::detail::recognize(compiled::families(), ts::Config::parse(sample("gpt2").config.dump(), "gpt2"));
  return ts::detail::training::DataReader::read(text, file, model, {encode, 4, 2}).sequences;
}

}  // namespace

TEST_CASE("plain text is cut into windows, whatever its line ends") {
  const Rows windows{{'A', 'B', '\n', '\n'}, {'C', 'D', 'E', '\n'}, {'F', 'G'}};
  for (const char* text : {"AB\n\nCDE\nFG", "AB\r\n\r\nCDE\r\nFG", "AB\r\rCDE\rFG"}) {
    CHECK(sequences_in("book.txt", text) == windows);
  }
  CHECK(sequences_in("book.txt", "{ABCD") == Rows{{0, 'A', 'B', 'C'}});
}

TEST_CASE("a row of ids is one sequence as it stands, and a row of text gets an end") {
  const std::string lines =
      "\r\n{\"input_ids\": [1, 2, 3, 4, 5, 6.0], \"labels\": [1, 2, 3, 4, 5, 6]}\r\n \t\r\n{\"text\": \"\"}\r\n"
      "{\"input_ids\": null, \"text\": \"ABCDE\"}\r\n{\"input_ids\": [9], \"attention_mask\": [1]}";
  for (const char* file : {"rows.jsonl", "-"}) {
    CHECK(sequences_in(file, lines) == Rows{{1, 2, 3, 4, 5, 6}, {'A', 'B', 'C', 'D'}, {'E', 2}, {9}});
  }
}

TEST_CASE("a bad line is named by its number") {
  const std::map<std::string, std::string> faults{
      {R"({"input_ids": [1, 2)", "not valid JSON"},
      {R"({"content": "AB"})", R"("text")"},
      {R"({"text": 5})", R"("text")"},
      {R"([1, 2])", "object"},
      {R"({"input_ids": []})", "list of token ids"},
      {R"({"input_ids": "1, 2"})", "list of token ids"},
      {R"({"input_ids": [1, 2.5]})", "item 2"},
      {R"({"input_ids": [1, 4294967297]})", "item 2"},
      {R"({"input_ids": [1, -1]})", "token id -1"},
      {R"({"input_ids": [1, 101]})", "token id 101"},
      {Json{{"input_ids", std::vector<int>(129)}}.dump(), "129 tokens"},
      {R"({"input_ids": [1, 2], "labels": [-100, 2]})", "labels"},
      {R"({"input_ids": [1, 0], "attention_mask": [1, 0]})", "attention_mask"}};
  for (const auto& fault : faults) {
    check_fails<ts::Error>([&] { sequences_in("rows.jsonl", "{\"text\": \"AB\"}\r\n\r\n" + fault.first); },
                           {"rows.jsonl, line 3", fault.second});
  }
  check_fails<ts::FileError>([] { sequences_in("book.txt", "AB\n\nC\xFF\n"); }, {"book.txt, line 3", "UTF-8"});
  for (const char* text : {"", "\r\n\r\n", R"({"input_ids": [1]})"}) {
    check_fails<ts::FileError>([&] { sequences_in("data", text); }, {"data has no sequence"});
  }
}

}  // namespace train_test
