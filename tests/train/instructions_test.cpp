// What `train` makes of conversations, pairs of texts and labelled texts, with a tokenizer of bytes.
#include "cli/helpers.hpp"
#include "support/encoder_folder.hpp"
#include "train/helpers.hpp"

namespace train_test {
namespace {

using Texts = std::vector<std::string>;

/// For each sequence, the runs of text that count in the loss.
std::vector<Texts> learnt_from(const std::string& name, const std::string& rows,
                               const std::string& chat_template = "") {
  static const support::ChatFolder model;
  const ScratchFolder scratch;
  support::write_file(scratch / name, rows);
  support::write_file(scratch / "template.jinja", chat_template);
  cli_test::Words command{"train", "--model", model.path(), "--data", scratch / name, "--json", "--show-row", "all"};
  if (!chat_template.empty()) command.insert(command.end(), {"--chat-template", scratch / "template.jinja"});
  std::vector<Texts> all;
  for (const Json& line : cli_test::json_lines(command)) {
    Texts& runs = all.emplace_back();
    bool within = false;
    for (const int label : line["labels"]) {
      if (!std::exchange(within, label != ts::ignored_label) && within) runs.emplace_back();
      if (within) runs.back() += label < 256 ? std::string(1, static_cast<char>(label)) : "$";
    }
  }
  return all;
}

}  // namespace

TEST_CASE("the assistant's turns are those of transformers, whether or not the template marks them") {
  for (const auto& record :
       nlohmann::ordered_json::parse(support::read_file(support::data_folder() / "train/masks.json"))) {
    std::string rows, source = record["template"];
    for (const auto& messages : record["conversations"]) rows += R"({"messages": )" + messages.dump() + "}\n";
    const auto wanted = record["learnt"].get<std::vector<Texts>>();
    CAPTURE(source);
    CHECK(Json(learnt_from("rows.jsonl", rows, source)) == Json(wanted));
    for (const std::string_view tag : {"{% generation %}", "{% endgeneration %}"})
      source.erase(source.find(tag), tag.size());
    CHECK(Json(learnt_from("rows.jsonl", rows, source)) == Json(wanted));
  }
}

TEST_CASE("where nothing closes a turn, the start of the next message is learnt in its place") {
  const std::string row = R"({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"},
      {"role": "user", "content": "R"}, {"role": "assistant", "content": "B"}]})";
  CHECK(learnt_from(
            "rows.jsonl", row,
            "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{% endfor %}{{ 'a:' if add_generation_prompt }}") ==
        std::vector<Texts>{{"Au", "Bu"}});
}

TEST_CASE("ShareGPT, Alpaca, and prompts with completions give the same conversation, from JSON or a table") {
  const std::string source = reference("masks.json")[0]["template"];
  const std::map<std::string, std::string> forms{
      {"a.jsonl", R"({"conversations": [{"from": "Human", "value": "Q"}, {"from": "gpt", "value": "A, b"}]})"},
      {"b.json", R"([{"instruction": "Q", "input": "", "output": "A, b"}])"},
      {"b.jsonl", R"({"instruction": null, "input": "Q", "output": "A, b"})"},
      {"c.jsonl", R"({"prompt": [{"role": "user", "content": "Q"}], "completion": "A, b"})"},
      {"d.csv", "Instruction;Context;Response\r\n\r\nQ;;A, b\r\n"}};
  for (const auto& form : forms) {
    CAPTURE(form.first);
    CHECK(learnt_from(form.first, form.second, source) == std::vector<Texts>{{"A, b<end>;"}});
  }
  CHECK(learnt_from("e.tsv", "prompt\tcompletion\n1+1=\t2\n")[0][0].starts_with("2"));
}

TEST_CASE("rows that are truncated, or have nothing to learn, are counted") {
  const support::ChatFolder model;
  const cli_test::Outcome outcome =
      cli_test::run({"train", "--model", model.path(), "--data", "-", "--context", "6", "--show-row", "1"},
                    R"({"prompt": "ab", "completion": "cdefgh"} {"prompt": "abcdefg", "completion": "h"})");
  CHECK(outcome.out == "context  \"ab\"\nlearnt   \"cdef\"\n");
  CHECK_MESSAGE(cli_test::contains(outcome.err, "2 of 2 rows"), outcome.err);
  CHECK_MESSAGE(cli_test::contains(outcome.err, "1 of 2 rows"), outcome.err);
}

}  // namespace train_test
