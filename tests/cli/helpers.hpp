// Running the built program, offline and with an empty hub cache.
#pragma once

#include <doctest/doctest.h>
#include <sys/wait.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/chat_folder.hpp"

namespace cli_test {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

inline bool contains(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

inline std::string shell_word(const std::string& text) {
  std::string word = " '";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

/// `redirection` comes last, so it overrides. `program` may start with a launcher.
inline Outcome run(const Words& arguments, std::string_view input = "", const std::string& redirection = "",
                   const Words& program = {TENSORSHARD_PROGRAM}) {
  const support::ScratchFolder folder;
  support::write_file(folder / "in", input);
  std::string line = "cd" + shell_word(folder.path()) + " && HF_HUB_OFFLINE=1 HF_HUB_CACHE=hub";
  for (const std::string& word : program) line += shell_word(word);
  for (const std::string& argument : arguments) line += shell_word(argument);
  const int status = std::system((line + " <in >out 2>err " + redirection).c_str());
  REQUIRE(WIFEXITED(status));
  return {WEXITSTATUS(status), support::read_file(folder / "out"), support::read_file(folder / "err")};
}

inline std::string output_of(const Words& arguments, std::string_view input = "") {
  const Outcome outcome = run(arguments, input);
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  return outcome.out;
}

/// An array of the values in `out`, one to a line.
inline Json parse_lines(const std::string& out) {
  REQUIRE(out.ends_with('\n'));
  Json lines = Json::array();
  for (std::size_t start = 0; start < out.size(); start = out.find('\n', start) + 1) {
    lines.push_back(Json::parse(out.substr(start, out.find('\n', start) - start)));
  }
  return lines;
}

inline Json json_lines(const Words& arguments, std::string_view input = "") {
  return parse_lines(output_of(arguments, input));
}

/// The program must print nothing but one line of error, which has `mention`.
inline void check_error(int status, const Words& arguments, std::string_view mention) {
  const Outcome outcome = run(arguments);
  INFO(Json(arguments).dump(-1, ' ', false, Json::error_handler_t::replace), " printed ", outcome.err);
  CHECK(outcome.status == status);
  CHECK(outcome.out.empty());
  CHECK(outcome.err.starts_with("error: "));
  CHECK(outcome.err.find('\n') + 1 == outcome.err.size());
  CHECK(contains(outcome.err, mention));
}

/// A model that says "abcde" and ends, each token with a logit of 5 where all others have 0.
inline std::string reciter() {
  static const struct Folder : support::BigramFolder {
    Folder() {
      for (const char letter : {'a', 'b', 'c', 'd'}) follow(letter, letter + 1, 5);
      follow('e', end_of_text, 5);
      save(R"("eos_token_id": 256,)");
    }
  } folder;
  return folder.path();
}

inline Words on_reciter(const std::string& command, Words arguments) {
  arguments.insert(arguments.begin(), {command, "--model", reciter()});
  return arguments;
}

inline Words on_talker(const std::string& command, Words arguments) {
  static const support::ChatFolder folder;
  arguments.insert(arguments.begin(), {command, "--model", folder.path()});
  return arguments;
}

}  // namespace cli_test
