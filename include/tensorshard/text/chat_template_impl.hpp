// Defines what text/chat_template.hpp declares.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/model_files.hpp"
#include "tensorshard/text/chat_template.hpp"
#include "tensorshard/text/chat_template/assistant_turns.hpp"
#include "tensorshard/text/chat_template/context.hpp"
#include "tensorshard/text/chat_template/files.hpp"
#include "tensorshard/text/jinja/interpreter.hpp"
#include "tensorshard/text/jinja/parser.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail::text {

/// Immutable once built.
class ModelTemplates {
 public:
  struct Parsed {
    std::string source;
    std::string with_prelude;  ///< What `program` is made from, if that is more than the source.
    jinja::Program program;
  };

  explicit ModelTemplates(const ModelFiles& files) : ModelTemplates(files, find_templates(files)) {}

  ModelTemplates(const ModelFiles& files, const TemplateSources& sources)
      : special_tokens_(named_special_tokens(files)) {
    if (sources.empty() || !(files.is_gguf() || is_folder(files.path()))) {
      if (!files.has("config.json")) refuse_other_than_model(files.path());
      fail<FileError>(files.path(),
                      " has no chat template, so it is probably a base model: use its instruct version, or give a ",
                      "template of your own");
    }
    for (const auto& [name, found] : sources) {
      if (name != "default" && name != "tool_use") continue;
      Parsed& parsed = templates_[name];
      parsed.source = found.source;
      try {
        jinja::Parser::parse(parsed.source, parsed.program);
      } catch (const jinja::Fault& fault) {
        if (found.file.empty()) fail<InvalidArgument>("the chat template cannot be read, at ", fault.what());
        fail<FileError>("the chat template in ", found.file, " cannot be read, at ", fault.what());
      }
    }
  }

  ModelTemplates(const ModelTemplates& own, std::string (*prelude_of)(std::string_view))
      : special_tokens_(own.special_tokens_) {
    for (const auto& [name, found] : own.templates_) {
      Parsed& parsed = templates_[name];
      parsed.source = found.source;
      parsed.with_prelude = prelude_of(found.source) + found.source;
      try {
        jinja::Parser::parse(parsed.with_prelude, parsed.program);
      } catch (const jinja::Fault& fault) {
        fail<InvalidArgument>("the chat template cannot be read, at ", fault.what());
      }
    }
  }

  [[nodiscard]] const Parsed& choose(bool with_tools) const {
    const auto found = templates_.find(with_tools && templates_.contains("tool_use") ? "tool_use" : "default");
    if (found == templates_.end())
      fail<Unsupported>("none of the model's chat templates is named \"default\": give a template of your own");
    return found->second;
  }

  [[nodiscard]] Prompt render(const nlohmann::ordered_json& messages, const TemplateOptions& options) const {
    const jinja::Program& program = choose(!options.tools.is_null()).program;
    const jinja::Budget budget(jinja::input_bytes(messages, options.tools, options.variables), messages.size());
    try {
      const jinja::Collection context =
          jinja::context_of(messages, options.tools, options.variables, options.add_generation_prompt, special_tokens_);
      jinja::Interpreter interpreter(program, context, budget);
      const jinja::Text prompt = interpreter.run();
      return {std::string(prompt.view()),
              {prompt.quoted().begin(), prompt.quoted().end()},
              {interpreter.generated().begin(), interpreter.generated().end()}};
    } catch (const jinja::Fault& fault) {
      fail<InvalidArgument>("the chat template fails on this conversation: ", fault.what());
    }
  }

 private:
  std::map<std::string, std::string> special_tokens_;
  std::map<std::string, Parsed> templates_;
};

}  // namespace detail::text

TENSORSHARD_ENTRY ChatTemplate::ChatTemplate(const std::filesystem::path& folder)
    : templates_(std::make_shared<detail::text::ModelTemplates>(detail::ModelFiles(folder))) {}

TENSORSHARD_ENTRY ChatTemplate::ChatTemplate(const std::filesystem::path& folder, std::string_view source)
    : templates_(std::make_shared<detail::text::ModelTemplates>(
          detail::ModelFiles(folder), detail::text::TemplateSources{{"default", {{}, std::string(source)}}})) {}

TENSORSHARD_ENTRY ChatTemplate ChatTemplate::after(std::string (*prelude_of)(std::string_view)) const {
  ChatTemplate amended = *this;
  amended.templates_ = std::make_shared<detail::text::ModelTemplates>(*templates_, prelude_of);
  return amended;
}

TENSORSHARD_ENTRY bool ChatTemplate::exists_in(const std::filesystem::path& folder) {
  return !detail::text::find_templates(detail::ModelFiles(folder)).empty();
}

TENSORSHARD_ENTRY const std::string& ChatTemplate::source(bool with_tools) const {
  return templates_->choose(with_tools).source;
}

TENSORSHARD_ENTRY std::string ChatTemplate::render(const nlohmann::ordered_json& messages,
                                                   const TemplateOptions& options) const {
  return templates_->render(messages, options).text;
}

TENSORSHARD_ENTRY std::vector<TokenId> ChatTemplate::encode(const Tokenizer& tokenizer,
                                                            const nlohmann::ordered_json& messages,
                                                            const TemplateOptions& options) const {
  detail::text::Prompt prompt = templates_->render(messages, options);
  if (options.special_tokens_in_messages) prompt.quoted.clear();
  return tokenizer.encode_prompt(prompt.text, prompt.quoted);
}

TENSORSHARD_ENTRY LabelledIds ChatTemplate::encode_for_training(const Tokenizer& tokenizer,
                                                                const nlohmann::ordered_json& messages,
                                                                const TemplateOptions& options) const {
  TemplateOptions own = options;
  const auto render_part = [&](const nlohmann::ordered_json& part, bool add_generation_prompt) {
    own.add_generation_prompt = add_generation_prompt;
    return templates_->render(part, own);
  };
  detail::text::Prompt whole = render_part(messages, false);
  const std::vector<Range> turns = detail::text::AssistantTurns::of(messages, whole, render_part);
  if (options.special_tokens_in_messages) whole.quoted.clear();
  LabelledIds result{tokenizer.encode_prompt(whole.text, whole.quoted)};
  result.labels.assign(result.ids.size(), ignored_label);

  // The tokens that end by a byte, and those that start before it. A token that lies across the edge of a turn counts.
  const auto tokens_before = [&](size_t byte) {
    const std::string_view text = whole.text;
    const size_t end = byte < text.size() ? detail::character_start(text, byte) : text.size();
    const std::vector<TokenId> ids = tokenizer.encode_prompt(text.substr(0, end), whole.quoted);
    auto count = static_cast<size_t>(std::ranges::mismatch(ids, result.ids).in1 - ids.begin());
    if (count == ids.size()) return Range{count, count};
    // What is one token at the end of a text, such as an empty line, may be several within it.
    const size_t from = count - std::min<size_t>(count, 1);
    const std::string tail = tokenizer.decode(std::span(ids).subspan(from), false);
    const auto up_to = [&](size_t last) {
      return tokenizer.decode(std::span(result.ids).first(last).subspan(from), false);
    };
    while (count < result.ids.size() && tail.starts_with(up_to(count + 1))) ++count;
    return Range{count, std::min(count + (up_to(count) == tail ? 0 : 1), result.ids.size())};
  };
  for (const Range turn : turns) {
    if (turn.empty()) continue;
    const size_t last = tokens_before(turn.last).last;
    for (size_t index = tokens_before(turn.first).first; index < last; ++index)
      result.labels[index] = result.ids[index];
  }
  return result;
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
