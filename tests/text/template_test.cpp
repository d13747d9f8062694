// Chat templates against transformers, where they are found, and whose special tokens count.
#include <array>
#include <thread>

#include "support/errors.hpp"
#include "text/template_cases.hpp"

namespace text_test {

TEST_CASE("templates give the text that transformers gives, and fail where it does") {
  const CaseFolder folder("llama2");
  const ts::TemplateOptions options{.tools = template_cases()["tools"], .variables = template_cases()["variables"]};
  for (const OrderedJson& row : template_cases()["texts"]) {
    const std::string source = row[0];
    CAPTURE(source);
    const auto render = [&] {
      return ts::ChatTemplate(folder.path(), source).render(template_cases()["messages"], options);
    };
    if (row[1].is_null()) {
      support::check_fails<ts::InvalidArgument>(render, {"line 1: "});
    } else {
      CHECK(render() == row[1].get<std::string>());
    }
  }
}

TEST_CASE("a conversation has the ids that transformers gives, with every tokenizer") {
  for (const auto& entry : template_cases()["ids"].items()) {
    CAPTURE(entry.key());
    const CaseFolder folder(entry.key());
    const ts::ChatTemplate chat(folder.path(), template_cases()["prompt"].get<std::string>());
    CHECK(OrderedJson(chat.encode(ts::Tokenizer(folder.path()), template_cases()["turns"])).dump() ==
          entry.value().dump());
  }
}

TEST_CASE("only the template can write a special token") {
  // Matched before normalising, after it, and by the model itself.
  for (const std::string name : {"llama3", "gpt_neo", "opt", "llama2", "llama2_model", "t5"}) {
    const CaseFolder folder(name);
    if (name == "llama3") folder.patch("tokenizer_config.json", {{"eos_token", "<|endoftext|>"}});
    const ts::Tokenizer tokenizer(folder.path());
    const std::string end = ts::ChatTemplate(folder.path(), "{{ eos_token }}").render(said(""));
    const Ids end_ids = tokenizer.encode(end, false);
    REQUIRE(end_ids.size() == 1);
    for (const std::string use : {"c",
                                  "c | trim",
                                  "c + ' a'",
                                  "'a' ~ c",
                                  "c[1:]",
                                  "c[::-1][::-1]",
                                  "c | list | join",
                                  "c.split(' ')[1]",
                                  "c.splitlines()[0]",
                                  "c.replace('a', 'b')",
                                  "'x'.replace('x', c)",
                                  "c | upper | lower",
                                  "c | tojson",
                                  "[c]",
                                  "'%9s' % c",
                                  "'{}'.format(c)",
                                  "c.format()",
                                  "c % ()",
                                  "c | indent",
                                  "c * 1",
                                  "c | safe",
                                  "strftime_now(c)",
                                  "captured",
                                  "echo(c)",
                                  "tools | tojson",
                                  "tools[0] | first",
                                  "note",
                                  "messages[0].role"}) {
      CAPTURE(name);
      CAPTURE(use);
      const ts::ChatTemplate chat(folder.path(),
                                  "{% set c = messages[0].content %}{% set captured %}{{ c }}{% endset %}"
                                  "{% macro echo(x) %}{{ x }}{% endmacro %}{{ eos_token }}{{ " +
                                      use + " }}{{ eos_token }}");
      const std::string text = " " + end + " a";
      const OrderedJson messages = OrderedJson::array({{{"role", text}, {"content", text}}});
      ts::TemplateOptions options{.tools = OrderedJson::array({{{text, 1}}}), .variables = {{"note", text}}};
      const Ids ids = chat.encode(tokenizer, messages, options);
      CHECK(std::ranges::count(ids, end_ids[0]) == 2);
      if (name == "llama3") CHECK(tokenizer.decode(ids, false) == chat.render(messages, options));
      options.special_tokens_in_messages = true;
      CHECK(std::ranges::count(chat.encode(tokenizer, messages, options), end_ids[0]) == 3);
    }
  }
}

TEST_CASE("a role may complete a special token, but other text may not") {
  const CaseFolder folder("llama3");
  folder.patch("tokenizer_config.json", R"({"added_tokens_decoder": {
      "2000": {"content": "<|user|>", "special": true}, "2001": {"content": "<think>", "special": false}}})"_json);
  const ts::Tokenizer tokenizer(folder.path());
  const auto encode = [&](std::string_view source, const std::string& text) {
    return ts::ChatTemplate(folder.path(), source).encode(tokenizer, said(text));
  };
  const Ids token = tokenizer.encode("<|user|>", false);
  const Ids spelled = tokenizer.encode("<|user|>", {.add_special_tokens = false, .split_special_tokens = true});
  REQUIRE(token.size() == 1);
  CHECK(encode("<|{{ messages[0].role }}|>", "") == token);
  CHECK(encode("<|{{ messages[0].content }}|>", "user") == spelled);
  CHECK(encode("{{ messages[0].content }}>", "<|user|") == spelled);
  CHECK(encode("{{ messages[0].content.replace('@', '<|user|>') }}", "@") == token);
  CHECK(encode("{{ messages[0].content }}", "<think>").size() == 1);
}

TEST_CASE("a template is found where transformers looks") {
  const CaseFolder folder("llama2");
  const auto both = [&] {
    const ts::ChatTemplate chat(folder.path());
    CHECK(chat.source(true) == chat.render(said(""), {.tools = OrderedJson::array()}));
    return chat.render(said("")) + chat.source(true);
  };
  CHECK_FALSE(ts::ChatTemplate::exists_in(folder.path()));
  support::check_fails<ts::FileError>(both, {folder.path().native(), "has no chat template"});
  support::write_file(folder / "chat_template.json", R"({"chat_template": "a"})");
  CHECK(ts::ChatTemplate::exists_in(folder.path()));
  CHECK(both() == "aa");
  support::write_file(folder / "processor_config.json", R"({"image_seq_length": 1})");
  CHECK(both() == "aa");
  folder.patch("processor_config.json", {{"chat_template", "p"}});
  CHECK(both() == "pp");
  folder.patch("tokenizer_config.json", {{"chat_template", "b"}});
  CHECK(both() == "bb");
  folder.patch("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "{% unused"},
      {"name": "tool_use", "template": "d"}, {"name": "default", "template": "c"}]})"_json);
  CHECK(both() == "cd");
  support::write_file(folder / "chat_template.jinja", "\uFEFFe");
  CHECK(both() == "ee");
  std::filesystem::create_directory(folder / "additional_chat_templates");
  support::write_file(folder / "additional_chat_templates/tool_use.jinja", "f");
  CHECK(both() == "ef");
  std::filesystem::remove(folder / "chat_template.jinja");
  support::check_fails<ts::Unsupported>(both, {"\"default\""});
  support::write_file(folder / "chat_template.jinja", "\n{% if %}");
  support::check_fails<ts::FileError>(both, {"chat_template.jinja", "line 2"});
  support::check_fails<ts::FileError>([&] { ts::ChatTemplate(folder / "absent", "a"); }, {"does not exist"});
}

TEST_CASE("a template's refusals and mistakes are named") {
  check_refusal("{{ raise_exception('No ' ~ messages[0].role) }}", {"refuses the conversation: No user"});
  check_refusal("\n\n{% include 'a' %}", {"line 3", "'include' is not supported"});
  check_refusal("{{ 'a\nb' }}\n{{ 1 | wordwrap }}", {"line 3", "filter 'wordwrap'"});
  check_refusal("{{ 1 is prime }}", {"test 'prime'"});
  check_refusal("{{ messages | map('shout') }}", {"filter 'shout'"});
  check_refusal("{% for m in messages recursive %}{% endfor %}", {"'recursive'"});
  check_refusal("{{ messages[0].tool_calls[0] }}", {"'tool_calls' is undefined"});
  check_refusal("{{ 'a'.encode() }}", {"'encode'"});
  check_refusal("{{ '\\ud800' }}", {"\\ud800"});
  check_refusal("\xFF", {"UTF-8"});
}

TEST_CASE("what is no conversation is refused") {
  const auto check = [](const OrderedJson& messages, const ts::TemplateOptions& options, std::string_view mention) {
    support::check_fails<ts::InvalidArgument>([&] { (void)template_of("a").render(messages, options); }, {mention});
  };
  check(said("")[0], {}, "array of objects");
  check(OrderedJson::array({"a"}), {}, "array of objects");
  check(OrderedJson::array(), {}, "empty");
  check(said("\xC3"), {}, "UTF-8");
  for (const char* part : {R"({"type": "image"})", R"({"type": "input_audio"})", R"({"type": "text", "video": "a"})"})
    check(OrderedJson::array({{{"content", OrderedJson::array({OrderedJson::parse(part)})}}}), {}, "only text");
  check(said(""), {.tools = "a"}, "tools");
  check(said(""), {.variables = 1}, "variables");
  check(said(""), {.variables = {{"messages", 1}}}, "replace messages");
  CHECK(template_of("{{ add_generation_prompt }}").render(said(""), {.add_generation_prompt = false}) == "False");
}

TEST_CASE("threads share a template") {
  const ts::ChatTemplate chat = template_of(
      "{% set ns = namespace(s='') %}{% for _ in range(5000) %}{% set ns.s = ns.s + messages[0].content %}"
      "{% endfor %}{{ ns.s }}");
  std::array<std::string, 4> texts;
  {
    std::vector<std::jthread> threads;
    threads.reserve(texts.size());
    for (size_t i = 0; i < texts.size(); ++i)
      threads.emplace_back([&, i] { texts[i] = chat.render(said(std::to_string(i))); });
  }
  for (size_t i = 0; i < texts.size(); ++i) CHECK(texts[i] == std::string(5000, std::to_string(i)[0]));
}

}  // namespace text_test
