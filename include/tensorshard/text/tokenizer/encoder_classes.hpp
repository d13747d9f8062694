// The steps of the tokenizer classes that transformers has for encoders, as in conventions.hpp.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/text/tokenizer/added_tokens.hpp"
#include "tensorshard/text/tokenizer/conventions.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

inline bool is_encoder_class(TokenizerClass kind) { return kind >= TokenizerClass::bert; }

class EncoderClass {
 public:
  /// `document`, a tokenizer.json, keeps only its vocabulary, its merges and its precompiled rules.
  [[gnu::cold]] static void apply(TokenizerClass kind, const Json& settings, Json& document) {
    const EncoderClass own(kind, settings, document);
    Json steps = kind == roberta || kind == perceiver ? own.byte_pairs()
                 : kind >= xlm_roberta                ? own.unigram()
                                                      : own.word_pieces();
    steps["post_processor"] = own.post_processor();
    for (const char* kept : {"vocab", "merges"}) steps["model"][kept] = std::move(document.at("model")[kept]);
    document = std::move(steps);
  }

 private:
  using enum TokenizerClass;

  EncoderClass(TokenizerClass kind, const Json& settings, const Json& document)
      : kind_(kind), settings_(settings), document_(document) {}

  [[nodiscard]] std::string token(std::string_view role) const {
    return AddedToken::read(member(settings_, concat(role, "_token"))).content;
  }

  [[nodiscard, gnu::cold]] Json word_pieces() const {
    Json steps = json_of(kind_ == esm ? R"({"pre_tokenizer": {"type": "WhitespaceSplit"}})"
                                      : R"({"normalizer": {"type": "BertNormalizer"}, "decoder": {"type": "WordPiece"},
                                            "pre_tokenizer": {"type": "BertPreTokenizer"}})");
    steps["model"]["type"] = "WordPiece";
    steps["model"]["unk_token"] = token("unk");
    if (kind_ == esm) return steps;
    steps["normalizer"]["lowercase"] = flag_or(settings_, "do_lower_case", true);
    steps["normalizer"]["handle_chinese_chars"] = flag_or(settings_, "tokenize_chinese_chars", true);
    steps["normalizer"]["strip_accents"] = member(settings_, "strip_accents");
    return steps;
  }

  [[nodiscard, gnu::cold]] Json byte_pairs() const {
    Json steps = json_of(
        R"({"model": {"type": "BPE"}, "pre_tokenizer": {"type": "ByteLevel"}, "decoder": {"type": "ByteLevel"}})");
    steps["pre_tokenizer"]["add_prefix_space"] = flag_or(settings_, "add_prefix_space");
    return steps;
  }

  [[nodiscard, gnu::cold]] Json unigram() const {
    Json steps = json_of(R"({"model": {"type": "Unigram"}, "decoder": {"type": "Metaspace"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Metaspace"}]}})");
    steps["model"]["unk_id"] = unknown_id();
    steps["normalizer"]["type"] = "Sequence";
    steps["normalizer"]["normalizers"] = unigram_normalizers();
    Json& splits = steps["pre_tokenizer"]["pretokenizers"];
    const char* otherwise = kind_ == deberta ? "first" : "never";
    steps["decoder"]["prepend_scheme"] = flag_or(settings_, "add_prefix_space", true) ? "always" : otherwise;
    splits[1] = steps["decoder"];
    if (kind_ == deberta)
      splits[0] = json_of(flag_or(settings_, "split_by_punct") ? R"({"type": "Punctuation"})" : "null");
    return steps;
  }

  [[nodiscard, gnu::cold]] size_t unknown_id() const {
    if (kind_ == xlm_roberta) return 3;
    const Json& pieces = document_.at("model").at("vocab");
    const std::string unknown = token("unk");
    for (size_t id = 0; kind_ != albert && id < pieces.size(); ++id) {
      if (string_of(pieces.at(id).at(0)) == unknown) return id;
    }
    return kind_ == camembert ? 0 : 1;
  }

  [[nodiscard, gnu::cold]] Json unigram_normalizers() const {
    Json steps = Json::array(), precompiled;
    const auto add = [&](std::string_view more) {
      for (const Json& step : json_of(concat("[", more, "]"))) steps.push_back(step);
    };
    for_each_step(member(document_, "normalizer"), "normalizers", [&](const std::string& type, const Json& step) {
      if (type == "Precompiled") precompiled = step;
    });
    if (kind_ == albert) {
      add(R"({"type": "Replace", "pattern": {"String": "``"}, "content": "\""},
             {"type": "Replace", "pattern": {"String": "''"}, "content": "\""})");
      if (!flag_or(settings_, "keep_accents")) add(R"({"type": "NFKD"}, {"type": "StripAccents"})");
    }
    if (kind_ >= albert && flag_or(settings_, "do_lower_case", kind_ == albert)) add(R"({"type": "Lowercase"})");
    steps.push_back(precompiled);
    if (kind_ != deberta) return steps;
    add(precompiled.is_null() ? R"({"type": "Replace", "pattern": {"Regex": "\\s{2,}|[\\n\\r\\t]"}, "content": " "},
                                   {"type": "NFC"}, {"type": "Strip", "strip_right": true})"
                              : R"({"type": "Strip", "strip_right": true},
                                   {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "})");
    return steps;
  }

  /// The texts and the roles of the tokens around them. Type 1 starts at the bar.
  [[nodiscard]] std::pair<std::string_view, std::string_view> forms() const {
    if (kind_ == splinter) return {"cls A sep", "cls A question . sep | B sep"};
    if (kind_ == perceiver) return {"cls A sep", "cls A sep B sep"};
    if (kind_ == esm) return {"cls A eos", "cls A eos B eos"};
    if (kind_ == mpnet || kind_ == roberta) return {"cls A sep", "cls A sep sep B sep"};
    if (kind_ == xlm_roberta || kind_ == camembert) return {"bos A eos", "bos A eos eos B eos"};
    return {"cls A sep", "cls A sep | B sep"};
  }

  [[nodiscard, gnu::cold]] Json items_of(std::string_view form) const {
    Json items = Json::array();
    for (size_t start = 0, end = 0; start < form.size(); start = end + 1) {
      end = std::min(form.find(' ', start), form.size());
      const std::string word(form.substr(start, end - start));
      if (word == "|") continue;
      const bool is_text = word == "A" || word == "B";
      Json& item = items[items.size()][is_text ? "Sequence" : "SpecialToken"];
      item["id"] = is_text || word == "." ? word : token(word);
      item["type_id"] = start > form.find('|') ? 1 : 0;
    }
    return items;
  }

  [[nodiscard, gnu::cold]] Json post_processor() const {
    Json step = json_of(R"({"type": "TemplateProcessing"})");
    step["single"] = items_of(forms().first);
    step["pair"] = items_of(forms().second);
    return step;
  }

  TokenizerClass kind_;
  const Json& settings_;
  const Json& document_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
