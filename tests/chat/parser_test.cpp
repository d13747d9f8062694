// The parser of replies. Each form's text is as the published templates of its models write it.
#include "tensorshard/text/reply/parser.hpp"

#include <doctest/doctest.h>

#include <functional>

#include "support/draws.hpp"

namespace parser_test {

namespace reply = tensorshard::detail::reply;
using Json = nlohmann::ordered_json;

// What stands for the source of each form's template.
constexpr std::string_view hermes = "<tool_call> </think>", qwen_xml = "<tool_call> <function= </think>",
                           glm = "<tool_call> <arg_key> </think>",
                           llama = "<|start_header_id|> \"parameters\": ", mistral_list = "[TOOL_CALLS]",
                           mistral = "[TOOL_CALLS] [ARGS] [THINK]", deepseek_r1 = "<｜tool▁sep｜> ```json </think>",
                           deepseek = "<｜tool▁sep｜> </think>", harmony = "<|channel|> <|call|>",
                           gemma = "<|tool_call> <channel|>", kimi = "<|tool_calls_section_begin|> </think>",
                           nemotron = "<TOOLCALL> </think>", lfm2 = "<|tool_call_start|>", llama4 = "<|header_start|>";

struct Setting {
  std::string_view source;
  std::string_view prompt_end{};
  bool tools = true;
  bool parallel = true;
};

inline std::shared_ptr<const reply::Expectation> expect(const Setting& setting) {
  static const Json tools = Json::parse(R"({"now": {}, "find": {"$defs": {"word": {"enum": ["1", "2"]}}, "properties": {
    "city": {"type": "string"}, "days": {"type": "integer"}, "hot": {"type": "boolean"}, "tags": {"type": "array"},
    "code": {"$ref": "#/$defs/word"}, "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}})");
  auto expected = std::make_shared<reply::Expectation>(reply::reasoning_form_of(setting.source), setting.prompt_end);
  if (setting.tools) expected->allow_calls(*reply::call_form_of(setting.source), tools, setting.parallel);
  return expected;
}

/// [reasoning, content, name, arguments, name, arguments, ...]
using Parts = std::vector<std::string>;

inline Parts parse_pieces(const Setting& setting, const std::vector<std::string_view>& pieces) {
  reply::Parser parser(expect(setting));
  Parts parts(2);
  for (std::size_t index = 0; index <= pieces.size(); ++index) {
    const bool last = index == pieces.size();
    for (const tensorshard::ReplyDelta& delta : parser.push(last ? "" : pieces[index], last)) {
      parts[0] += delta.reasoning;
      parts[1] += delta.content;
      if (!delta.name.empty()) parts.insert(parts.end(), {delta.name, ""});
      if (delta.call) parts.at(3 + 2 * *delta.call) += delta.arguments;
    }
  }
  return parts;
}

inline std::vector<std::string_view> bytes_of(std::string_view text) {
  std::vector<std::string_view> bytes;
  for (const char& byte : text) bytes.emplace_back(&byte, 1);
  return bytes;
}

/// Whole, a byte at a time, and in two at every place.
inline void check(const Setting& setting, std::string_view text, const Parts& parts) {
  INFO(std::string(text));
  REQUIRE(Json(parse_pieces(setting, {text})).dump() == Json(parts).dump());
  CHECK(parse_pieces(setting, bytes_of(text)) == parts);
  for (std::size_t cut = 1; cut < text.size(); ++cut)
    REQUIRE(parse_pieces(setting, {text.substr(0, cut), text.substr(cut)}) == parts);
}

const std::string found = R"({"city": "Zürich \"}<", "days": 3})";

TEST_CASE("each form gives its reasoning, content and calls, wherever the text is cut") {
  const Parts all{"Hm.", "Wait.", "find", found, "now", "{}"}, calls{"", "", "find", found, "now", "{}"};
  check({hermes},
        "<think>\nHm.\n</think>\n\nWait.\n<tool_call>\n{\"name\": \"find\", \"arguments\": " + found +
            "}\n</tool_call>\n<tool_call>\n{\"name\": \"now\", \"arguments\": {}}\n</tool_call>",
        all);
  check({qwen_xml, "assistant\n<think>\n"},
        "Hm.\n</think>\n\nWait.\n\n<tool_call>\n<function=find>\n<parameter=city>\nZürich \"}<\n</parameter>\n"
        "<parameter=days>\n3\n</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=now>\n</function>\n"
        "</tool_call>",
        all);
  check({glm},
        "\n<think>Hm.</think>\nWait.\n<tool_call>find\n<arg_key>city</arg_key>\n<arg_value>Zürich \"}<</arg_value>\n"
        "<arg_key>days</arg_key><arg_value>3</arg_value>\n</tool_call>\n<tool_call>now</tool_call>",
        all);
  check({mistral},
        "[THINK]Hm.[/THINK]Wait.[TOOL_CALLS]find[ARGS]" + found + "[TOOL_CALLS]now[CALL_ID]a1b2c3d4e[ARGS]{}", all);
  check({mistral_list},
        R"([TOOL_CALLS] [{"name": "find", "arguments": )" + found +
            R"(, "id": "a1b2c3d4e"}, {"name": "now", "arguments": {}}])",
        calls);
  check({deepseek_r1, "<｜Assistant｜><think>\n"},
        "Hm.\n</think>\n\nWait.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>find\n```json\n" +
            found +
            "\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>now\n```json\n{}\n```"
            "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        all);
  check({deepseek, "<think></think>"},
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>find<｜tool▁sep｜>" + found +
            "<｜tool▁call▁end｜><｜tool▁call▁begin｜>now<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        calls);
  const std::string objects =
      R"({"type": "function", "name": "find", "parameters": )" + found + R"(}; {"name": "now"})";
  check({llama}, objects, calls);
  check({llama}, "<|python_tag|>" + objects, calls);
  const std::string preamble =
      "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>Wait.<|end|>"
      "<|start|>assistant";
  const Parts one{"Hm.", "Wait.", "find", found};
  check({harmony}, preamble + "<|channel|>commentary to=functions.find <|constrain|>json<|message|>" + found, one);
  check({harmony}, preamble + " to=functions.find<|channel|>commentary json<|message|>" + found, one);
  check({harmony}, "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
        {"Hm.", "Yes."});
}

TEST_CASE("Gemma, Kimi, Nemotron, LFM2 and Llama 4 have forms of their own") {
  const Parts all{"Hm.", "Wait.", "find", found, "now", "{}"}, calls{"", "", "find", found, "now", "{}"};
  const std::string gemma_calls =
      R"(<|tool_call>call:find{city:<|"|>Zürich "}<<|"|>,days:3}<tool_call|><|tool_call>call:now{}<tool_call|>)";
  check({gemma}, "<|channel>thought\nHm.\n<channel|>Wait." + gemma_calls, all);
  check({gemma, "<tool_response|><|channel>thought\n"}, "Hm.<channel|>Wait." + gemma_calls, all);
  check({gemma, "<|channel>thought\n<channel|>"}, gemma_calls, calls);
  check({gemma, "<|channel>thought\n<channel|>"}, "<|channel>thought\n<channel|>Yes.<channel|>", {"", "Yes."});

  const std::string section =
      "<|tool_calls_section_begin|><|tool_call_begin|>functions.find:0<|tool_call_argument_begin|>" + found +
      "<|tool_call_end|>\n<|tool_call_begin|> functions.now:1 <|tool_call_argument_begin|> {}<|tool_call_end|>"
      "<|tool_calls_section_end|>";
  check({kimi}, "<think>Hm.</think>Wait." + section, all);
  check({kimi}, "<think>Hm." + section, {"Hm.", "", "find", found, "now", "{}"});

  check({nemotron, "Assistant\n<think>\n"},
        "Hm.\n</think>\n\nWait.\n<TOOLCALL>[{\"name\": \"find\", \"arguments\": " + found +
            "}, {\"name\": \"now\", \"arguments\": {}}]</TOOLCALL>\n",
        all);

  const std::string list = R"([find(city='Zürich \"}<', days=3), now()])";
  check({lfm2}, "<|tool_call_start|>" + list + "<|tool_call_end|>Wait.", {"", "Wait.", "find", found, "now", "{}"});
  const std::string objects = R"({"name": "find", "parameters": )" + found + R"(}{"name": "now", "parameters": {}})";
  for (const std::string& written : {list, objects}) {
    check({llama4}, written, calls);
    check({llama4}, "<|python_start|>" + written + "<|python_end|>", calls);
    check({llama4}, "<|python_start|>Wait.<|python_end|>" + written, {"", "Wait.", "find", found, "now", "{}"});
  }
}

TEST_CASE("Harmony's messages go by their channels and recipients, and each is a paragraph") {
  const auto then = [](const std::string& header) {
    return "<|end|><|start|>assistant<|channel|>" + header + "<|message|>";
  };
  const std::string thought = "<|channel|>analysis<|message|>Hm. ";
  check({harmony},
        thought + then("commentary") + "Wait.\n" + then("analysis") + " Ah." + then("final") + "Yes.\n\n No.",
        {"Hm.\n\nAh.", "Wait.\n\nYes.\n\n No."});
  check({harmony}, thought + then("final <|constrain|>json") + "{}", {"Hm.", "{}"});
  check({harmony}, thought + "<|start|>assistant<|channel|>final<|message|>Yes.", {"Hm.", "Yes."});
  check({harmony}, thought + "<|channel|>final<|message|>Yes.", {"Hm.", "Yes."});
  for (const std::string header :
       {"analysis to=functions.now", "commentary to=now json", "commentary to=functions.now<|channel|>commentary"})
    check({harmony}, thought + then(header) + "{}", {"Hm.", "", "now", "{}"});
  check({harmony}, thought + then("commentary to=python code") + "print(1)", {"Hm.\n\nprint(1)", ""});
  check({harmony}, thought + "<|end|><|start|>assistant<|channel|>commentary to=functions.fi", {"Hm.", ""});
  check({harmony}, thought + "<|start|>assi", {"Hm.", ""});
}

TEST_CASE("arguments in Python's and Gemma's notation become JSON") {
  const auto check_python = [](const std::string& written, const char* json) {
    const std::string text = "<|tool_call_start|>[find(" + written + ")]<|tool_call_end|>";
    const Parts parts = parse_pieces({lfm2}, {text});
    check({lfm2}, text, {"", "", "find", parts.at(3)});
    CHECK_MESSAGE(Json::parse(parts[3], nullptr, false) == Json::parse(json), parts[3]);
  };
  check_python("a=True, b = None,c=-1.5e-07, d=false,", R"({"a": true, "b": null, "c": -1.5e-7, "d": false})");
  check_python(R"(a=[1, ('x', "y",), []], b={'k': {"l": None}, 2: ''})",
               R"({"a": [1, ["x", "y"], []], "b": {"k": {"l": null}, "2": ""}})");
  check_python(R"(a='\'\"\\\n\t\xe9\u5206\U0001F600', b="\d\x4\
")",
               R"({"a": "'\"\\\n\té分😀", "b": "\\d\\x4"})");
  check_python("a='''it's\n\"x\", 'y', z'''', b=\"\"\"\"\"\"", R"({"a": "it's\n\"x\", 'y', z'", "b": ""})");
  check_python("a='it's the dogs' bone' , b='f(x), [y]'", R"({"a": "it's the dogs' bone", "b": "f(x), [y]"})");
  check_python("a=max(1, 2), b=http://x, c=Bern", R"j({"a": "max(1, 2)", "b": "http://x", "c": "Bern"})j");
  check({gemma}, R"(<|tool_call>call:find{a b:{<|"|>k<|"|>:[1,{l:<|"|>\n', }<|"|>}],m:true},n:None}<tool_call|>)",
        {"", "", "find", R"({"a b": {"k": [1, {"l": "\\n', }"}], "m": true}, "n": null})"});
}

TEST_CASE("any JSON object passes through Gemma's notation unchanged") {
  support::Draws draws(19);
  const std::function<Json(std::size_t)> draw = [&](std::size_t depth) -> Json {
    const auto text = [&] {
      const std::vector<std::string> pieces{"\"", "'", "\\", " ", ",", ":", "}", "<", "\n", "\x01", "u", "é"};
      std::string drawn;
      for (std::size_t left = draws.count(0, 4); left > 0; --left) drawn += pieces[draws.count(0, pieces.size() - 1)];
      return drawn;
    };
    const std::size_t kind = depth == 0 ? 0 : draws.count(depth < 3 ? 0 : 2, 4);
    if (kind >= 2) return kind == 2 ? Json::array({nullptr, true, -2, 1e-9})[draws.count(0, 3)] : Json(text());
    Json value = kind == 0 ? Json::object() : Json::array();
    for (std::size_t left = draws.count(0, 3); left > 0; --left)
      (kind == 0 ? value[text()] : value.emplace_back()) = draw(depth + 1);
    return value;
  };
  for (int round = 0; round < 300; ++round) {
    const Json arguments = draw(0);
    const std::string text =
        "<|tool_call>call:find" + arguments.dump(round % 2 - 1, ' ', round % 3 == 0) + "<tool_call|>";
    INFO(text);
    REQUIRE(Json::parse(parse_pieces({gemma}, bytes_of(text)).at(3)) == arguments);
  }
}

TEST_CASE("reasoning comes first or not at all") {
  check({hermes}, " Use <think> tags. \n", {"", " Use <think> tags. \n"});
  check({hermes, "<think>\n\n</think>\n\n"}, "<think>a</think>", {"", "<think>a</think>"});
  check({hermes, "<think>\n"}, "Cut <tool_call> off </thi", {"Cut <tool_call> off </thi", ""});
  check({llama}, "<think>a</think>", {"", "<think>a</think>"});
}

TEST_CASE("a call's members may come in any order, and its arguments in quotes") {
  check({hermes}, R"(<tool_call>{"arguments": {"name": "x"}, "name": "find"}</tool_call>)",
        {"", "", "find", R"({"name": "x"})"});
  check({hermes}, R"(<tool_call>{"name": "find", "arguments": "{\"days\": 1}"}</tool_call> Done.)",
        {"", "Done.", "find", R"({"days": 1})"});
}

TEST_CASE("arguments between tags get the types of the tool's schema") {
  const auto typed = [](const std::string& key, const std::string& value) {
    const std::string text =
        "<tool_call><function=find><parameter=" + key + ">\n" + value + "\n</parameter></function></tool_call>";
    return Json::parse(parse_pieces({qwen_xml}, {text}).at(3)).at(key);
  };
  CHECK(typed("city", "42") == "42");
  CHECK(typed("city", "\n a\\\t\n") == "\n a\\\t\n");
  CHECK(typed("days", "42") == 42);
  CHECK(typed("days", "many") == "many");
  CHECK(typed("hot", "True") == true);
  CHECK(typed("tags", R"(["a", 1])") == Json{"a", 1});
  CHECK(typed("code", "1") == "1");
  CHECK(typed("note", "7") == "7");
  CHECK(typed("note", "null").is_null());
  CHECK(typed("unlisted", "7") == 7);
}

TEST_CASE("what is no call stays content") {
  const auto check_kept = [](std::string_view source, const std::string& text) { check({source}, text, {"", text}); };
  check_kept(hermes, "Write <tool_call> before it, and </tool_call> after. ");
  check_kept(hermes, R"(<tool_call>{"name": "fi)");
  check_kept(hermes, R"(<tool_call>{"arguments": {}}</tool_call>)");
  check_kept(hermes, "<tool_call>{'name': 'now'}</tool_call><tool_");
  check_kept(glm, "<tool_call> is a tag </tool_call>");
  check_kept(qwen_xml, "<tool_call>\n<function=fi");
  check_kept(mistral, "[TOOL_CALLS][ARGS]{}");
  check_kept(llama, R"({"name": "Ada", "parameters": {}})");
  check_kept(llama, R"( {"age": 3, "name": "find"})");
  check_kept(llama, R"(<|python_tag|>search.call(query="a"))");
  check_kept(llama4, "[1, 2] and [find](a)");
  check_kept(llama4, "[max(a=1)]");
  check_kept(lfm2, "<|tool_call_start|>[find a city]");
  check_kept(gemma, "<|tool_call>call:a b{}");
  check_kept(harmony, "No header at all");
}

TEST_CASE("a call that breaks off keeps what it has") {
  check({hermes}, R"(<tool_call>{"name": "find", "arguments": {"city": "Zü)", {"", "", "find", R"({"city": "Zü)"});
  check({hermes}, R"(<tool_call>{"name": "find", "arguments": {"days": 1</tool_call>Sorry)",
        {"", "Sorry", "find", R"({"days": 1)"});
  check({hermes}, R"(<tool_call>{"name": "now", "arguments": {}} oops)", {"", "oops", "now", "{}"});
  check({gemma}, "<|tool_call>call:find{tags:[1,2", {"", "", "find", R"({"tags": [1, 2)"});
  check({gemma}, "<|tool_call>call:find{days:1<tool_call|>Sorry", {"", "Sorry", "find", R"({"days": 1)"});
  check({lfm2}, "<|tool_call_start|>[find('Bern')]", {"", "", "find", R"({"Bern"})"});
  check({glm}, "<tool_call>find<arg_key>tags</arg_key><arg_value>[1, ", {"", "", "find", R"({"tags": [1, )"});
  check({glm}, "<tool_call>find<arg_key>days</arg_key> oops", {"", "<arg_key>days</arg_key> oops", "find", "{}"});
}

TEST_CASE("without tools there are no calls, and without parallel calls there is one") {
  const std::string call = R"(<tool_call>{"name": "now", "arguments": {}}</tool_call>)";
  check({.source = hermes, .tools = false}, call, {"", call});
  const std::string message = "<|channel|>commentary to=functions.now<|message|>{}";
  check({.source = harmony, .tools = false}, message, {"", message});
  check({.source = hermes, .parallel = false}, call + call, {"", "", "now", "{}"});
}

TEST_CASE("text and arguments are passed on as they come") {
  reply::Parser parser(expect({hermes}));
  CHECK(parser.push("Let me <", false).at(0).content == "Let me");
  CHECK(parser.push(R"(tool_call>{"name": "find", "arguments": {)", false).at(0).name == "find");
  CHECK(parser.push(R"("city": "Zü)", false).at(0).arguments == R"("city": "Zü)");
}

TEST_CASE("any jumble of markers is parsed alike at every cut, and loses no word") {
  support::Draws draws(16);
  for (const std::string_view source : {hermes, qwen_xml, glm, llama, mistral_list, mistral, deepseek_r1, deepseek,
                                        harmony, gemma, kimi, nemotron, lfm2, llama4}) {
    std::vector<std::string> pieces = expect({source})->markers();
    pieces.insert(pieces.end(), {"Q", "Q", "find", " ", "\n", "{", "}", "\"", "\\", "'", "=", "to=functions.now",
                                 R"({"name": "find", "arguments": {)"});
    for (int round = 0; round < 300; ++round) {
      std::string text;
      for (std::size_t left = draws.count(1, 14); left > 0; --left) text += pieces[draws.count(0, pieces.size() - 1)];
      INFO(text);
      const Parts parts = parse_pieces({source}, {text});
      REQUIRE(parse_pieces({source}, bytes_of(text)) == parts);
      // Headers and ids are dropped.
      if (source == harmony || reply::mentions(text, source == kimi ? ":" : "[CALL_ID]")) continue;
      std::ptrdiff_t kept = 0;
      for (const std::string& part : parts) kept += std::ranges::count(part, 'Q');
      REQUIRE(kept == std::ranges::count(text, 'Q'));
    }
  }
}

}  // namespace parser_test
