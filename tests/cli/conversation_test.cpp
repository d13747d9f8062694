// `tokenize` with a conversation.
#include "cli/helpers.hpp"

namespace cli_test {

TEST_CASE("tokenize renders and encodes a conversation") {
  const support::ScratchFolder folder;
  support::write_file(folder / "chat.jinja",
                      "{{ tools | tojson if tools }}\r\n{{- messages[0].content }}<|endoftext|>\r\n");
  support::write_file(folder / "tools.json", "\uFEFF[{\"b\": 1.0,\r\n \"a\": 2}]");
  const auto with = [&](Words words) {
    words.insert(words.end(), {"--messages", "-", "--chat-template", folder / "chat.jinja"});
    return on_reciter("tokenize", words);
  };
  const std::string messages = R"([{"role": "user", "content": "a<|endoftext|>"}])";
  CHECK(output_of(with({"--render", "--tools", folder / "tools.json"}), messages) ==
        R"([{"b": 1.0, "a": 2}]a<|endoftext|><|endoftext|>)");
  CHECK(output_of(with({}), messages) == "[97,60,124,101,110,100,111,102,116,101,120,116,124,62,256]\n");
  CHECK(output_of(with({"--special-tokens-in-messages"}), messages) == "[97,256,256]\n");
}

TEST_CASE("tokenize names what is wrong with a conversation") {
  const support::ScratchFolder folder;
  const std::string file = folder / "messages.json";
  const auto check = [&](const std::string& text, std::string_view mention) {
    support::write_file(file, text);
    check_error(1, on_reciter("tokenize", {"--messages", file}), mention);
  };
  check("[{]", "messages.json is not valid JSON");
  check(R"({"role": "user"})", "array of messages");
  check(std::string(100'000, '['), "64 nested levels");
  check(R"([{"role": "user"}])", "--chat-template FILE");
  check_error(2, on_reciter("tokenize", {"--prompt", "a", "--render"}), "--messages");
  check_error(2, on_reciter("tokenize", {"--messages", file, "--split-special-tokens"}), "--split-special-tokens");
  check_error(2, on_reciter("tokenize", {"--messages", ""}), "empty");
}

}  // namespace cli_test
