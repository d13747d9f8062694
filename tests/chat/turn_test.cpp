// From messages to a reply, with a model whose answers are known.
#include <doctest/doctest.h>

#include <thread>

#include "support/chat_folder.hpp"
#include "support/errors.hpp"
#include "tensorshard/models/llama.hpp"
#include "tensorshard/text/pipeline.hpp"

namespace turn_test {

namespace ts = tensorshard;
using Json = nlohmann::ordered_json;
using Pipeline = ts::Pipeline<ts::models::Llama, ts::f32>;
using Messages = std::vector<ts::Message>;

struct Fixture {
  /// With a template whose source mentions `form`, and whose prompt ends with `opening`.
  [[nodiscard]] ts::Chat chat_with(const std::string& form, const std::string& opening = "") const {
    return {llm.tokenizer(), ts::ChatTemplate(folder.path(), "{# " + form + " #}{{ messages | tojson }}" + opening)};
  }

  /// What a template gets to see of the first message.
  [[nodiscard]] Json seen(const std::string& message, const std::string& form = "") const {
    const ts::Turn turn = chat_with(form).prepare(Json::array({Json::parse(message)}));
    return Json::parse(llm.tokenizer().decode(turn.prompt()))[0];
  }

  /// The prompt that a template makes.
  [[nodiscard]] std::string prompt(const std::string& source, const Json& messages,
                                   const ts::ChatOptions& options = {}) const {
    const ts::Chat chat(llm.tokenizer(), ts::ChatTemplate(folder.path(), source));
    return llm.tokenizer().decode(chat.prepare(messages, options).prompt(), false);
  }

  ts::Reply reply(const ts::Chat& chat, ts::ChatOptions options) {
    options.sampling.end_tokens = {support::ChatFolder::end_of_text};
    ts::Sequence sequence;
    return chat.reply(llm.engine(), sequence, Messages{{"user", "r"}}, options);
  }

  support::ChatFolder folder;
  Pipeline llm{folder.path(), {.threads = 1}};
  Json tools = Json::parse(R"([{"type": "function", "function": {"name": "now"}}, {"type": "function", "function": {
    "name": "roll", "parameters": {"type": "object", "properties": {"sides": {"enum": [4, 6]}}, "required": ["sides"],
    "additionalProperties": false}}}])");
};

TEST_CASE_FIXTURE(Fixture, "a reply has its reasoning and content, streams, and ends as the template's messages do") {
  std::vector<std::string> heard;
  const ts::Reply reply = llm.chat({{"user", "r"}}, {}, [&](const ts::ReplyDelta& delta) {
    heard.push_back(delta.reasoning + "|" + delta.content);
  });
  CHECK(reply.reasoning == "h");
  CHECK(reply.content == "A");
  CHECK(reply.completion.text == "<think>h</think>A");
  CHECK(reply.completion.finish_reason == ts::FinishReason::end_token);
  CHECK(heard == std::vector<std::string>{"h|", "|A"});
  CHECK(llm.chat(Json::parse(R"([{"role": "user", "content": "é"}])")).content == "E");
  CHECK(llm.chat({{"user", "r"}}, {.max_new_tokens = 9, .sampling = {.end_tokens = std::vector<ts::TokenId>()}})
            .completion.ids.size() == 9);
}

TEST_CASE_FIXTURE(Fixture, "a turn computes only what is new, and another conversation starts where they part") {
  Messages messages{{"user", "?"}};
  messages.push_back(llm.chat(messages));
  messages.push_back({"user", "?"});
  const ts::Reply second = llm.chat(messages);
  CHECK(second.content == "Z");
  CHECK(second.completion.cached_tokens == std::string("user:?#assistant:").size());
  const ts::Reply other = llm.chat({{"user", "r"}});
  CHECK(other.content == "A");
  CHECK(other.completion.cached_tokens == std::string("user:").size());
}

TEST_CASE_FIXTURE(Fixture, "a reply runs to the end of the context, and messages may not fill it") {
  CHECK(llm.chat({{"user", "~"}}).content == std::string(400 - std::string("user:~#assistant:~").size(), '.'));
  CHECK(llm.chat({{"user", "~"}}, {.max_new_tokens = 2}).content == "..");
  support::check_fails<ts::ChatError>([&] { llm.chat({{"user", std::string(383, '~')}}); },
                                      {"have 400 tokens", "of 400"});
  support::check_fails<ts::InvalidArgument>([&] { llm.chat({{"user", "~"}}, {.sampling = {.max_new_tokens = 2}}); },
                                            {"length"});
}

TEST_CASE("a model without a template fails only when it is to chat") {
  const support::BigramFolder folder;
  Pipeline llm(folder.save(), {.threads = 1});
  CHECK(llm.generate("a", {.max_new_tokens = 1}).ids.size() == 1);
  support::check_fails<ts::FileError>([&] { llm.chat({{"user", "a"}}); }, {"no chat template"});
}

TEST_CASE_FIXTURE(Fixture, "a call has an id, and goes back into the conversation") {
  Messages messages{{"user", "c"}};
  const ts::Reply first = llm.chat(messages, {.tools = tools});
  REQUIRE(first.tool_calls.size() == 1);
  const auto& [id, name, arguments] = first.tool_calls[0];
  CHECK(name == "now");
  CHECK(arguments == "{}");
  CHECK(id.size() == 9);
  CHECK(std::ranges::all_of(id, [](unsigned char letter) { return std::isalnum(letter) != 0; }));
  messages.insert(messages.end(), {first, {"tool", "c", id}});
  CHECK(llm.chat(messages, {.tools = tools}).tool_calls.at(0).id != id);
  CHECK(llm.chat(messages, {.tools = tools, .tool_choice = ts::ToolChoice::none}).content == first.completion.text);
}

TEST_CASE_FIXTURE(Fixture, "messages reach the template in the shape that it expects") {
  CHECK(seen(R"({"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]})")
            ["content"] == "a\nb");
  CHECK(seen(R"({"role": "developer", "content": "a"})")["role"] == "system");
  CHECK(seen(R"({"role": "developer", "content": "a"})", "'developer'")["role"] == "developer");
  CHECK(!seen(R"({"role": "assistant", "content": "a", "tool_calls": []})").contains("tool_calls"));
  const std::string calling = R"({"role": "assistant", "content": null,
      "tool_calls": [{"id": "call_1", "function": {"name": "roll", "arguments": "{\"sides\": 6}"}}]})";
  CHECK(seen(calling)["content"] == "");
  CHECK(seen(calling)["tool_calls"][0]["function"]["arguments"] == Json{{"sides", 6}});
  for (const std::string& broken : {std::string("{"), std::string("[]"), std::string(100'000, '[')}) {
    const Json call{{"function", {{"name", "roll"}, {"arguments", broken}}}};
    const Json message{{"role", "assistant"}, {"tool_calls", {call}}};
    CHECK(seen(message.dump())["tool_calls"][0]["function"]["arguments"] == Json{{"INVALID_JSON", broken}});
  }
  const Json for_harmony = seen(R"({"role": "assistant", "content": "b", "reasoning": "a",
      "tool_calls": [{"function": {"name": "now", "arguments": ""}}]})",
                                "<|channel|> <|call|>");
  CHECK((for_harmony["reasoning_content"] == "a\n\nb" && for_harmony["content"].get<std::string>().empty()));
  const std::string id = seen(calling, "[TOOL_CALLS]")["tool_calls"][0]["id"];
  CHECK(id.size() == 9);
  CHECK(seen(R"({"role": "tool", "content": "4", "tool_call_id": "call_1"})", "[TOOL_CALLS]")["tool_call_id"] == id);
}

TEST_CASE_FIXTURE(Fixture, "no call, result or instruction is lost to a template's habits") {
  const Messages talk{{"system", "A"},
                      {"user", "B"},
                      {"assistant", "C", "", "D", {{"x", "roll", R"({"sides": 6, "as": "é"})"}, {"y", "now", "{}"}}},
                      {"tool", "noon", "y"},
                      {"tool", "4", "x"},
                      {"system", "E"}};
  const std::string listing =
      "{% for m in messages %}{{ m.role[0] }}{{ m.tool_call_id }}:{{ m.thinking }}/{{ m.content }}"
      "{% for call in m.tool_calls or [] %}({{ call.id }}){% endfor %} {% endfor %}";
  CHECK(prompt("{# <|channel|> <|call|> #}" + listing, talk) == "s:/A\n\nE u:/B a:D\n\nC/(x) tx:/4 a:/(y) ty:/noon ");
  CHECK(prompt("{# <|tool_call> #}" + listing, talk) == "s:/A u:/B a:D\n\nC/(x)(y) ty:/noon tx:/4 s:/E ");
  Messages answered = talk;
  answered.back().role = "assistant";
  CHECK(prompt("{# <|tool_call> #}{{ messages[-1]['tool_responses'] | tojson }}{{ messages[-1].content }}", answered) ==
        R"([{"name": "roll", "response": "4"}, {"name": "now", "response": "noon"}]E)");
  CHECK(prompt("{# <|tool_calls_section_begin|> #}" + listing, talk) ==
        "s:/A u:/B a:D/C(functions.roll:0)(functions.now:1) tfunctions.now:1:/noon tfunctions.roll:0:/4 s:/E ");
  CHECK(prompt("{# <|im_start|> List of tools: #}{{ messages[2].content }}{{ messages | length }}", talk) ==
        R"(C<|tool_call_start|>[roll(sides=6, as="é"), now()]<|tool_call_end|>6)");
  CHECK(prompt("{% for message in messages if message.role == 'assistant' and message['content'] is none %}"
               "{% for tool in message.tool_calls %}{{ tool['function']['arguments'] + ';' }}{% endfor %}{% endfor %}",
               talk) == R"({"sides":6,"as":"é"};{};)");
  CHECK(prompt("{# <|channel|> <|call|> #}{{ '//' + tools[0].function.description }}", talk, {.tools = tools}) == "//");
}

TEST_CASE_FIXTURE(Fixture, "a level of effort and a switch of reasoning stand in for each other") {
  const auto shown = [&](const std::string& source, const char* variables) {
    return prompt(source + ".", Messages{{"user", "a"}}, {.variables = Json::parse(variables)});
  };
  const std::string levels = "{# <|channel|> #}{{ reasoning_effort }}", toggle = "{{ enable_thinking }}";
  CHECK(shown(levels, "{}") == ".");
  CHECK(shown(levels, R"({"reasoning_effort": "medium"})") == "medium.");
  CHECK(shown(levels, R"({"reasoning_effort": "minimal"})") == "low.");
  CHECK(shown(levels, R"({"reasoning_effort": "max"})") == "high.");
  CHECK(shown(levels, R"({"enable_thinking": false})") == "low.");
  support::check_fails<ts::ChatError>([&] { shown(levels, R"({"reasoning_effort": "hard"})"); }, {"reasoning_effort"});
  CHECK(shown(toggle, "{}") == ".");
  CHECK(shown(toggle, R"({"reasoning_effort": "none"})") == "False.");
  CHECK(shown(toggle, R"({"reasoning_effort": "low"})") == "True.");
  CHECK(shown(toggle, R"({"reasoning_effort": "low", "enable_thinking": false})") == "False.");
  CHECK(shown("{{ thinking if thinking is defined }}", R"({"enable_thinking": true})") == "True.");
}

TEST_CASE_FIXTURE(Fixture, "a refusal names its field") {
  const ts::Chat chat(folder.path());
  const auto check = [&](const std::string& message, const ts::ChatOptions& options, const std::string& field,
                         std::string_view mention) {
    const auto prepare = [&] {
      try {
        (void)chat.prepare(Json::parse("[" + message + "]"), options);
      } catch (const ts::ChatError& error) {
        CHECK(error.field() == field);
        throw;
      }
    };
    support::check_fails<ts::ChatError>(prepare, {mention});
  };
  const std::string plain = R"({"role": "user", "content": "a"})";
  check("", {}, "messages", "at least one");
  check(plain + R"(, {"content": "a"})", {}, "messages", "messages[1].role");
  check(R"({"role": "usr", "content": "a"})", {}, "messages", "\"usr\"");
  check(R"({"role": "user"})", {}, "messages", "content");
  check(R"({"role": "user", "content": [{"type": "image_url"}]})", {}, "messages", "no images");
  check(R"({"role": "user", "content": [{"video": "a.mp4"}]})", {}, "messages", "content[0] is of the type \"video\"");
  check(R"({"role": "user", "content": "a", "images": ["AAAA"]})", {}, "messages", "messages[0].images");
  check(R"({"role": "assistant", "tool_calls": [{"function": {"name": "a", "arguments": 1}}]})", {}, "messages",
        "tool_calls[0].function.arguments");
  check(plain, {.tools = Json::array({tools[0], tools[0]})}, "tools", "second tool");
  check(plain, {.tools = Json::parse(R"([{"function": {"name": "a b"}}])")}, "tools", "tools[0]");
  check(plain, {.tool_choice = ts::ToolChoice::required}, "tool_choice", "no tools");
  check(plain, {.tools = tools, .required_tool = "other"}, "tool_choice", "\"other\"");
  const Json dangling{{"$ref", "#/none"}};
  check(plain, {.tools = tools, .schema = dangling}, "response_format", "#/none");
  tools[0]["function"]["parameters"] = dangling;
  check(plain, {.tools = tools, .required_tool = "now"}, "tools", "#/none");
}

TEST_CASE_FIXTURE(Fixture, "a required call is written in the model's own form where it can be, and is parsed") {
  const std::pair<std::string, std::string> forms[] = {
      {"tools <tool_call>", "<tool_call>\n{\"name\": \""},
      {"tools [TOOL_CALLS]", "[TOOL_CALLS][{"},
      {"tools [TOOL_CALLS] [ARGS]", "[TOOL_CALLS]"},
      {"tools <｜tool▁sep｜>", "<｜tool▁calls▁begin｜>"},
      {"tools <｜tool▁sep｜> ```json", "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function"},
      {"tools <|start_header_id|> \"parameters\": ", "{\"name\": \""},
      {"tools <|channel|> <|call|>", "<|channel|>commentary to=functions."},
      {"tools <|tool_call>", "<|tool_call>call:"},
      {"tools <|tool_calls_section_begin|>", "<|tool_calls_section_begin|><|tool_call_begin|>functions."},
      {"tools <TOOLCALL>", "<TOOLCALL>[{"},
      {"tools <|header_start|>", "{\"name\": \""},
      {"tools <|tool_call_start|>", "{\"name\": \""},
      {"tools <tool_call> <arg_key>", "{\"name\": \""},
      {"<tool_call>", "{\"name\": \""},
      {"", "{\"name\": \""}};
  for (const auto& [form, start] : forms) {
    const ts::Chat chat = chat_with(form);
    for (std::uint64_t seed = 0; seed < 4; ++seed) {
      // The bias keeps Harmony from its analysis, which this model would never end, and the calls few.
      const ts::Reply said = reply(chat, {.sampling = {.temperature = 20,
                                                       .seed = seed,
                                                       .logit_bias = {{'a', -500}, {'\n', -500}, {'s', 25}, {256, 10}}},
                                          .tools = tools,
                                          .tool_choice = ts::ToolChoice::required,
                                          .required_tool = seed == 0 ? "roll" : ""});
      INFO(said.completion.text);
      CHECK(said.completion.text.starts_with(start));
      CHECK(said.content.empty());
      REQUIRE(!said.tool_calls.empty());
      if (seed == 0) CHECK((said.tool_calls.size() == 1 && said.tool_calls[0].name == "roll"));
      for (const ts::ToolCall& call : said.tool_calls) {
        const Json arguments = Json::parse(call.arguments);
        CHECK((call.name == "now" ? arguments.empty()
                                  : arguments == Json{{"sides", 4}} || arguments == Json{{"sides", 6}}));
      }
    }
  }
}

TEST_CASE_FIXTURE(Fixture, "reasoning stays free, and only what follows it is constrained") {
  for (const std::string opening : {"r", "<think>"}) {
    const ts::Reply said = reply(chat_with("</think>", opening), {.choices = {"no"}});
    CHECK(said.reasoning == "h");
    CHECK(said.content == "no");
  }
  CHECK(reply(chat_with("</think>", "</think>"), {.schema = {{"const", 7}}}).content == "7");
  const ts::Reply call = llm.chat({{"user", "r"}}, {.tools = tools, .required_tool = "now"});
  CHECK(call.reasoning == "h");
  CHECK(call.tool_calls.at(0).name == "now");
}

TEST_CASE_FIXTURE(Fixture, "a template that ignores tools gives a warning") {
  std::string warning;
  (void)chat_with("").prepare(
      Messages{{"user", "a"}},
      {.sampling = {.on_warning = [&](std::string_view text) { warning = text; }}, .tools = tools});
  CHECK(warning.find("ignores tools") != std::string::npos);
}

TEST_CASE_FIXTURE(Fixture, "a turn runs on a scheduler, with a parser for each choice") {
  const ts::Turn turn = ts::Chat(folder.path()).prepare(Messages{{"user", "r"}}, {.sampling = {.n = 2}});
  std::array parsers{turn.parser(0), turn.parser(1)};
  ts::Scheduler scheduler(llm.engine());
  auto done = turn.submit(scheduler, turn.options(llm.engine().info()),
                          [&](const ts::Token& token) { parsers.at(token.choice).push(token.text); });
  std::thread running([&] { scheduler.run(); });
  done.wait();
  scheduler.stop();
  running.join();
  for (const ts::ReplyParser& parser : parsers) CHECK(parser.reply().reasoning + "|" + parser.reply().content == "h|A");
}

}  // namespace turn_test
