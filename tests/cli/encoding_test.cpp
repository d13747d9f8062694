// `embed`, `classify` and `rerank`.
#include <cstring>

#include "cli/helpers.hpp"
#include "support/encoder_folder.hpp"

namespace cli_test {

TEST_CASE("texts give the same vectors as options, lines, JSON rows and a table") {
  const support::EncoderFolder folder("prompts");
  const auto embed = [&](Words more) {
    more.insert(more.begin(), {"embed", "--model", folder.path(), "--dtype", "f32"});
    return more;
  };
  Words prompts{"--json"};
  std::string lines, rows, table = "number,Body\n";
  for (const std::string text : support::encoded("texts")) {
    prompts.insert(prompts.end(), {"--prompt", text});
    lines += text + "\n";
    rows += Json{{"text", text}}.dump() + "\n";
    table += "1," + text + "\n";
  }
  const Json results = json_lines(embed(prompts));
  REQUIRE(results.size() == support::encoded("texts").size());
  for (size_t text = 0; text < results.size(); ++text)
    support::check_close(results[text]["embedding"], support::encoded("prompts")["vectors"][text]);
  CHECK(json_lines(embed({"--json", "--input", "-"}), lines) == results);
  CHECK(json_lines(embed({"--json", "--input", "-"}), rows) == results);
  CHECK(json_lines(embed({"--json", "--input", "-", "--column", "body"}), table) == results);
  support::check_close(json_lines(embed({"--json", "--input", "-", "--prompt-name", "query"}), lines)[0]["embedding"],
                       support::encoded("prompts")["query_vectors"][0]);

  std::string many;
  for (int round = 0; round < 200; ++round) many += lines;  // Several batches.
  CHECK(output_of(embed({"--input", "-", "--output", folder / "out.npy"}), many).empty());
  const std::string file = support::read_file(folder / "out.npy");
  CHECK(contains(file, "(1000, 9)"));
  REQUIRE(file.size() == 128 + sizeof(float) * 1000 * 9);
  for (const size_t row : {0, 501, 999}) {
    std::vector<float> vector(9);
    std::memcpy(vector.data(), &file[128 + row * 9 * sizeof(float)], 9 * sizeof(float));
    CHECK(vector == results[row % results.size()]["embedding"].get<std::vector<float>>());
  }
  CHECK(output_of(embed({"--input", "-", "--output", "/dev/stdout"}), many) == file);
}

TEST_CASE("truncation is reported, and a bad row ends the run after the rows before it") {
  const support::EncoderFolder folder("layers");
  const Words embed{"embed", "--model", folder.path(), "--input", "-", "--json"};
  const Outcome cut = run(embed, "a\na a a a a a a a a\n");
  CHECK(parse_lines(cut.out)[1]["truncated_tokens"] == 3);
  CHECK(contains(cut.err, "1 of 2 texts was truncated to 8 tokens; first, standard input, line 2"));
  const Outcome bad = run(embed, "{\"text\": \"a\", \"id\": 7}\n{\"text\": 3}\n");
  CHECK(bad.status == 1);
  CHECK(parse_lines(bad.out)[0]["id"] == 7);
  CHECK(contains(bad.err, "line 2: \"text\" is not a string"));
}

TEST_CASE("an empty cell has its result, and padding has none") {
  const support::EncoderFolder folder("layers");
  const Words embed{"embed", "--model", folder.path(), "--input", "-", "--json"};
  CHECK(json_lines({"embed", "--model", folder.path(), "--input", "-", "--json", "--format", "csv"},
                   "text\n\"\"\ntext\n\na\n") ==
        json_lines(embed, "{\"text\": \"\"} {\"text\": \"text\"} {\"text\": \"a\"}"));
  const Outcome lines = run(embed, "a\n \na\n\n\t\n");
  CHECK(parse_lines(lines.out) == json_lines(embed, R"({"text": "a"} {"text": ""} {"text": "a"})"));
  CHECK(contains(lines.err, "line 2 is blank"));
  CHECK(json_lines(embed, R"({"input_ids": [2, 5, 3, 0], "attention_mask": [1, 1, 1, 0]})") ==
        json_lines(embed, R"({"input_ids": [2, 5, 3]})"));
}

TEST_CASE("a pre-sharded folder keeps its modules") {
  const support::EncoderFolder folder("layers");
  const support::ScratchFolder out;
  output_of({"shard", "--model", folder.path(), "--tp", "2", "--output", out / "model"});
  CHECK(output_of({"embed", "--model", out / "model", "--prompt", "the RANKS"}) ==
        output_of({"embed", "--model", folder.path(), "--prompt", "the RANKS"}));
}

TEST_CASE("classify and rerank print what the library finds") {
  const std::string query = support::encoded("query");
  const Words texts = support::encoded("texts");
  const auto on = [](const char* command, const std::string& model, Words more, std::string_view input = "") {
    const support::EncoderFolder folder(model);
    more.insert(more.begin(), {command, "--model", folder.path(), "--dtype", "f32", "--json"});
    return json_lines(more, input);
  };
  const Json labels = on("classify", "one of three", {"--prompt", texts[0], "--top", "1"})[0]["labels"];
  CHECK(labels.size() == 1);
  CHECK(labels[0]["label"] == support::encoded("one of three")["labels"][0][0][0]);
  const Json answer = on("classify", "answers", {"--prompt", query, "--pair", texts[0]})[0]["answer"];
  CHECK(answer["text"] == support::encoded("answers")["answers"][0][0]);
  CHECK(on("classify", "answers", {"--input", "-"},
           Json{{"question", query}, {"context", texts[0]}}.dump())[0]["answer"] == answer);

  std::string lines;
  for (const std::string& text : texts) lines += text + "\n";
  const std::vector<float> scores = support::encoded("reranker")["scores"];
  const Json all = on("rerank", "reranker", {"--query", query, "--input", "-"}, lines);
  for (size_t text = 0; text < texts.size(); ++text)
    support::check_close({all.at(text)["score"].get<float>()}, {scores[text]});
  CHECK(on("rerank", "reranker", {"--query", query, "--input", "-", "--top", "1"}, lines) ==
        Json::array({all[std::ranges::max_element(scores) - scores.begin()]}));
}

TEST_CASE("a command refuses a model that cannot do its job") {
  const support::EncoderFolder folder("bare");
  const std::string model = folder.path();
  check_error(1, {"generate", "--model", model, "--prompt", "a"}, "cannot generate");
  check_error(1, {"chat", "--model", model}, "cannot generate");
  check_error(1, {"classify", "--model", model, "--prompt", "a"}, "names no head");
  check_error(1, {"embed", "--model", model, "--ids", "2,99", "--dtype", "f32", "--pooling", "mean"},
              "text 1: token id 99");
  check_error(2, {"embed", "--model", model, "--ids", "2", "--ids", "3", "--type-ids", "0"}, "--type-ids");
  check_error(2, {"rerank", "--model", model, "--prompt", "a"}, "--query");
}

}  // namespace cli_test
