// What transformers 5 does to a tokenizer beyond its files. Its classes keep the vocabulary and the merges but replace
// the other steps with their own, so that equal ids need the same choice of class and the same replacements.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/checkpoint/word_patterns.hpp"
#include "tensorshard/core/strings.hpp"
#include "tensorshard/text/tokenizer/steps.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

enum class TokenizerClass : unsigned char {
  plain,
  gpt2,
  gpt_neox,
  qwen2,
  qwen3_5,
  tiktoken,
  llama,
  gemma,
  openai_gpt,
  t5,
  baichuan,
  chatglm,
  // Those of encoder_classes.hpp: with WordPiece, with BPE, and from `xlm_roberta` on with Unigram.
  bert,
  splinter,
  mpnet,
  esm,
  perceiver,
  roberta,
  xlm_roberta,
  camembert,
  albert,
  deberta
};

/// Each list is words with spaces between them.
struct ClassEntry {
  TokenizerClass kind;
  std::string_view names;        ///< The values of `tokenizer_class` that ask for it, without "Fast".
  std::string_view default_for;  ///< The model types that get it if they declare no class,
  std::string_view imposed_on;   ///< and those that get it whatever they declare.
  std::string_view settings;     ///< The keys of tokenizer_config.json that it assumes where they are absent.
};

inline constexpr std::string_view bert_tokens = R"({"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]",
    "cls_token": "[CLS]", "mask_token": "[MASK]"})";
inline constexpr std::string_view roberta_tokens = R"({"bos_token": "<s>", "eos_token": "</s>", "sep_token": "</s>",
    "cls_token": "<s>", "unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>"})";

/// The first takes the files as they are, and serves every name that is not listed.
inline constexpr ClassEntry tokenizer_classes[] = {
    {TokenizerClass::plain, "", "",
     "glm glm4 glm4_moe glm4_moe_lite gpt_bigcode granite granitemoe granitemoehybrid granitemoeshared ministral "
     "ministral3 mistral mistral3 mixtral modernbert olmo2 olmo3 phi3",
     "{}"},
    {TokenizerClass::gpt2, "GPT2Tokenizer CodeGenTokenizer", "codegen gpt2 gpt_neo gptj opt phi starcoder2", "",
     R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>"})"},
    {TokenizerClass::gpt_neox, "GPTNeoXTokenizer", "gpt_neox mpt", "",
     R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>",
         "pad_token": "<|padding|>"})"},
    {TokenizerClass::qwen2, "Qwen2Tokenizer", "qwen2_moe qwen3 qwen3_moe qwen3_next qwen3_vl qwen3_vl_moe", "qwen2",
     R"({"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>", "pad_token": "<|endoftext|>"})"},
    {TokenizerClass::qwen3_5, "Qwen3_5Tokenizer", "qwen3_5_text", "qwen3_5 qwen3_5_moe qwen3_5_moe_text",
     R"({"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>", "pad_token": "<|endoftext|>"})"},
    {TokenizerClass::tiktoken, "TikTokenTokenizer", "kimi_k2", "", "{}"},  // Kimi's own code.
    {TokenizerClass::llama, "LlamaTokenizer CodeLlamaTokenizer", "yuan", "",
     R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"})"},
    {TokenizerClass::gemma, "GemmaTokenizer", "gemma2 gemma3 gemma3_text", "",
     R"({"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>",
         "mask_token": "<mask>"})"},
    {TokenizerClass::openai_gpt, "OpenAIGPTTokenizer", "openai-gpt", "", R"({"unk_token": "<unk>"})"},
    {TokenizerClass::t5, "T5Tokenizer", "longt5 mt5 t5", "",
     R"({"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>", "extra_ids": 100})"},
    {TokenizerClass::baichuan, "BaichuanTokenizer BaiChuanTokenizer", "baichuan", "",
     R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "add_bos_token": true})"},
    {TokenizerClass::chatglm, "ChatGLMTokenizer", "chatglm", "", R"({"eos_token": "</s>", "unk_token": "<unk>"})"},
    {TokenizerClass::bert, "BertTokenizer DistilBertTokenizer ElectraTokenizer", "bert distilbert electra ernie", "",
     bert_tokens},
    {TokenizerClass::splinter, "SplinterTokenizer", "splinter", "",
     R"({"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]", "cls_token": "[CLS]",
         "mask_token": "[MASK]", "question_token": "[QUESTION]"})"},
    {TokenizerClass::mpnet, "MPNetTokenizer", "mpnet", "",
     R"({"bos_token": "<s>", "eos_token": "</s>", "sep_token": "</s>", "cls_token": "<s>", "unk_token": "[UNK]",
         "pad_token": "<pad>", "mask_token": {"content": "<mask>", "lstrip": true}})"},
    {TokenizerClass::esm, "EsmTokenizer", "esm", "",
     R"({"unk_token": "<unk>", "cls_token": "<cls>", "pad_token": "<pad>", "mask_token": "<mask>",
         "eos_token": "<eos>"})"},
    {TokenizerClass::perceiver, "PerceiverTokenizer", "perceiver", "",
     R"({"pad_token": "[PAD]", "bos_token": "[BOS]", "eos_token": "[EOS]", "mask_token": "[MASK]",
         "cls_token": "[CLS]", "sep_token": "[SEP]"})"},
    {TokenizerClass::roberta, "RobertaTokenizer BartTokenizer MvpTokenizer LukeTokenizer", "bart luke mvp roberta", "",
     roberta_tokens},
    {TokenizerClass::xlm_roberta, "XLMRobertaTokenizer", "xlm-roberta", "", roberta_tokens},
    {TokenizerClass::camembert, "CamembertTokenizer", "camembert", "",
     R"({"bos_token": "<s>", "eos_token": "</s>", "sep_token": "</s>", "cls_token": "<s>", "unk_token": "<unk>",
         "pad_token": "<pad>", "mask_token": {"content": "<mask>", "lstrip": true},
         "additional_special_tokens": ["<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"]})"},
    {TokenizerClass::albert, "AlbertTokenizer", "albert yoso", "",
     R"({"bos_token": "[CLS]", "eos_token": "[SEP]", "unk_token": "<unk>", "sep_token": "[SEP]",
         "pad_token": "<pad>", "cls_token": "[CLS]", "mask_token": "[MASK]"})"},
    {TokenizerClass::deberta, "DebertaV2Tokenizer", "deberta-v2", "",
     R"({"bos_token": "[CLS]", "eos_token": "[SEP]", "unk_token": "[UNK]", "sep_token": "[SEP]",
         "pad_token": "[PAD]", "cls_token": "[CLS]", "mask_token": "[MASK]"})"}};

/// AutoTokenizer's choice, from `tokenizer_class` and `model_type`.
[[gnu::cold]] inline const ClassEntry& choose_class(std::string_view declared, std::string_view model_type,
                                                    bool byte_level) {
  if (declared.ends_with("Fast")) declared.remove_suffix(4);
  const ClassEntry* chosen = tokenizer_classes;
  for (const ClassEntry& entry : tokenizer_classes) {
    if (is_listed(model_type, entry.imposed_on)) return entry;
    if (declared.empty() ? is_listed(model_type, entry.default_for) : is_listed(declared, entry.names)) chosen = &entry;
  }
  // Many byte-level tokenizers declare Llama's class, whose steps would ruin them.
  return chosen->kind == TokenizerClass::llama && byte_level ? tokenizer_classes[0] : *chosen;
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
  std::string unknown_token{};
};

/// The steps that a class puts in place of those in `document`, a tokenizer.json.
[[gnu::cold]] inline Json class_steps(TokenizerClass kind, const ClassOptions& options, const Json& document) {
  using enum TokenizerClass;
  const bool prefix_space = options.add_prefix_space;
  Json steps;
  if (kind == llama) {
    steps = json_of(R"({"model": {"type": "BPE", "byte_fallback": true}, "normalizer": null,
                            "pre_tokenizer": {"type": "Metaspace", "split": false}})");
    steps["pre_tokenizer"]["prepend_scheme"] = !prefix_space ? "never" : options.legacy ? "always" : "first";
    steps["decoder"] = sentencepiece_decoder(prefix_space);
  } else if (kind == gemma) {
    steps = json_of(R"({"model": {"type": "BPE", "byte_fallback": true, "fuse_unk": true}, "pre_tokenizer": null,
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}})");
    steps["decoder"] = sentencepiece_decoder(false);
  } else if (kind == openai_gpt) {
    steps = json_of(R"({"model": {"type": "BPE", "end_of_word_suffix": "</w>"}, "decoder": {"type": "BPEDecoder"},
        "normalizer": {"type": "BertNormalizer"}, "pre_tokenizer": {"type": "BertPreTokenizer"}})");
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
    const bool has_pattern = kind != gpt2 && kind != gpt_neox;
    splits[0]["pattern"]["Regex"] = kind == tiktoken ? kimi_pattern : kind == qwen3_5 ? qwen3_5_pattern : qwen2_pattern;
    splits[1]["add_prefix_space"] = prefix_space;
    splits[1]["use_regex"] = !has_pattern;
    if (!has_pattern) splits[0] = nullptr;
    if (kind == gpt2 || kind == tiktoken) steps["normalizer"] = nullptr;
    if (kind == tiktoken) steps["model"].update(json_of(R"({"ignore_merges": true, "merges_by_id": true})"));
  }
  if (kind == gemma || kind == openai_gpt) steps["model"]["unk_token"] = options.unknown_token;
  return steps;
}

[[gnu::cold]] inline void apply_class(TokenizerClass kind, const ClassOptions& options, Json& document) {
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
