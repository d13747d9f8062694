// transformers' tokenizers for the translation models and their kin, which number SentencePiece's pieces in their own
// ways, and add tokens for languages.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/tokenizer/added_tokens.hpp"
#include "tensorshard/text/tokenizer/languages.hpp"
#include "tensorshard/text/tokenizer/sentencepiece_file.hpp"
#include "tensorshard/text/tokenizer/settings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

enum class TranslationKind : unsigned char { marian, m2m100, mbart, mbart50, nllb, plbart, xglm, pegasus };

struct TranslationClass {
  TranslationKind kind;
  std::string_view name;         ///< The value of `tokenizer_class` that asks for it, without "Fast".
  std::string_view default_for;  ///< The model types that get it if they declare no class.
  std::string_view settings;     ///< What it assumes, beside the end, unknown and padding tokens.
};

inline constexpr TranslationClass translation_classes[] = {
    {TranslationKind::marian, "MarianTokenizer", "marian", "{}"},
    {TranslationKind::m2m100, "M2M100Tokenizer", "m2m_100", R"({"bos_token": "<s>"})"},
    {TranslationKind::mbart, "MBartTokenizer", "mbart",
     R"({"bos_token": "<s>", "mask_token": {"content": "<mask>", "lstrip": true}})"},
    {TranslationKind::mbart50, "MBart50Tokenizer", "",
     R"({"cls_token": "<s>", "mask_token": {"content": "<mask>", "lstrip": true}})"},
    {TranslationKind::nllb, "NllbTokenizer", "",
     R"({"bos_token": "<s>", "mask_token": {"content": "<mask>", "lstrip": true, "normalized": true}})"},
    {TranslationKind::plbart, "PLBartTokenizer", "plbart",
     R"({"bos_token": "<s>", "clean_up_tokenization_spaces": true})"},
    {TranslationKind::xglm, "XGLMTokenizer", "xglm", R"({"bos_token": "<s>"})"},
    {TranslationKind::pegasus, "PegasusTokenizer", "pegasus bigbird_pegasus",
     R"({"mask_token": "<mask_2>", "mask_token_sent": "<mask_1>", "offset": 103})"}};

/// Null if the tokenizer is of none of these.
[[gnu::cold]] inline const TranslationClass* find_translation_class(std::string_view declared,
                                                                    std::string_view model_type) {
  if (declared.ends_with("Fast")) declared.remove_suffix(4);
  for (const TranslationClass& entry : translation_classes) {
    if (declared.empty() ? is_listed(model_type, entry.default_for) : declared == entry.name) return &entry;
  }
  return nullptr;
}

/// Fills in a tokenizer's `document` and `settings` as its class does.
class TranslationRecipe {
 public:
  SentencePieceFile sentencepiece;
  LanguageTokens languages;
  std::vector<std::string> before, after;

  /// `name` is that of the vocabulary's file. If it is tokenizer.json, `document` has it.
  [[gnu::cold]] TranslationRecipe(const TranslationClass& entry, const ModelFiles& files, std::string_view name,
                                  Json& settings, Json& document)
      : kind_(entry.kind), settings_(settings), document_(document) {
    const bool converted = name == "tokenizer.json", has_ids = !converted && (kind_ == marian || kind_ == m2m100);
    if (!converted) {
      if (has_ids && !files.has_file("vocab.json"))
        fail<FileError>(files.path(), " lacks the vocab.json of its ", entry.name);
      const std::string bytes = files.bytes(name);
      interpreting(files.path_of(name), [&] { sentencepiece = SentencePieceFile(bytes); });
    }
    if (has_ids) document_["model"]["vocab"] = read_object(files, "vocab.json");
    interpreting(files.path_of("tokenizer_config.json"), [&] {
      assume_settings(entry);
      find_languages();
      add_special_tokens();
      place_tokens();
      if (!converted) has_ids ? append_languages() : number_pieces();
    });
    interpreting(files.path_of(name), [&] { replace_steps(converted); });
  }

 private:
  using enum TranslationKind;

  // Each list is in the order of the ids.
  static constexpr std::string_view mbart_codes =
      "ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM ne_NP "
      "nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN";
  static constexpr std::string_view more_mbart50_codes =
      "af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE "
      "ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI";
  static constexpr std::string_view m2m100_codes =
      "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr ht hu "
      "hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps pt "
      "ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu";
  static constexpr std::string_view wmt21_codes = "en ha is ja cs ru zh de";
  static constexpr std::string_view plbart_codes = "java python en_XX", more_plbart_codes = "javascript php ruby go";
  static constexpr size_t xglm_made_up_words = 7;

  [[gnu::cold]] void assume_settings(const TranslationClass& entry) {
    Json all = json_of(R"({"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"})");
    all["clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"] = kind_ != nllb;
    all.update(json_of(entry.settings));
    all.update(settings_);
    for (const char* unheeded : {"add_bos_token", "add_eos_token"}) all.erase(unheeded);
    settings_ = std::move(all);
    if (flag_or(settings_, "separate_vocabs")) refuse_step("setting", "separate_vocabs");
  }

  [[nodiscard]] std::string spelling(const char* role) const { return AddedToken::read(settings_.at(role)).content; }

  [[gnu::cold]] Json& extra_tokens() {
    const Json& newer = member(settings_, "extra_special_tokens");
    return settings_[newer.is_array() && !newer.empty() ? "extra_special_tokens" : "additional_special_tokens"];
  }

  [[nodiscard]] std::string token_of(const std::string& code) const {
    return (kind_ == m2m100 || kind_ == plbart) && !code.starts_with("__") ? concat("__", code, "__") : code;
  }

  /// Such as de_DE or deu_Latn.
  static bool is_language_code(std::string_view token) {
    const size_t line = token.find('_');
    const bool has_shape = (line == 2 && token.size() == 5) || (line == 3 && token.size() == 8);
    if (!has_shape) return false;
    return token[0] >= 'a' && token[0] <= 'z' && token[line + 1] >= 'A' && token[line + 1] <= 'Z';
  }

  [[gnu::cold]] void find_languages() {
    std::set<std::string> known;
    const auto add = [&](const std::string& code) {
      if (known.insert(code).second) languages.all.push_back({code, token_of(code)});
    };
    const auto add_all = [&](std::string_view codes) {
      for (size_t start = 0, end = 0; start < codes.size(); start = end + 1) {
        end = std::min(codes.find(' ', start), codes.size());
        add(std::string(codes.substr(start, end - start)));
      }
    };
    const std::string set = string_or(settings_, "language_codes");
    if (kind_ == m2m100) add_all(set == "wmt21" ? wmt21_codes : m2m100_codes);
    if (kind_ == plbart) add_all(plbart_codes);
    if (kind_ == plbart && set == "multi") add_all(more_plbart_codes);
    if (kind_ == mbart || kind_ == mbart50) add_all(mbart_codes);
    if (kind_ == mbart50) add_all(more_mbart50_codes);
    if (kind_ == mbart || kind_ == mbart50 || kind_ == nllb) {  // NLLB's, and those that a fine-tuned model has gained.
      for (const Json* list : {&std::as_const(extra_tokens()), &member(document_, "added_tokens")}) {
        for (const Json& entry : *list) {
          if (const std::string token = AddedToken::read(entry).content; is_language_code(token)) add(token);
        }
      }
    }
    const Json& vocabulary = member(member(document_, "model"), "vocab");
    for (auto entry = vocabulary.begin(); kind_ == marian && entry != vocabulary.end(); ++entry) {
      const std::string& token = vocabulary.is_object() ? entry.key() : string_of(entry->at(0));
      if (token.size() > 4 && token.starts_with(">>") && token.ends_with("<<"))
        languages.all.push_back({token.substr(2, token.size() - 4), token});
    }
  }

  [[nodiscard]] size_t pegasus_offset() const {
    const size_t offset = count_of(settings_.at("offset"));
    require_within(offset, max_sentinels, "reserved ids");
    return offset;
  }

  [[gnu::cold]] void add_special_tokens() {
    Json& extra = extra_tokens();
    if (extra.is_null()) extra = Json::array();
    if (kind_ == marian) return;  // Its languages are ordinary tokens.
    for (const Language& language : languages.all) extra.push_back(language.token);
    if (kind_ == plbart && languages.all.size() == 3) extra.push_back(json_of(R"({"content": "<mask>"})"));
    for (size_t i = 0; kind_ == xglm && i < xglm_made_up_words; ++i) extra.push_back(concat("<madeupword", i, ">"));
    if (kind_ != pegasus) return;
    if (!member(settings_, "mask_token_sent").is_null()) extra.push_back(spelling("mask_token_sent"));
    for (size_t i = 2; i < pegasus_offset(); ++i) extra.push_back(concat("<unk_", i, ">"));
  }

  [[gnu::cold]] void place_tokens() {
    using enum LanguagePlace;
    (kind_ == xglm ? before : after).push_back(spelling("eos_token"));
    if (languages.all.empty()) return;
    if (kind_ == marian) {
      languages.target = source_start;
      return;
    }
    const bool starts_decoder = kind_ == mbart || kind_ == plbart;  // As in their training.
    const bool at_end = starts_decoder || (kind_ == nllb && flag_or(settings_, "legacy_behaviour"));
    languages.source = at_end ? source_end : source_start;
    languages.target = starts_decoder ? decoder_start : first_token;
    const bool needs_none = kind_ == plbart && languages.all.size() == 3;
    const char* english = needs_none ? "" : kind_ == m2m100 ? "en" : kind_ == nllb ? "eng_Latn" : "en_XX";
    if (const std::string code = string_or(settings_, "src_lang", english); !code.empty())
      (at_end ? after : before).push_back(token_of(code));
  }

  [[gnu::cold]] void append_languages() {
    Json& vocabulary = document_["model"]["vocab"];
    for (const Language& language : languages.all) vocabulary.emplace(language.token, vocabulary.size());
  }

  /// fairseq puts four tokens of its own in place of SentencePiece's three, and Pegasus reserves ids after two.
  [[gnu::cold]] void number_pieces() {
    Json& vocabulary = document_["model"]["vocab"];
    const auto append = [&](std::string_view piece, double score = 0) {
      vocabulary.push_back(Json::array({piece, score}));
    };
    if (kind_ == pegasus) {
      for (const char* role : {"pad_token", "eos_token"}) append(spelling(role));
      for (size_t i = 0; i < pegasus_offset(); ++i)
        i < 2 ? append(concat("<mask_", i + 1, ">")) : append(concat("<unk_", i, ">"), -100);
    } else {
      for (const char* piece : {"<s>", "<pad>", "</s>", "<unk>"}) append(piece);
    }
    for (size_t id = kind_ == pegasus ? 2 : 3; id < sentencepiece.pieces.size(); ++id)
      append(sentencepiece.pieces[id].text, sentencepiece.pieces[id].score);
    for (const Language& language : languages.all) append(language.token);
    if (kind_ == mbart || kind_ == mbart50 || kind_ == nllb) append("<mask>");
  }

  /// Marian, M2M-100 and PLBART leave all steps to the SentencePiece library, and have no class for a tokenizer.json.
  [[gnu::cold]] void replace_steps(bool converted) {
    const bool has_own_steps = kind_ != marian && kind_ != m2m100 && kind_ != plbart;
    document_["post_processor"] = nullptr;
    if (converted && !has_own_steps) return;
    Json spaces = json_of(R"({"type": "Metaspace"})");
    if (kind_ == xglm) spaces["add_prefix_space"] = flag_or(settings_, "add_prefix_space", true);
    document_["decoder"] = spaces;
    document_["model"] = model(converted, has_own_steps);
    if (!has_own_steps) return;
    document_["normalizer"] = normalizer();
    Json& splits = document_["pre_tokenizer"] = json_of(R"({"type": "Sequence", "pretokenizers": []})");
    if (kind_ == mbart) splits["pretokenizers"].push_back(json_of(R"({"type": "WhitespaceSplit"})"));
    splits["pretokenizers"].push_back(spaces);
    if (!converted) sentencepiece.drop_normalizer();
  }

  [[gnu::cold]] Json model(bool converted, bool has_own_steps) {
    Json& stated = document_.at("model");
    Json model{
        {"type", "MappedSentencePiece"}, {"unk_token", spelling("unk_token")}, {"leading_code", kind_ == marian}};
    Json& vocabulary = model["vocab"] = std::move(stated.at("vocab"));
    if (kind_ == nllb && converted) {
      model.update({{"type", "BPE"}, {"fuse_unk", true}});
      model["merges"] = std::move(stated.at("merges"));
    } else if (kind_ != nllb && has_own_steps) {
      const auto is_unknown = [&](const Json& entry) { return entry.at(0) == model["unk_token"]; };
      model["type"] = "Unigram";
      model["unk_id"] =
          std::distance(vocabulary.begin(), std::find_if(vocabulary.begin(), vocabulary.end(), is_unknown));
    }
    return model;
  }

  [[gnu::cold]] [[nodiscard]] Json normalizer() const {
    Json steps = Json::array();
    const auto replace = [&](const char* pattern, const char* content) {
      steps.push_back({{"type", "Replace"}, {"pattern", {{"Regex", pattern}}}, {"content", content}});
    };
    if (!sentencepiece.character_map.empty())
      steps.push_back({{"type", "Precompiled"}, {"bytes", sentencepiece.character_map}});
    for_each_step(member(document_, "normalizer"), "normalizers", [&](const std::string& type, const Json& step) {
      if (type == "Precompiled") steps.push_back(step);
    });
    if (steps.empty() && kind_ == nllb) return nullptr;
    if (steps.empty() && kind_ == pegasus) replace("\\n", " ");
    if (kind_ == mbart || kind_ == mbart50) steps.push_back({{"type", "Strip"}, {"strip_right", true}});
    replace(" {2,}", kind_ == mbart ? metaspace : " ");
    return {{"type", "Sequence"}, {"normalizers", std::move(steps)}};
  }

  TranslationKind kind_;
  Json& settings_;
  Json& document_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
