// The kinds and roles of a GGUF file's tokens.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/gguf/contents.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

inline constexpr std::string_view tokens_key = "tokenizer.ggml.tokens";

/// The numbers are SentencePiece's too.
enum class TokenKind : std::uint8_t { undefined, normal, unknown, control, user_defined, unused, byte };

/// "llama" for SentencePiece, "gpt2" for byte-level BPE, "gemma4" for BPE on characters, and empty for no tokenizer.
[[gnu::cold]] inline std::string tokenizer_model(const Contents& contents) {
  const auto model = contents.metadata().get<std::string>("tokenizer.ggml.model", "");
  return model == "none" || model == "no_vocab" ? "" : model;
}

/// `role` is such as "bos". An id beyond the vocabulary is how converters write that there is no such token.
[[gnu::cold]] inline std::optional<size_t> stated_token(const Contents& contents, std::string_view role) {
  const bool sentencepiece = tokenizer_model(contents) == "llama";
  const std::int64_t assumed = sentencepiece && role == "bos" ? 1 : sentencepiece && role == "eos" ? 2 : -1;
  const auto id = static_cast<size_t>(contents.metadata().get(concat("tokenizer.ggml.", role, "_token_id"), assumed));
  const size_t listed = contents.list(tokens_key).count;
  return id < (listed == 0 ? max_gguf_list_items : listed) ? std::optional(id) : std::nullopt;
}

/// Without the tokens' texts, which `Contents::for_each_text` gives.
struct Vocabulary {
  std::vector<TokenKind> kinds;
  std::vector<size_t> end_tokens;  ///< The end of a text comes first.

  [[gnu::cold]] explicit Vocabulary(const Contents& contents)
      : kinds(contents.list(tokens_key).count, TokenKind::normal) {
    const std::vector<double> stated = per_token(contents, "tokenizer.ggml.token_type");
    for (size_t id = 0; id < stated.size(); ++id) {
      if (std::isnan(stated[id]) || stated[id] < 0 || stated[id] > static_cast<double>(TokenKind::byte))
        fail<FileError>(contents.path(), ": token ", id, " has the unknown type ", stated[id]);
      if (stated[id] >= 1) kinds[id] = static_cast<TokenKind>(static_cast<int>(stated[id]));
    }
    for (const char* role : {"eos", "eot", "eom"}) {
      if (const std::optional<size_t> id = stated_token(contents, role)) add_end(*id);
    }
    // Converters keep one of a model's end tokens, so the others are known only by their texts.
    constexpr std::string_view ends[] = {"<|endoftext|>",
                                         "<|end_of_text|>",
                                         "<|eot_id|>",
                                         "<|eom_id|>",
                                         "<|im_end|>",
                                         "<|end|>",
                                         "<|return|>",
                                         "<|call|>",
                                         "<|eot|>",
                                         "<|eom|>",
                                         "<end_of_turn>",
                                         "<turn|>",
                                         "<|tool_response>",
                                         "<eos>",
                                         "</s>",
                                         "<EOT>",
                                         "<\uFF5Cend\u2581of\u2581sentence\uFF5C>"};
    bool harmony = false;  // There, <|end|> only ends one message of an answer.
    contents.for_each_text(tokens_key,
                           [&](size_t id, std::string_view text) { harmony |= is_added(id) && text == "<|return|>"; });
    contents.for_each_text(tokens_key, [&](size_t id, std::string_view text) {
      if (harmony && text == "<|end|>") return;
      if (!is_added(id) || end_tokens.size() > 2 * std::size(ends) || std::ranges::count(ends, text) == 0) return;
      if (text != "</s>" || kinds[id] == TokenKind::control) add_end(id);  // It is also HTML's.
    });
  }

  /// A list with a number for each token, or an empty one.
  [[nodiscard, gnu::cold]] std::vector<double> per_token(const Contents& contents, std::string_view key) const {
    std::vector<double> values = contents.numbers(key);
    if (values.empty() || values.size() == kinds.size()) return values;
    fail<FileError>(contents.path(), ": \"", key, "\" has ", values.size(), " items for ", kinds.size(), " tokens");
  }

  [[nodiscard]] bool is_special(size_t id) const {
    return kinds[id] == TokenKind::control || kinds[id] == TokenKind::unknown;
  }
  /// Matched whole, before the text is split.
  [[nodiscard]] bool is_added(size_t id) const { return is_special(id) || kinds[id] == TokenKind::user_defined; }

 private:
  void add_end(size_t id) {
    if (std::ranges::count(end_tokens, id) == 0) end_tokens.push_back(id);
    if (id < kinds.size() && !is_special(id)) kinds[id] = TokenKind::control;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf
