// From messages to a prompt, and from the model's text to a reply. Link `tensorshard::text`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/chat_messages.hpp"
#include "tensorshard/text/chat_template.hpp"
#include "tensorshard/text/generate_text.hpp"
#include "tensorshard/text/grammar/expression.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail::reply {
class Parser;
struct Expectation;
}  // namespace detail::reply

enum class ToolChoice : std::uint8_t { automatic, none, required };

struct ChatOptions {
  std::optional<size_t> max_new_tokens{};  ///< If unset, as many as the context has room for.
  GenerateOptions sampling{};              ///< All but its length and its constraint, which are set here.
  nlohmann::ordered_json tools{};          ///< An array in OpenAI's shape.
  ToolChoice tool_choice = ToolChoice::automatic;
  std::string required_tool{};  ///< The name of the tool that must be called.
  bool parallel_tool_calls = true;
  nlohmann::ordered_json schema{};          ///< The content matches this JSON Schema,
  bool json = false;                        ///< or is any JSON object,
  std::vector<std::string> choices{};       ///< or is one of these.
  nlohmann::ordered_json variables{};       ///< An object for the template, with such members as reasoning_effort.
  bool special_tokens_in_messages = false;  ///< Otherwise text that spells a special token stays text.
};

namespace detail {
/// What `schema`, `json` or `choices` allow, if one is given.
std::optional<grammar::Expression> content_grammar(const ChatOptions& options);
}  // namespace detail

using ReplyCallback = std::function<void(const ReplyDelta&)>;

/// Sorts the text of one completion into reasoning, content and tool calls. Where it is cut makes no difference.
class ReplyParser {
 public:
  ReplyParser(ReplyParser&&) = default;
  ReplyParser& operator=(ReplyParser&&) = default;

  /// The pieces that are now certain. None is empty.
  std::vector<ReplyDelta> push(std::string_view text);
  /// What was held back. Call it once, after the last text.
  std::vector<ReplyDelta> finish();

  /// All pieces so far, joined. Its `completion` is empty.
  [[nodiscard]] const Reply& reply() const { return reply_; }

 private:
  friend class Chat;
  friend class Turn;

  ReplyParser(std::shared_ptr<detail::reply::Parser> parser, std::uint64_t key)
      : parser_(std::move(parser)), key_(key) {}
  std::vector<ReplyDelta> record(std::vector<ReplyDelta> deltas);

  std::shared_ptr<detail::reply::Parser> parser_;
  std::uint64_t key_;  // Of the calls' ids.
  Reply reply_;
};

/// All that is needed to generate the assistant's next message.
class Turn {
 public:
  [[nodiscard]] const std::vector<TokenId>& prompt() const { return prompt_; }

  /// The sampling options with the turn's length, constraint and end tokens.
  /// Throws `ChatError` if the prompt fills the model's context.
  [[nodiscard]] GenerateOptions options(const ModelInfo& model) const;

  /// Queues the prompt. The text of its tokens shows the special tokens that a parser needs, which `markers` spell.
  std::future<std::vector<Completion>> submit(Scheduler& scheduler, GenerateOptions options,
                                              TokenCallback on_token = {}) const;
  [[nodiscard]] std::vector<std::string> markers() const;

  /// One for each of the `n` choices.
  [[nodiscard]] ReplyParser parser(size_t choice = 0) const;

 private:
  friend class Chat;

  explicit Turn(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  Tokenizer tokenizer_;
  std::vector<TokenId> prompt_;
  GenerateOptions options_;
  std::optional<size_t> max_new_tokens_;
  std::vector<TokenId> end_tokens_;    // Beyond the model's.
  std::vector<TokenId> inner_tokens_;  // Those of the model's that end only a part of a reply.
  std::shared_ptr<const detail::reply::Expectation> expectation_;
};

/// A model's way of chatting. Cheap to copy, and safe to use from many threads at once.
class Chat {
 public:
  /// Throws `FileError` if the model has no chat template.
  explicit Chat(const std::filesystem::path& folder);
  Chat(Tokenizer tokenizer, ChatTemplate chat_template);

  /// `messages` is an array in OpenAI's shape, or a vector of `Message`. Throws `ChatError`.
  [[nodiscard]] Turn prepare(const nlohmann::ordered_json& messages, const ChatOptions& options = {}) const;

  /// Prepares a turn and runs it. `sequence` is kept from one call to the next, and may start out empty: the tokens
  /// that it shares with the prompt are not computed again. Every rank passes the same messages and options.
  Reply reply(Engine& engine, Sequence& sequence, const nlohmann::ordered_json& messages,
              const ChatOptions& options = {}, const ReplyCallback& on_delta = {}) const;

 private:
  struct Parts;

  std::shared_ptr<const Parts> parts_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

#ifndef TENSORSHARD_COMPILED_TEXT
#include "tensorshard/text/chat_impl.hpp"
#endif
