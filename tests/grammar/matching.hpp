// Small tokenizers, and ways to drive a matcher.
#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "support/draws.hpp"
#include "tensorshard/text/constraints.hpp"
#include "tensorshard/text/token_bytes.hpp"
#include "text/case_folder.hpp"

namespace grammar_test {

namespace ts = tensorshard;
using Json = nlohmann::ordered_json;
using Ids = std::vector<ts::TokenId>;
using ts::detail::Matcher;

inline bool has(std::span<const std::uint64_t> mask, ts::TokenId id) {
  return ((mask[static_cast<size_t>(id) / 64] >> (id % 64)) & 1U) != 0;
}

/// Null if a token is not allowed.
inline std::unique_ptr<Matcher> matcher_after(const ts::Constraint& constraint, const Ids& ids) {
  std::unique_ptr<Matcher> matcher = language_of(constraint).start();
  for (const ts::TokenId id : ids) {
    if (!has(matcher->allowed(), id)) return nullptr;
    matcher->accept(id);
  }
  return matcher;
}

inline bool allows(const ts::Constraint& constraint, const Ids& ids) {
  const std::unique_ptr<Matcher> matcher = matcher_after(constraint, ids);
  return matcher != nullptr && matcher->may_end();
}

/// A tokenizer of tests/data/text.
struct Sample {
  ts::Tokenizer tokenizer;
  ts::Constraints constraints{tokenizer};
  std::vector<std::string> bytes{};               ///< Of each token.
  std::map<std::string, ts::TokenId> ordinary{};  ///< By their bytes.

  explicit Sample(ts::Tokenizer from) : tokenizer(std::move(from)) {
    for (ts::TokenId id = 0; id < ts::detail::token_id_limit(tokenizer); ++id) {
      bytes.push_back(ts::detail::token_bytes(tokenizer, id));
      if (!ts::detail::is_special_token(tokenizer, id)) ordinary[bytes.back()] = id;
    }
  }

  [[nodiscard]] Ids encode(std::string_view text) const { return tokenizer.encode(text, false); }

  [[nodiscard]] Ids spell(std::string_view text) const {
    Ids ids;
    for (const char byte : text) ids.push_back(ordinary.at({byte}));
    return ids;
  }

  [[nodiscard]] std::string text_of(const Ids& ids) const {
    std::string text;
    for (const ts::TokenId id : ids) text += bytes[static_cast<size_t>(id)];
    return text;
  }

  /// Allowed tokens at random, until the text is whole.
  Ids walk(const ts::Constraint& constraint, support::Draws& draws) const {
    const std::unique_ptr<Matcher> matcher = language_of(constraint).start();
    for (Ids ids; ids.size() < 5000; matcher->accept(ids.back())) {
      const std::span<const std::uint64_t> mask = matcher->allowed();
      if (matcher->may_end() && draws.coin()) return ids;
      // Left to chance alone, strings would seldom end, and seldom have an escape.
      Ids options;
      for (const ts::TokenId id : spell(draws.count(0, 3) == 0 ? "\"]}\\u@" : ""))
        if (has(mask, id)) options.push_back(id);
      for (size_t word = 0, hurried = options.size(); hurried == 0 && word < mask.size(); ++word)
        for (std::uint64_t bits = mask[word]; bits != 0; bits &= bits - 1)
          options.push_back(static_cast<ts::TokenId>(64 * word) + std::countr_zero(bits));
      if (options.empty() && matcher->may_end()) return ids;
      if (options.empty()) throw std::runtime_error("a dead end after " + text_of(ids));
      ids.push_back(options[draws.count(0, options.size() - 1)]);
    }
    throw std::runtime_error("the walk does not end");
  }
};

/// Byte-level BPE, with more tokens that cross JSON's punctuation, or are long.
inline const Sample& byte_level() {
  static const Sample sample = [] {
    const text_test::CaseFolder folder("gpt2");
    text_test::Json added = text_test::Json::array();
    for (const std::string& token : {std::string(40, 'a'), std::string(70, 'a') + '"'})
      added.push_back({{"content", token}});
    for (const char* token :
         {"{\"", "\":", "\",\"", "\"}", "\"]}", "a\"", "\\\"", "\\u00", "},{", "null,null,", "</think>", ">{"})
      added.push_back({{"content", token}});
    for (const char* token : {"<|endoftext|>", "<|end|>", "[CALL]"})
      added.push_back({{"content", token}, {"special", true}});
    text_test::Json settings;
    for (size_t index = 0; index < added.size(); ++index)
      settings["added_tokens_decoder"][std::to_string(1000 + index)] = added[index];
    support::write_file(folder / "tokenizer_config.json", settings.dump());
    return Sample(ts::Tokenizer(folder.path()));
  }();
  return sample;
}

/// SentencePiece's spaces and byte fallback.
inline const Sample& metaspace() {
  static const Sample sample(text_test::tokenizer_of("llama2"));
  return sample;
}

}  // namespace grammar_test
