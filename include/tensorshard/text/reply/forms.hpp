// The forms in which models write their reasoning and their tool calls, as tables of markers.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::reply {

/// Where in a reply the text is.
enum class Part : std::uint8_t {
  reasoning,
  content,
  header,     ///< Of a Harmony message. It says which part the body is.
  body,       ///< Stands for that part.
  object,     ///< A call as JSON, with its name and arguments.
  name,       ///< Of the tool.
  id,         ///< The model's own for the call.
  arguments,  ///< As JSON.
  literals,   ///< The arguments, in Python's or Gemma's notation.
  key,        ///< Of one argument between tags.
  value,
  // The gaps have only white space. Any other text there is content.
  start,
  answer,  ///< After the reasoning.
  before_call,
  before_key,
  before_value,
  after_call,
};

constexpr bool is_gap(Part part) { return part >= Part::start; }

/// Of several markers that match at one place, the longest counts.
struct Rule {  // NOLINT(clang-analyzer-optin.performance.Padding): the tables read best in this order.
  Part from;
  std::string_view marker;
  Part to;
  bool stays = false;  ///< The marker is also the start of the next part's text.
};

/// What a constraint puts around each name and its JSON arguments. Empty for a form with other arguments.
struct CallSpelling {
  std::string_view first{}, before_name{}, after_name{}, after_arguments{}, last{};
  std::string_view separator{};
  bool several = true;  ///< Whether a reply can have more than one call.
};

/// What a form's templates expect of a conversation. text/chat_fitting.hpp sees to it.
struct Habits {
  bool no_words_before_call = false;  ///< Only reasoning has a place there.
  bool one_call = false;              ///< In a message.
  bool one_system_message = false;
  bool described_tools = false;
  bool numbered_ids = false;  ///< As functions.NAME:0
};

struct CallForm {
  std::array<std::string_view, 2> signature{};  ///< The source of the template has both.
  std::span<const Rule> rules{};
  CallSpelling spelling{};
  std::array<std::string_view, 2> end_tokens{};  ///< Some configs lack those that end a call.
  Habits habits{};
};

struct ReasoningForm {
  std::string_view signature{};
  std::span<const Rule> rules{};
  Part first = Part::start;
  std::string_view open{}, close{};
  std::string_view after_close{}, before_content{};
  std::string_view other_markers{};  ///< Special tokens that the parser must see, though no rule has them.
};

namespace rules {

using enum Part;

inline constexpr Rule think[] = {{start, "<think>", reasoning}, {reasoning, "</think>", answer}};
inline constexpr Rule mistral_think[] = {{start, "[THINK]", reasoning}, {reasoning, "[/THINK]", answer}};
inline constexpr Rule channels[] = {{header, "<|message|>", body},
                                    {reasoning, "<|end|>", header},
                                    {content, "<|end|>", header},
                                    {after_call, "<|end|>", header},
                                    {reasoning, "<|start|>", header, true},
                                    {content, "<|start|>", header, true},
                                    {reasoning, "<|channel|>", header, true},
                                    {content, "<|channel|>", header, true}};
inline constexpr Rule gemma_thought[] = {{start, "<|channel>thought", reasoning},
                                         {content, "<|channel>thought", reasoning},
                                         {reasoning, "<channel|>", answer},
                                         {content, "<channel|>", content}};

inline constexpr Rule plain[] = {{answer, "{", object, true}, {after_call, "{", object, true}};
inline constexpr Rule llama[] = {{answer, "{", object, true},
                                 {content, "<|python_tag|>", object},
                                 {after_call, "{", object, true},
                                 {after_call, ";", answer}};
inline constexpr Rule llama4[] = {{answer, "{", object, true},
                                  {after_call, "{", object, true},
                                  {after_call, ";", answer},
                                  {answer, "[", name},
                                  {name, "(", literals},
                                  {after_call, ",", name},
                                  {after_call, "]", answer},
                                  {content, "<|python_start|>", answer},
                                  {content, "<|python_end|>", answer}};
inline constexpr Rule lfm2[] = {{content, "<|tool_call_start|>", before_call},
                                {before_call, "[", name},
                                {name, "(", literals},
                                {after_call, ",", name},
                                {after_call, "]", after_call},
                                {after_call, "<|tool_call_end|>", content}};
inline constexpr Rule gemma[] = {{content, "<|tool_call>call:", name},
                                 {name, "{", literals},
                                 {literals, "<|\"|>", literals},
                                 {after_call, "<tool_call|>", content}};
inline constexpr Rule kimi[] = {{content, "<|tool_calls_section_begin|>", before_call},
                                {reasoning, "<|tool_calls_section_begin|>", before_call},
                                {before_call, "<|tool_call_begin|>", name},
                                {name, ":", id},
                                {name, "<|tool_call_argument_begin|>", arguments},
                                {id, "<|tool_call_argument_begin|>", arguments},
                                {after_call, "<|tool_call_end|>", before_call},
                                {before_call, "<|tool_calls_section_end|>", content}};
inline constexpr Rule nemotron[] = {{content, "<TOOLCALL>", before_call},
                                    {before_call, "[", object},
                                    {after_call, ",", object},
                                    {after_call, "]", after_call},
                                    {after_call, "</TOOLCALL>", content}};
inline constexpr Rule hermes[] = {{content, "<tool_call>", object}, {after_call, "</tool_call>", content}};
inline constexpr Rule qwen_xml[] = {{content, "<tool_call>", before_call},
                                    {before_call, "<function=", name},
                                    {name, ">", before_key},
                                    {before_key, "<parameter=", key},
                                    {key, ">", value},
                                    {key, ">\n", value},
                                    {value, "</parameter>", before_key},
                                    {value, "\n</parameter>", before_key},
                                    {before_key, "</function>", after_call},
                                    {before_key, "</tool_call>", content},
                                    {after_call, "<function=", name},
                                    {after_call, "</tool_call>", content}};
inline constexpr Rule glm[] = {{content, "<tool_call>", name},       {name, "<arg_key>", key},
                               {name, "</tool_call>", content},      {key, "</arg_key>", before_value},
                               {before_value, "<arg_value>", value}, {value, "</arg_value>", before_key},
                               {before_key, "<arg_key>", key},       {before_key, "</tool_call>", content}};
inline constexpr Rule mistral_list[] = {{content, "[TOOL_CALLS]", before_call},
                                        {before_call, "[", object},
                                        {after_call, ",", object},
                                        {after_call, "]", content}};
inline constexpr Rule mistral[] = {
    {content, "[TOOL_CALLS]", name}, {name, "[CALL_ID]", id}, {name, "[ARGS]", arguments}, {id, "[ARGS]", arguments}};
inline constexpr Rule deepseek_r1[] = {{content, "<｜tool▁calls▁begin｜>", before_call},
                                       {before_call, "<｜tool▁call▁begin｜>function<｜tool▁sep｜>", name},
                                       {name, "```json", arguments},
                                       {after_call, "```", after_call},
                                       {after_call, "<｜tool▁call▁end｜>", before_call},
                                       {before_call, "<｜tool▁calls▁end｜>", content}};
inline constexpr Rule deepseek[] = {{content, "<｜tool▁calls▁begin｜>", before_call},
                                    {before_call, "<｜tool▁call▁begin｜>", name},
                                    {name, "<｜tool▁sep｜>", arguments},
                                    {after_call, "<｜tool▁call▁end｜>", before_call},
                                    {before_call, "<｜tool▁calls▁end｜>", content}};

}  // namespace rules

/// For calls that are forced on a model whose own form will not do.
inline constexpr CallForm plain_calls{{}, rules::plain, {"", R"({"name": ")", R"(", "arguments": )", "}", "", "\n"}};

/// The first that fits a template is its form.
inline constexpr CallForm call_forms[] = {
    {{"<|channel|>", "<|call|>"},
     {},
     {"", "<|channel|>commentary to=functions.", " <|constrain|>json<|message|>", "", "", "", false},
     {"<|call|>", "<|return|>"},
     {.no_words_before_call = true, .one_call = true, .one_system_message = true, .described_tools = true}},
    // Its notation has room for JSON, which a constraint can hold to a schema.
    {{"<|tool_call>"},
     rules::gemma,
     {"", "<|tool_call>call:", "", "<tool_call|>"},
     {"<|tool_response>", "<turn|>"},
     {.no_words_before_call = true}},
    {{"<|tool_calls_section_begin|>"},
     rules::kimi,
     {"<|tool_calls_section_begin|>", "<|tool_call_begin|>functions.", ":0<|tool_call_argument_begin|>",
      "<|tool_call_end|>", "<|tool_calls_section_end|>"},
     {},
     {.numbered_ids = true}},
    {{"<TOOLCALL>"},
     rules::nemotron,
     {"<TOOLCALL>[", R"({"name": ")", R"(", "arguments": )", "}", "]</TOOLCALL>", ", "}},
    {{"<|tool_call_start|>"}, rules::lfm2},
    {{"List of tools: ", "<|im_start|>"}, rules::lfm2},  // Its first templates never write a call.
    {{"<tool_call>", "<arg_key>"}, rules::glm, {}, {"<|observation|>", "<|user|>"}},
    {{"<tool_call>", "<function="}, rules::qwen_xml},
    {{"<tool_call>"},
     rules::hermes,
     {"", "<tool_call>\n{\"name\": \"", R"(", "arguments": )", "}\n</tool_call>", "", "\n"}},
    {{"[TOOL_CALLS]", "[ARGS]"}, rules::mistral, {"", "[TOOL_CALLS]", "[ARGS]"}},
    {{"[TOOL_CALLS]"}, rules::mistral_list, {"[TOOL_CALLS][", R"({"name": ")", R"(", "arguments": )", "}", "]", ", "}},
    {{"<｜tool▁sep｜>", "```json"},
     rules::deepseek_r1,
     {"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>function<｜tool▁sep｜>", "\n```json\n",
      "\n```<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>", "\n"}},
    {{"<｜tool▁sep｜>"},
     rules::deepseek,
     {"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>",
      "<｜tool▁calls▁end｜>"}},
    // Its templates refuse a message with two calls.
    {{"<|start_header_id|>", R"("parameters": )"},
     rules::llama,
     {"", R"({"name": ")", R"(", "parameters": )", "}", "", "", false},
     {"<|eom_id|>", "<|eot_id|>"}},
    {{"<|header_start|>"}, rules::llama4, {"", R"({"name": ")", R"(", "parameters": )", "}"}, {"<|eom|>", "<|eot|>"}}};

inline constexpr ReasoningForm no_reasoning{};

inline constexpr ReasoningForm reasoning_forms[] = {
    {"<|channel|>", rules::channels, Part::header, "<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant",
     "<|channel|>final<|message|>", "<|constrain|>"},
    {"<channel|>", rules::gemma_thought, Part::start, "<|channel>thought", "<channel|>"},
    {"</think>", rules::think, Part::start, "<think>", "</think>"},
    {"[THINK]", rules::mistral_think, Part::start, "[THINK]", "[/THINK]"}};

constexpr bool mentions(std::string_view source, std::string_view text) {
  return source.find(text) != std::string_view::npos;
}

/// Null if the template has none that is known.
inline const CallForm* call_form_of(std::string_view source) {
  const auto* found = std::ranges::find_if(call_forms, [&](const CallForm& form) {
    return mentions(source, form.signature[0]) && mentions(source, form.signature[1]);
  });
  return found == std::end(call_forms) ? nullptr : found;
}

inline const ReasoningForm& reasoning_form_of(std::string_view source) {
  const auto* found = std::ranges::find_if(reasoning_forms,
                                           [&](const ReasoningForm& form) { return mentions(source, form.signature); });
  return found == std::end(reasoning_forms) ? no_reasoning : *found;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::reply
