// A chat template in each of its places, rendered for the messages, tools and variables in conversation.json.
#include "fuzz/target.hpp"
#include "tensorshard/text/chat_template.hpp"

namespace fuzz::templates {

namespace ts = tensorshard;
using Json = nlohmann::ordered_json;

std::vector<Folder> seeds() {
  Json cases = Json::parse(sample_file("text/templates.json"));
  const Json texts = std::move(cases["texts"]);
  for (const char* unused : {"texts", "ids", "prompt", "turns"}) cases.erase(unused);
  const std::string conversation = cases.dump();
  std::vector<Folder> all;
  for (const Json& row : texts) all.push_back({{"chat_template.jinja", row[0]}, {"conversation.json", conversation}});
  all.push_back(
      {{"tokenizer_config.json", R"({"bos_token": {"content": "<s>"}, "extra_special_tokens": {"a_token": "a"},
                     "chat_template": [{"name": "tool_use", "template": "{{ bos_token }}{{ a_token }}"}]})"},
       {"conversation.json", conversation}});
  return all;
}

void run(const fs::path& folder) {
  const ts::ChatTemplate chat(folder);
  const std::string text = ts::detail::read_file(folder / "conversation.json");
  Json conversation = Json::parse(ts::detail::standard_json(text, "the conversation"), nullptr, false);
  if (!conversation.is_object()) return;
  const ts::TemplateOptions options{.tools = conversation["tools"], .variables = conversation["variables"]};
  require(ts::detail::text::is_utf8(chat.render(conversation["messages"], options)), "a prompt is UTF-8");
}

const bool is_set = set_target({seeds, run});

}  // namespace fuzz::templates
