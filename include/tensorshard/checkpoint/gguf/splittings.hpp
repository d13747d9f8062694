// What the values of "tokenizer.ggml.pre" stand for. A file names how it cuts text into words, and does not store it.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/checkpoint/word_patterns.hpp"
#include "tensorshard/core/strings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

struct Splitting {
  std::string_view names;                    ///< With spaces between them.
  std::array<std::string_view, 6> patterns;  ///< Each cuts the words that the one before it left.
  bool whole_words_first = false;            ///< A word that is a token needs no merges.
  bool adds_start = false;                   ///< These two hold unless the file says otherwise.
  bool composes = false;                     ///< NFC.
};

/// Letters that have a case, but for those that DeepSeek's own long list lacks.
inline constexpr std::string_view deepseek_letters =
    R"(\s?[^\P{L}\p{Lm}\p{Lo})"
    "\u0560-\u0588\u10C7-\u10FF\u1C80-\u1C8F\u2D00-\u2D2D\uA790-\uA7FF\uAB30-\uAB68\U00010570-\U000105BC"
    "\U00016E40-\U0001DFFF]+";

inline constexpr Splitting splittings[] = {
    {"default", {R"([\p{P}$+<=>^~|]+)", gpt2_pattern, R"(\p{N}+)", "[0-9]{3}"}},
    {"gpt-2 phi-2 mpt olmo jais trillion granite-docling gigachat a.x-4.0 mellum exaone4", {gpt2_pattern}},
    {"smollm starcoder refact command-r codeshell exaone minerva-7b mellum2", {R"(\p{N})", gpt2_pattern}},
    {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 pixtral midm-2.0 lfm2", {llama3_pattern}, true, true},
    {"glm4", {llama3_pattern}, true},
    {"dbrx smaug-bpe chatglm-bpe", {llama3_pattern}},
    {"qwen2 deepseek-r1-qwen", {qwen2_pattern}, false, false, true},
    {"stablelm2 megrez kormo hunyuan solar-open grok-2", {qwen2_pattern}},
    {"qwen35", {qwen3_5_pattern}, false, false, true},
    {"kimi-k2", {kimi_pattern}, true},
    {"tekken", {tekken_pattern}, true, true},
    {"gpt-4o llama4 kanana2 minimax-m2", {gpt4o_pattern}},
    {"falcon", {R"([\p{P}$+<=>^~|`]+)", gpt2_pattern, "[0-9]{3}"}},
    {"deepseek-coder", {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", "[\u0800-\u9FA5\uAC00-\uD7FF]+", R"(\p{N})"}},
    {"deepseek-llm",
     {R"([\r\n])", deepseek_letters, "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+", R"(\s+$)",
      "[\u0800-\u9FA5\uAC00-\uD7FF]+", R"(\p{N}+)"}},
    {"deepseek-v3 hunyuan-dense", {R"(\p{N}{1,3})", "[\u3040-\u30FF\u4E00-\u9FA5]+", deepseek3_pattern}}};

inline constexpr std::string_view splitting_key = "tokenizer.ggml.pre";

/// Null if it is unknown.
[[gnu::cold]] inline const Splitting* find_splitting(const Config& metadata) {
  const auto name = metadata.get<std::string>(splitting_key, "default");
  for (const Splitting& row : splittings) {
    if (is_listed(name, row.names)) return &row;
  }
  return nullptr;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf
