// A tiny model with a chat template.
#pragma once

#include <string>

#include "support/llama_folder.hpp"

namespace support {

/// Its prompt ends with the last byte of the last message, or after "?" with the number of messages. It answers:
///   "r": with the reasoning "h" and then "A"     "c": with a call of `now`     "é": "E"     "~": dots without end
///   one, two or three messages: "X", "Y" or "Z"
/// Only the template and the tokenizer know of its end token.
class ChatFolder : public BigramFolder {
 public:
  static constexpr tensorshard::TokenId think = 257, end_think = 258, call = 259;

  ChatFolder() {
    std::string tokenizer = read_file(*this / "tokenizer.json");
    tokenizer.insert(tokenizer.find("}]") + 1, R"(, {"id": 257, "content": "<think>", "special": true},
        {"id": 258, "content": "</think>", "special": true},
        {"id": 259, "content": "<tool_call>{\"name\": \"now\", \"arguments\": {}}</tool_call>", "special": false})");
    write_file(*this / "tokenizer.json", tokenizer);
    write_file(
        *this / "chat_template.jinja",
        "{# It writes </think> and <tool_call>. #}{% for tool in tools or [] %}[{{ tool.function.name }}]{% endfor %}"
        "{% for message in messages %}{{ message.role }}:{{ message.content }}"
        "{% for call in message.tool_calls or [] %}{{ call.function.arguments | tojson }}{% endfor %}"
        "<|endoftext|>{% endfor %}{% if add_generation_prompt %}assistant:"
        "{{ messages | length if messages[-1].content == '?' else messages[-1].content[-1:] }}{% endif %}");
    const auto answer = [&](std::initializer_list<tensorshard::TokenId> ids) {
      for (const auto* id = ids.begin(); id != ids.end(); ++id) follow(*id, id + 1 == ids.end() ? end_of_text : id[1]);
    };
    answer({'r', think, 'h', end_think, 'A'});
    answer({'c', call});
    answer({0xA9, 'E'});
    answer({'1', 'X'});
    answer({'2', 'Y'});
    answer({'3', 'Z'});
    recite("~..");
    save(R"("eos_token_id": 0, "max_position_embeddings": 400,)");
  }
};

}  // namespace support
