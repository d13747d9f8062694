// What reaches a terminal, and the causes that are given for a wrong model.
#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "cli/helpers.hpp"

namespace cli_test {

inline std::string shown_on_terminal(const Words& arguments) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0));
  CHECK(run(arguments, "", ">" + shell_word(ptsname(terminal))).status == 0);
  std::string shown;
  std::array<char, 64> bytes{};
  for (ssize_t count = 0; (count = read(terminal, bytes.data(), bytes.size())) > 0;)
    shown.append(bytes.data(), static_cast<std::size_t>(count));
  close(terminal);
  return shown;
}

TEST_CASE("generated control characters are escaped for a terminal, and not for a pipe") {
  support::BigramFolder model;
  model.follow('a', '\033', 5);
  model.follow('\033', 'c', 5);
  const Words arguments{"generate", "--model", model.save(), "--prompt", "a", "--max-new-tokens", "2"};
  CHECK(output_of(arguments) == "\033c\n");
  CHECK(shown_on_terminal(arguments) == "\\u001bc\r\n");
}

TEST_CASE("a terminal sets the results of a batch apart") {
  CHECK(shown_on_terminal(on_reciter("generate", {"--prompt", "a", "--prompt", "d"})) ==
        "==> prompt 1 <==\r\nbcde\r\n\r\n==> prompt 2 <==\r\ne\r\n");
}

TEST_CASE("errors and warnings hold no control characters") {
  check_error(1, on_reciter("plan", {"--set", "hidden_act=\033[2J\n"}), R"(\u001b[2J\u000a)");
  check_error(2, {"\033[2J"}, R"(\u001b[2J)");
  CHECK(contains(run(on_reciter("plan", {"--set", "\033=1"})).err, R"(warning: the override of "\u001b")"));
}

TEST_CASE("a prompt for what is no usable model does not blame the tokenizer") {
  const auto check_cause = [](const char* file, std::string_view contents, std::string_view cause) {
    const support::ScratchFolder folder;
    support::write_file(folder / file, contents);
    check_error(1, {"generate", "--model", folder.path(), "--prompt", "a"}, cause);
  };
  check_cause("model.gguf", "GGUF", "model.gguf is cut short");
  check_cause("adapter_config.json", "{}", "PEFT adapter");
  check_cause("config.json", R"({"model_type": "clip"})", "of type \"clip\"");
}

TEST_CASE("a flag keeps the spelling of a special token as text") {
  Words arguments = on_reciter("tokenize", {"--prompt", "<|endoftext|>"});
  CHECK(json_lines(arguments)[0] == Json{256});
  arguments.emplace_back("--split-special-tokens");
  CHECK(json_lines(arguments)[0].size() == 13);
}

}  // namespace cli_test
