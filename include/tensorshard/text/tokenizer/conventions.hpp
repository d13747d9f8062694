// What transformers 5 does to a tokenizer beyond its files. Its classes keep the vocabulary and the merges but replace
// the other steps with their own, so that equal ids need the same choice of class and the same replacements.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/text/tokenizer/steps.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

enum class TokenizerClass : unsigned char { plain, gpt2, gpt_neox, qwen2, llama, t5, baichuan, chatglm };

inline bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

/// AutoTokenizer's choice, from `tokenizer_class` and `model_type`. `plain` takes the files as they are.
[[gnu::cold]] inline TokenizerClass choose_class(std::string_view declared, std::string_view model_type,
                                                 bool byte_level) {
  using enum TokenizerClass;
  if (declared.ends_with("Fast")) declared.remove_suffix(4);
  if (model_type == "qwen2") return qwen2;
  if (is_one_of(model_type, {"gpt_bigcode", "mistral", "mixtral", "phi3"})) return plain;
  if (is_one_of(declared, {"GPT2Tokenizer", "CodeGenTokenizer"})) return gpt2;
  if (declared == "GPTNeoXTokenizer") return gpt_neox;
  if (declared == "Qwen2Tokenizer") return qwen2;
  if (is_one_of(declared, {"LlamaTokenizer", "CodeLlamaTokenizer"})) return byte_level ? plain : llama;
  if (declared == "T5Tokenizer") return t5;
  if (is_one_of(declared, {"BaichuanTokenizer", "BaiChuanTokenizer"})) return baichuan;
  if (declared == "ChatGLMTokenizer") return chatglm;
  if (!declared.empty()) return plain;
  if (is_one_of(model_type, {"gpt2", "gpt_neo", "gptj", "codegen", "opt", "phi", "starcoder2"})) return gpt2;
  if (is_one_of(model_type, {"gpt_neox", "mpt"})) return gpt_neox;
  if (is_one_of(model_type, {"qwen2_moe", "qwen3", "qwen3_moe"})) return qwen2;
  if (model_type == "t5") return t5;
  if (model_type == "yuan") return llama;
  if (model_type == "baichuan") return baichuan;
  return model_type == "chatglm" ? chatglm : plain;
}

/// The keys of tokenizer_config.json that a class assumes where they are absent.
[[gnu::cold]] inline Json class_defaults(TokenizerClass kind) {
  switch (kind) {
    using enum TokenizerClass;
    case gpt2:
      return json_of(R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>"})");
    case gpt_neox:
      return json_of(R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>",
                             "pad_token": "<|padding|>"})");
    case qwen2:
      return json_of(R"({"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>", "pad_token": "<|endoftext|>"})");
    case llama:
      return json_of(R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"})");
    case baichuan:
      return json_of(R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "add_bos_token": true})");
    case chatglm:
      return json_of(R"({"eos_token": "</s>", "unk_token": "<unk>"})");
    case t5:
      return json_of(R"({"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>", "extra_ids": 100})");
    default:
      return Json::object();
  }
}

/// Yuan 2.0's files lack what its model card tells every caller to pass.
[[gnu::cold]] inline Json yuan_settings() {
  return json_of(R"({"add_bos_token": false, "add_eos_token": false, "eos_token": "<eod>", "appended_tokens": [
      "<sep>", "<pad>", "<mask>", "<predict>", "<FIM_SUFFIX>", "<FIM_PREFIX>", "<FIM_MIDDLE>", "<commit_before>",
      "<commit_msg>", "<commit_after>", "<jupyter_start>", "<jupyter_text>", "<jupyter_code>", "<jupyter_output>",
      "<empty_output>"]})");
}

/// These follow the SentencePiece model's own pieces. ChatGLM2 uses the first five.
inline constexpr std::string_view chatglm_pieces[] = {
    "[MASK]", "[gMASK]", "[sMASK]", "sop", "eop", "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"};

[[gnu::cold]] inline Json sentencepiece_decoder(bool strip_space) {
  Json decoder = json_of(R"({"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 0, "stop": 0}]})");
  decoder["decoders"][3]["start"] = strip_space ? 1 : 0;
  return decoder;
}

struct ClassOptions {
  bool add_prefix_space = false;
  bool legacy = false;  ///< Llama's: a space after every added token, not only at the start.
};

/// The steps that a class puts in place of those in `document`, a tokenizer.json.
[[gnu::cold]] inline Json class_steps(TokenizerClass kind, ClassOptions options, const Json& document) {
  using enum TokenizerClass;
  const auto [prefix_space, legacy] = options;
  Json steps;
  if (kind == llama) {
    steps = json_of(R"({"model": {"type": "BPE", "byte_fallback": true}, "normalizer": null,
                            "pre_tokenizer": {"type": "Metaspace", "split": false}})");
    steps["pre_tokenizer"]["prepend_scheme"] = !prefix_space ? "never" : legacy ? "always" : "first";
    steps["decoder"] = sentencepiece_decoder(prefix_space);
  } else if (kind == t5) {
    steps = json_of(R"({"model": {"type": "Unigram", "unk_id": 2}, "normalizer": null, "decoder": {"type": "Metaspace"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Metaspace"}]}})");
    for_each_step(member(document, "normalizer"), "normalizers", [&](const std::string& type, const Json& step) {
      if (type == "Precompiled") steps["normalizer"] = step;
    });
  } else {
    steps = json_of(R"({"model": {"type": "BPE"}, "normalizer": {"type": "NFC"}, "decoder": {"type": "ByteLevel"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Split"}, {"type": "ByteLevel"}]}})");
    Json& splits = steps["pre_tokenizer"]["pretokenizers"];
    splits[0]["pattern"]["Regex"] =
        R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
    splits[1]["add_prefix_space"] = prefix_space;
    splits[1]["use_regex"] = kind != qwen2;
    if (kind != qwen2) splits[0] = nullptr;
    if (kind == gpt2) steps["normalizer"] = nullptr;
  }
  return steps;
}

[[gnu::cold]] inline void apply_class(TokenizerClass kind, ClassOptions options, Json& document) {
  using enum TokenizerClass;
  if (kind == plain || kind == baichuan || kind == chatglm) return;
  Json steps = class_steps(kind, options, document);
  for (const char* kept : {"vocab", "merges"}) steps["model"][kept] = std::move(document.at("model")[kept]);
  for (const char* section : {"model", "normalizer", "pre_tokenizer", "decoder"})
    document[section] = std::move(steps[section]);
  document["added_tokens"] = nullptr;
  if (kind == gpt_neox || kind == t5) document["post_processor"] = nullptr;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
