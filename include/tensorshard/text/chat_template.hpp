// A conversation as the prompt that a model was trained on, by its own Jinja template. Link `tensorshard::text`.
#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/tokenizer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail::text {
class ModelTemplates;
}

struct TemplateOptions {
  nlohmann::ordered_json tools{};           ///< An array in OpenAI's shape, or null for none.
  nlohmann::ordered_json variables{};       ///< An object of whatever else the template reads, such as enable_thinking.
  bool add_generation_prompt = true;        ///< End with the opening of the assistant's turn.
  bool special_tokens_in_messages = false;  ///< Recognise those that the messages, tools and variables spell.
};

/// For `TrainOptions::labels`: a label is the token itself, or -100 if that is not predicted.
struct LabelledIds {
  std::vector<TokenId> ids{};
  std::vector<TokenId> labels{};
};

/// Cheap to copy, and safe to use from many threads at once.
class ChatTemplate {
 public:
  /// Reads the template where transformers does. Throws `FileError` if the model has none.
  explicit ChatTemplate(const std::filesystem::path& folder);
  /// With this Jinja source in place of the model's own. The folder gives only `bos_token` and the like.
  ChatTemplate(const std::filesystem::path& folder, std::string_view source);

  static bool exists_in(const std::filesystem::path& folder);

  /// Some models have another template for conversations with tools.
  [[nodiscard]] const std::string& source(bool with_tools = false) const;

  /// `messages` is an array of objects in OpenAI's shape, but with a tool call's `arguments` as an object.
  /// Throws `InvalidArgument` for images, audio and video, and if the template refuses them, fails or passes a limit.
  [[nodiscard]] std::string render(const nlohmann::ordered_json& messages, const TemplateOptions& options = {}) const;

  /// The ids of what `render` gives. Only the template itself can write a special token, unless the options allow more.
  [[nodiscard]] std::vector<TokenId> encode(const Tokenizer& tokenizer, const nlohmann::ordered_json& messages,
                                            const TemplateOptions& options = {}) const;

  /// A finished conversation, in which the assistant's turns are predicted: what the template puts in `generation`
  /// blocks, or else all from the end of the prompt for a turn to the end of that turn. It adds no generation prompt.
  [[nodiscard]] LabelledIds encode_for_training(const Tokenizer& tokenizer, const nlohmann::ordered_json& messages,
                                                const TemplateOptions& options = {}) const;

 private:
  friend class Chat;

  /// The same, but each template runs after the Jinja that `prelude_of` gives for its source.
  [[nodiscard]] ChatTemplate after(std::string (*prelude_of)(std::string_view source)) const;

  std::shared_ptr<const detail::text::ModelTemplates> templates_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

#ifndef TENSORSHARD_COMPILED_TEXT
#include "tensorshard/text/chat_template_impl.hpp"
#endif
