// Where a model's folder keeps its chat templates, and the special tokens that they name.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "tensorshard/text/jinja/budget.hpp"
#include "tensorshard/text/tokenizer/recipe.hpp"
#include "tensorshard/text/tokenizer/settings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

struct TemplateSource {
  std::filesystem::path file;
  std::string source;
};

/// By name: "default", and "tool_use" for conversations with tools. transformers picks no other by itself.
using TemplateSources = std::map<std::string, TemplateSource>;

/// The key `chat_template` holds one template, or a list of named ones.
[[gnu::cold]] inline TemplateSources templates_in_json(const ModelFiles& files, std::string_view name) {
  const std::filesystem::path file = files.path_of(name);
  const Json document = read_object(files, name);
  const Json& stated = member(document, "chat_template");
  TemplateSources found;
  interpreting(file, [&] {
    if (stated.is_string()) {
      found["default"] = {file, string_of(stated)};
    } else if (stated.is_object()) {
      for (auto entry = stated.begin(); entry != stated.end(); ++entry) found[entry.key()] = {file, string_of(*entry)};
    } else {
      for (const Json& entry : stated) found[string_of(entry.at("name"))] = {file, string_of(entry.at("template"))};
    }
  });
  return found;
}

/// Files of their own come first. Those of a multimodal model's processor count only if the tokenizer has none.
[[gnu::cold]] inline TemplateSources find_templates(const ModelFiles& files) {
  TemplateSources found;
  const auto read = [&](const char* name, std::string_view file) {
    if (!files.has(file)) return;
    const std::string source = files.bytes(file, jinja::max_source_bytes);
    constexpr std::string_view mark = "\uFEFF";
    found[name] = {files.path_of(file), source.substr(source.starts_with(mark) ? mark.size() : 0)};
  };
  read("default", "chat_template.jinja");
  read("default", "additional_chat_templates/default.jinja");
  read("tool_use", "additional_chat_templates/tool_use.jinja");
  for (const char* file : {"tokenizer_config.json", "processor_config.json", "chat_template.json"}) {
    if (found.empty()) found = templates_in_json(files, file);
  }
  return found;
}

/// `bos_token` and the like.
[[gnu::cold]] inline std::map<std::string, std::string> named_special_tokens(const ModelFiles& files) {
  Json settings = stated_settings(files);
  // The defaults depend on the vocabulary's file, which is slow to read.
  if (!(settings.contains("bos_token") && settings.contains("eos_token")) && !vocabulary_name(files).empty())
    settings = Recipe(files).settings();
  std::map<std::string, std::string> tokens;
  interpreting(files.path_of("tokenizer_config.json"), [&] {
    if (const Json more = member(settings, "extra_special_tokens"); more.is_object()) settings.update(more);
    for (auto entry = settings.begin(); entry != settings.end(); ++entry) {
      const Json& token = entry->is_object() ? member(*entry, "content") : *entry;
      if (entry.key().ends_with("_token") && token.is_string()) tokens[entry.key()] = string_of(token);
    }
  });
  return tokens;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
