// `chat`, and `generate` with messages and rows.
#include <poll.h>
#include <pty.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "cli/helpers.hpp"

namespace cli_test {

/// The program on a terminal of its own, in a locale that knows no UTF-8.
class Session {
 public:
  explicit Session(const Words& arguments) {
    std::string line = "LC_ALL=C TERM=vt100 EDITRC=/dev/null exec" + shell_word(TENSORSHARD_PROGRAM);
    for (const std::string& argument : arguments) line += shell_word(argument);
    const winsize size{24, 80, 0, 0};
    child_ = forkpty(&terminal_, nullptr, nullptr, &size);
    if (child_ == 0) _exit(execl("/bin/sh", "sh", "-c", line.c_str(), nullptr));
    REQUIRE(child_ > 0);
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    if (child_ > 0 && kill(child_, SIGKILL) == 0) waitpid(child_, nullptr, 0);
    close(terminal_);
  }

  void type(std::string_view keys) const { REQUIRE(write(terminal_, keys.data(), keys.size()) > 0); }

  /// Returns what was shown, up to the end of `text`.
  std::string await(std::string_view text) {
    while (!contains(shown_, text)) {
      pollfd ready{terminal_, POLLIN, 0};
      std::array<char, 4096> bytes{};
      const ssize_t count = poll(&ready, 1, 60'000) == 1 ? read(terminal_, bytes.data(), bytes.size()) : 0;
      REQUIRE_MESSAGE(count > 0, "no \"", std::string(text), "\" in: ", shown_);
      shown_.append(bytes.data(), static_cast<std::size_t>(count));
    }
    const std::size_t end = shown_.find(text) + text.size();
    return std::exchange(shown_, shown_.substr(end)).substr(0, end);
  }

  /// The editor shows its prompt a moment before it takes the keys from the terminal's own editing.
  std::string await_prompt() {
    std::string shown = await("\n> ");
    for (termios mode{}; tcgetattr(terminal_, &mode) == 0 && (mode.c_lflag & ICANON) != 0;) usleep(1000);
    return shown;
  }

  std::string ask(const std::string& keys) {
    type(keys + "\r");
    return await_prompt();
  }

  int leave() {
    type("\x04");
    int status = 0;
    waitpid(std::exchange(child_, 0), &status, 0);
    return status;
  }

 private:
  int terminal_ = -1;
  pid_t child_ = 0;
  std::string shown_;
};

TEST_CASE("chat edits lines, remembers them and the conversation, and outlasts Ctrl-C") {
  Session session(on_talker("chat", {"--set", "max_position_embeddings=1000000"}));
  session.await_prompt();
  CHECK(contains(session.ask("?"), "\nX\r\n"));
  CHECK(contains(session.ask("\033[A"), "\nZ\r\n"));  // The up arrow.
  CHECK(contains(session.ask("éé\x7f"), "\nE\r\n"));
  const std::string reasoned = session.ask("r");
  CHECK(contains(reasoned, "\033[2mh\033[0m"));
  CHECK(contains(reasoned, "A\r\n"));

  session.ask("/clear");
  session.type("~\r");
  session.await("...");
  session.type("\x03");
  session.await_prompt();
  CHECK(contains(session.ask("?"), "\nZ\r\n"));
  CHECK(session.leave() == 0);
}

TEST_CASE("chat says when the context is full, and goes on") {
  Session session(on_talker("chat", {}));
  session.await_prompt();
  CHECK(contains(session.ask("~"), "cut off, since the context is full"));
  CHECK(contains(session.ask("?"), "no room in the model's context of 400; /clear"));
  session.ask("/clear");
  CHECK(contains(session.ask("?"), "\nX\r\n"));
  CHECK(session.leave() == 0);
}

TEST_CASE("piped input is one question, and reasoning stays out of the answer") {
  const Outcome outcome = run(on_talker("chat", {}), "?\r\nr\r\n");
  CHECK(outcome.out == "A\n");
  CHECK(outcome.err == "h\n\n");
  CHECK(output_of(on_talker("chat", {"--system", "Be brief."}), "?\n") == "Y\n");
  check_error(1, on_talker("chat", {}), "no question");
  check_error(1, on_reciter("chat", {}), "no chat template");
}

TEST_CASE("generate takes a chat as prompts or as messages, with tools") {
  CHECK(output_of(on_talker("generate", {"--chat", "--prompt", "r", "--prompt", "?", "-n", "2"})) == "A\nA\nX\nX\n");
  CHECK(output_of(on_talker("generate", {"--chat", "--prompt", "?", "--system", ""})) == "Y\n");
  CHECK(output_of(on_talker("generate", {"--chat", "--prompt", "~"})).size() > 300);

  const support::ScratchFolder folder;
  support::write_file(folder / "tools.json", R"([{"type": "function", "function": {"name": "now"}}])");
  Words calling = on_talker("generate", {"--messages", "-", "--tools", folder / "tools.json"});
  const std::string messages = R"([{"role": "user", "content": "c"}])";
  CHECK(output_of(calling, messages) == "now {}\n");
  calling.emplace_back("--json");
  const Json result = json_lines(calling, messages)[0];
  CHECK(result["text"] == "");
  CHECK(result["tool_calls"][0]["function"] == Json{{"name", "now"}, {"arguments", "{}"}});

  check_error(2, on_talker("generate", {"--prompt", "a", "--system", "b"}), "--system needs --chat");
  check_error(2, on_talker("generate", {"--ids", "1", "--chat"}), "--chat");
}

TEST_CASE("generate has logprobs, choices, penalties and schemas") {
  const Json token = json_lines(on_reciter("generate", {"--prompt", "a", "--logprobs", "2"}))[0]["logprobs"][0];
  const double others = -std::log(std::exp(5.0) + 259);
  CHECK(token["token"] == "b");
  CHECK(token["logprob"].get<double>() == doctest::Approx(5 + others));
  CHECK(token["top"][1]["logprob"].get<double>() == doctest::Approx(others));

  const Words hot{"--prompt", "a", "--temperature", "5", "--seed", "1", "--max-new-tokens", "4", "-n", "2", "--json"};
  const Json choices = json_lines(on_reciter("generate", hot))[0]["choices"];
  CHECK(choices.at(0)["ids"] != choices.at(1)["ids"]);
  CHECK(output_of(on_reciter("generate", {"--prompt", "a", "--temperature", "5", "--min-p", "0.5"})) == "bcde\n");
  // A dot has a logit of 30, and the end token is the first of those that have 0.
  const auto dots = [](const char* flag, const char* penalty) {
    return json_lines(on_talker("generate", {"--prompt", "~", flag, penalty, "--json"}))[0]["ids"];
  };
  CHECK(dots("--presence-penalty", "31") == Json{'.', 0});
  CHECK(dots("--frequency-penalty", "11") == Json{'.', '.', '.', 0});
  CHECK(Json::parse(output_of(on_reciter("generate", {"--prompt", "a", "--schema", "-"}), R"({"const": 12})")) == 12);
}

TEST_CASE("rows come out in order, and a bad one costs the others nothing") {
  const std::string rows =
      "\xEF\xBB\xBF"
      R"({"id": "slow", "prompt": "~", "max_tokens": 50, "note": 1})"
      "\r\n\r\n"
      R"({"id": 7, "messages": [{"role": "user", "content": "r"}], "note": 2, "stop": null}
{"prompt": [49], "max_new_tokens": 1.0, "n": 2, "logprobs": 0}
{"prompt": "~", "schema": {"const": 12}, "max_tokens": 2}
{"prompt": "a
{"id": "hot", "prompt": "a", "temperature": "high"}
{"prompt": [260]}
{"text": "a"}
{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}
)"
      "{\"prompt\": \"caf\xE9\"}\n"
      R"({"prompt": "2", "max_tokens": 1})";
  const Outcome outcome = run(on_talker("generate", {"--input", "-"}), rows);
  CHECK(outcome.status == 1);
  CHECK(contains(outcome.err, "6 of 11 rows failed"));
  CHECK(contains(outcome.err, "\"note\" is ignored"));
  CHECK(outcome.err.find("note") == outcome.err.rfind("note"));
  const Json results = parse_lines(outcome.out);
  REQUIRE(results.size() == 11);
  CHECK(results[0]["id"] == "slow");
  CHECK(results[0]["text"] == std::string(50, '.'));
  CHECK(results[1] == Json{{"id", 7},
                           {"ids", {257, 'h', 258, 'A', 256}},
                           {"text", "A"},
                           {"reasoning", "h"},
                           {"finish_reason", "end_token"}});
  CHECK(results[2]["choices"][1]["logprobs"][0]["token"] == "X");
  CHECK(results[3]["text"] == "12");
  const Words errors{"line 6: the row is not valid JSON",
                     "line 7: temperature must be",
                     "260",
                     "prompt or messages",
                     "no images",
                     "UTF-8"};
  for (std::size_t index = 0; index < errors.size(); ++index)
    CHECK_MESSAGE(contains(results[4 + index].value("error", ""), errors[index]), results[4 + index].dump());
  CHECK(results[5]["id"] == "hot");
  CHECK(results[10]["text"] == "Y");

  const Outcome array = run(on_talker("generate", {"--input", "-"}), "[\n{\"prompt\": \"a\"}\n]");
  CHECK(array.status == 1);
  CHECK(contains(array.err, "is not JSON Lines"));
  check_error(1, on_talker("generate", {"--input", "-"}), "has no rows");
}

TEST_CASE("there may be more rows than are held at once") {
  std::string rows;
  for (int id = 0; id < 2500; ++id) rows += Json{{"id", id}, {"prompt", id % 2 == 0 ? "a" : "d"}}.dump() + "\n";
  const Json results = json_lines(on_reciter("generate", {"--input", "-"}), rows);
  REQUIRE(results.size() == 2500);
  for (int id = 0; id < 2500; ++id)
    REQUIRE((results[id]["id"] == id && results[id]["text"] == (id % 2 == 0 ? "bcde" : "e")));
}

}  // namespace cli_test
