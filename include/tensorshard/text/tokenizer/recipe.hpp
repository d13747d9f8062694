// From a model's folder to one description of its tokenizer, whichever files it came in.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/json.hpp"
#include "tensorshard/checkpoint/model_files.hpp"
#include "tensorshard/text/tokenizer/added_tokens.hpp"
#include "tensorshard/text/tokenizer/bytes.hpp"
#include "tensorshard/text/tokenizer/conventions.hpp"
#include "tensorshard/text/tokenizer/encoder_classes.hpp"
#include "tensorshard/text/tokenizer/layout.hpp"
#include "tensorshard/text/tokenizer/sentencepiece_file.hpp"
#include "tensorshard/text/tokenizer/settings.hpp"
#include "tensorshard/text/tokenizer/tiktoken_file.hpp"
#include "tensorshard/text/tokenizer/translation_classes.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// The name of the file that holds the vocabulary, or nothing.
inline std::string_view vocabulary_name(const ModelFiles& files) {
  for (const char* name : {"tokenizer.json", "tokenizer.model", "spiece.model", "spm.model", "tiktoken.model",
                           "sentencepiece.bpe.model", "source.spm"}) {
    if (files.has_file(name)) return name;
  }
  if (files.has_file("vocab.json") && files.has_file("merges.txt")) return "vocab.json";
  if (files.has_file("vocab.txt")) return "vocab.txt";
  // The Perceiver's tokens are bytes.
  constexpr const char* settings = "tokenizer_config.json";
  return files.has_file(settings) && files.bytes(settings).find("\"PerceiverTokenizer\"") != std::string::npos
             ? settings
             : "";
}

class Recipe {
 public:
  std::filesystem::path source;  ///< Where the vocabulary is from, for messages.
  Json document;                 ///< In the form of tokenizer.json.
  SentencePieceFile sentencepiece;
  std::vector<AddedToken> added_tokens;
  std::vector<std::string> before, after;  ///< The special tokens around a text, where there is no post-processor.
  LanguageTokens languages;
  bool match_special = true;
  bool tidy_spaces = false;
  bool tidy_bpe = false;     ///< Even the text of a BPE model, whose spaces are exact.
  std::string mask;          ///< Empty if there is no such token.
  size_t longest_input = 0;  ///< `model_max_length`, or 0.
  Truncation truncation;

  [[gnu::cold]] explicit Recipe(const ModelFiles& files) : files_(files), name_(vocabulary_name(files)) {
    if (name_.empty()) {
      if (files.is_gguf()) fail<FileError>(files.path(), " has no tokenizer: pass token ids instead of text");
      if (!files.has("config.json")) refuse_other_than_model(files.path());
      fail<FileError>(files.path(),
                      " has no tokenizer: add tokenizer.json, a SentencePiece file such as tokenizer.model, vocab.txt, "
                      "or vocab.json with "
                      "merges.txt; or pass token ids instead of text");
    }
    source = files.path_of(name_);
    if (name_ == "tokenizer.json") document = read_object(files_, "tokenizer.json");
    read_settings();
    if (translation_class_ != nullptr) {
      read_translation();
    } else if (name_ == "tiktoken.model") {
      read_tiktoken();
    } else if (name_.ends_with(".model") || name_.ends_with(".spm")) {
      read_sentencepiece();
    }
    if (name_ == "vocab.json") read_vocabulary_and_merges();
    if (name_ == "vocab.txt") read_lines();
    if (name_ == "tokenizer_config.json") list_bytes();
    read_added_tokens();
    interpreting(files_.path_of("tokenizer_config.json"), [&] { apply_settings(); });
    interpreting(source, [&] {
      is_encoder_class(class_) ? EncoderClass::apply(class_, settings_, document)
                               : apply_class(class_, options_, document);
    });
    // transformers would merge in the order of the ids, but the model was trained with the order of the scores.
    if (class_ == llama && name_.ends_with(".model")) document["model"]["type"] = "SentencePiece";
  }

  [[nodiscard]] const Json& settings() const { return settings_; }

 private:
  using enum TokenizerClass;

  [[gnu::cold]] void read_settings() {
    Json stated = stated_settings(files_);
    const Json config = stated.contains(gguf::origin_key) ? Json::object() : read_object(files_, "config.json");
    if (name_ == "tokenizer.json") {
      for (const char* overruled : {"add_bos_token", "add_eos_token"}) stated.erase(overruled);
    }
    bool byte_level = false;
    bool tekken = false;
    interpreting(source, [&] {
      const auto look = [&](const std::string& type, const Json& step) {
        byte_level = byte_level || type == "ByteLevel";
        tekken = tekken || string_or(member(step, "pattern"), "Regex") == tekken_pattern;
      };
      for_each_step(member(document, "pre_tokenizer"), "pretokenizers", look);
      for_each_step(member(document, "decoder"), "decoders", look);
    });
    std::string model_type;
    std::string declared;
    interpreting(files_.path_of("config.json"), [&] {
      model_type = string_or(config, "model_type");
      declared = string_or(config, "tokenizer_class");
    });
    interpreting(files_.path_of("tokenizer_config.json"), [&] {
      declared = string_or(stated, "tokenizer_class", declared.c_str());
      // Whether transformers heeds this depends on the version that saved the model.
      if (byte_level && !tekken && is_listed(model_type, "mistral mistral3 ministral") &&
          flag_or(stated, "fix_mistral_regex"))
        refuse_step("setting", "fix_mistral_regex");
      if (declared.empty() ? model_type == "roformer" : declared.starts_with("RoFormerTokenizer"))
        refuse_step("class", "RoFormerTokenizer, which splits words with Jieba,");
    });
    const ClassEntry* chosen = &choose_class(declared, model_type, byte_level);
    if (chosen->kind == tiktoken && name_ != "tiktoken.model") chosen = tokenizer_classes;  // Someone has converted it.
    if (chosen->kind == plain && name_ == "vocab.json") chosen = &choose_class("GPT2Tokenizer", "", true);
    if (chosen->kind == plain && name_ == "vocab.txt") {
      if (!declared.empty() && !declared.starts_with("PreTrainedTokenizer")) refuse_step("class", declared);
      chosen = &choose_class("BertTokenizer", "", false);
    }
    if (!name_.starts_with("vocab.")) translation_class_ = find_translation_class(declared, model_type);
    class_ = chosen->kind;
    settings_ = json_of(chosen->settings);
    settings_.update(stated);
    if (model_type == "yuan") settings_.update(yuan_settings());
  }

  [[gnu::cold]] void read_translation() {
    TranslationRecipe own(*translation_class_, files_, name_, settings_, document);
    sentencepiece = std::move(own.sentencepiece);
    languages = std::move(own.languages);
    before = std::move(own.before);
    after = std::move(own.after);
  }

  [[gnu::cold]] void read_vocabulary_and_merges() {
    document["model"]["vocab"] = read_object(files_, "vocab.json");
    Json& merges = document["model"]["merges"] = Json::array();
    const std::string lines = replace_all(files_.bytes("merges.txt"), "\r\n", "\n");
    if (lines.empty()) fail<FileError>(files_.path_of("merges.txt"), " is empty; download or copy it again");
    source += " with merges.txt";
    for (size_t start = 0, end = 0; start < lines.size(); start = end + 1) {
      end = std::min(lines.find('\n', start), lines.size());
      require_at_most(merges.size() + 1, max_json_values, files_.path_of("merges.txt"), "lines");
      merges.push_back(lines.substr(start, end - start));
    }
  }

  /// A token's id is its line.
  [[gnu::cold]] void read_lines() {
    if (class_ < bert || class_ > esm) refuse_class();
    const std::string lines = replace_all(files_.bytes(name_), "\r\n", "\n");
    if (!is_utf8(lines)) fail<FileError>(source, " is not valid UTF-8 at byte ", valid_utf8_length(lines));
    Json& vocabulary = document["model"]["vocab"] = Json::object();
    for (size_t start = 0, end = 0, id = 0; start < lines.size(); start = end + 1, ++id) {
      end = std::min(lines.find('\n', start), lines.size());
      require_at_most(id + 1, max_tokens, source, "lines");
      const std::string piece = lines.substr(start, end - start);
      vocabulary[piece] = id;
      // ESM's letters need no spaces between them.
      if (class_ == esm) added_tokens.push_back({.content = piece, .special = false});
    }
  }

  [[gnu::cold]] void list_bytes() {
    if (class_ != perceiver) refuse_class();
    Json& vocabulary = document["model"]["vocab"];
    document["model"]["merges"] = Json::array();
    size_t id = 0;
    for (const char* special : {"[PAD]", "[BOS]", "[EOS]", "[MASK]", "[CLS]", "[SEP]"}) vocabulary[special] = id++;
    for (size_t byte = 0; byte < 256; ++byte) {
      std::string piece;
      append_in_byte_alphabet(piece, std::string(1, static_cast<char>(byte)));
      vocabulary[piece] = id++;
    }
  }

  [[noreturn]] void refuse_class() const {
    fail<FileError>(source, " does not suit the tokenizer class of ", files_.path(), "; add its tokenizer.json");
  }

  /// The file has neither the pattern nor the special tokens. Those are in the code of the class that reads it.
  [[gnu::cold]] void read_tiktoken() {
    if (class_ != tiktoken) {
      fail<Unsupported>(source, " is read only for Kimi's TikTokenTokenizer, since the file does not say how to split ",
                        "text: add a tokenizer.json, which transformers' convert_tiktoken_to_fast writes");
    }
    const std::string lines = files_.bytes(name_);
    interpreting(source, [&] { document["model"]["vocab"] = tiktoken_vocabulary(lines); });
  }

  /// Kimi keeps ids for special tokens after its vocabulary, and its settings name only some.
  [[gnu::cold]] void reserve_tokens(std::map<TokenId, AddedToken>& listed) const {
    constexpr TokenId reserved = 256;
    const auto first = static_cast<TokenId>(document.at("model").at("vocab").size());
    if (!listed.empty() && listed.begin()->first < first)
      fail<FileError>("added_tokens_decoder has the id ", listed.begin()->first, ", which tiktoken.model has too");
    const TokenId end = std::max(first + reserved, listed.empty() ? 0 : listed.rbegin()->first + 1);
    require_within(static_cast<size_t>(end - first), max_unused_ids, "reserved tokens");
    for (TokenId id = first; id < end; ++id) listed.try_emplace(id, AddedToken{concat("<|reserved_token_", id, "|>")});
  }

  [[gnu::cold]] void read_sentencepiece() {
    const std::string bytes = files_.bytes(name_);
    interpreting(source, [&] { sentencepiece = SentencePieceFile(bytes); });
    Json& model = document["model"];
    const auto append = [&](std::string_view piece, double score) {
      model["vocab"].push_back(Json::array({piece, score}));
    };
    for (const auto& piece : sentencepiece.pieces) append(piece.text, piece.score);
    if (class_ == llama) {
      sentencepiece.drop_normalizer();  // The class has its own steps, and the library only merges.
    } else if (class_ == t5 || class_ == albert || class_ == deberta) {
      for (size_t i = class_ == t5 ? sentinel_count() : 0; i-- > 0;) append(sentinel(i), 0);
      if (!sentencepiece.character_map.empty()) {
        document["normalizer"]["type"] = "Precompiled";
        document["normalizer"]["bytes"] = sentencepiece.character_map;
      }
    } else if (class_ == plain || class_ == baichuan || class_ == chatglm) {
      model["type"] = "SentencePiece";
      model["prepend_scheme"] = class_ == plain && member(settings_, "legacy") == false ? "first" : "always";
      document["decoder"] = sentencepiece_decoder(sentencepiece.adds_space);
      if (class_ == plain) name_control_pieces();
      if (class_ == chatglm) {
        for (const std::string_view piece : chatglm_pieces) append(piece, 0);
      }
    } else {
      refuse_class();
    }
  }

  [[gnu::cold]] void name_control_pieces() {
    for (const auto& piece : sentencepiece.pieces) {
      if (piece.text == "<s>") settings_.emplace("bos_token", piece.text);
      if (piece.text == "</s>") settings_.emplace("eos_token", piece.text);
      if (piece.text == "<unk>") settings_.emplace("unk_token", piece.text);
    }
  }

  static std::string sentinel(size_t index) { return concat("<extra_id_", index, ">"); }

  [[nodiscard, gnu::cold]] size_t sentinel_count() const {
    size_t count = 0;
    interpreting(files_.path_of("tokenizer_config.json"), [&] {
      count = count_of(settings_.at("extra_ids"));
      require_within(count, max_sentinels, "extra_ids");
    });
    return count;
  }

  /// The special tokens that have a role, such as `eos_token`, in the order in which new ones get their ids.
  [[nodiscard, gnu::cold]] std::vector<AddedToken> named_tokens() const {
    const std::initializer_list<std::string_view> roles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                           "pad_token", "cls_token", "mask_token"};
    std::vector<AddedToken> tokens;
    const auto add = [&](const Json& entry) {
      if (entry.is_string() || entry.is_object()) tokens.push_back(AddedToken::read(entry, true));
    };
    for (const std::string_view role : roles) add(member(settings_, role));
    for (auto entry = settings_.begin(); entry != settings_.end(); ++entry) {
      if (entry.key().ends_with("_token") && std::count(roles.begin(), roles.end(), entry.key()) == 0) add(*entry);
    }
    if (const Json& more = member(settings_, "extra_special_tokens"); more.is_object()) {
      for (const Json& entry : more) add(entry);
    }
    return tokens;
  }

  /// The special tokens that have none.
  [[nodiscard, gnu::cold]] std::vector<AddedToken> extra_tokens() const {
    const Json& extra = member(settings_, "extra_special_tokens");
    const Json& listed = extra.is_array() && !extra.empty() ? extra : member(settings_, "additional_special_tokens");
    std::vector<AddedToken> tokens;
    for (const Json& entry : listed) tokens.push_back(AddedToken::read(entry, true));
    if (!listed.is_null() || class_ == baichuan || class_ == chatglm) return tokens;
    for (const auto& piece : sentencepiece.pieces) {
      const bool special =
          piece.kind == SentencePieceFile::control || (piece.kind == SentencePieceFile::unknown && class_ == plain);
      if (special || (piece.kind == SentencePieceFile::user_defined && class_ == llama))
        tokens.push_back({piece.text, special});
    }
    for (size_t i = 0, count = class_ == t5 ? sentinel_count() : 0; i < count; ++i) tokens.push_back({sentinel(i)});
    return tokens;
  }

  /// Those that the files list with an id. tokenizer_config.json replaces the older lists.
  [[gnu::cold]] void read_added_tokens() {
    std::map<TokenId, AddedToken> listed;
    const Json& decoder = member(settings_, "added_tokens_decoder");
    const Json older = decoder.is_null() ? read_object(files_, "added_tokens.json") : Json::object();
    interpreting(files_.path_of("added_tokens.json"), [&] {
      for (auto entry = older.begin(); entry != older.end(); ++entry) {
        listed[token_id_of(*entry)] = {.content = entry.key(), .special = false, .normalized = true};
        unflagged_.insert(entry.key());
      }
    });
    interpreting(source, [&] {
      for (const Json& entry : member(document, "added_tokens")) {
        if (class_ == plain) added_tokens.push_back(AddedToken::read(entry));
        if (decoder.is_null()) listed[token_id_of(entry.at("id"))] = AddedToken::read(entry);
        unflagged_.erase(string_of(entry.at("content")));
      }
    });
    interpreting(files_.path_of("tokenizer_config.json"), [&] {
      for (auto entry = decoder.begin(); entry != decoder.end(); ++entry) {
        listed[token_id_of(parse_json(entry.key(), "a key of added_tokens_decoder"))] = AddedToken::read(*entry);
      }
      if (class_ == tiktoken) reserve_tokens(listed);
    });
    for (auto& [id, token] : listed) added_tokens.push_back(std::move(token));
  }

  [[gnu::cold]] void add_special_tokens() {
    // Of a token that is listed twice, `AddedTokens` takes the later flags.
    std::map<std::string, size_t> last_places;
    for (size_t place = 0; place < added_tokens.size(); ++place) last_places[added_tokens[place].content] = place;
    const auto add = [&](const AddedToken& special, bool named) {
      const auto [entry, is_new] = last_places.try_emplace(special.content, added_tokens.size());
      if (is_new) added_tokens.push_back(special);
      AddedToken& token = added_tokens[entry->second];
      if (!is_new && named) token.special = true;
      if (class_ == qwen2 || (!is_new && unflagged_.contains(special.content))) token = {special.content};
    };
    for (const AddedToken& token : named_tokens()) add(token, true);
    for (const AddedToken& token : extra_tokens()) add(token, false);
    for (const Json& token : member(settings_, "appended_tokens")) add(AddedToken::read(token), true);
  }

  [[gnu::cold]] void apply_settings() {
    add_special_tokens();
    const auto add_if = [&](const char* flag, const char* role, std::vector<std::string>& side) {
      const Json& token = member(settings_, role);
      if (flag_or(settings_, flag) && !token.is_null()) side.push_back(AddedToken::read(token).content);
    };
    if (class_ == t5) settings_.update(json_of(R"({"add_bos_token": false, "add_eos_token": true})"));
    add_if("add_bos_token", "bos_token", before);
    add_if("add_eos_token", "eos_token", after);
    if (class_ == chatglm) before = {"[gMASK]", "sop"};
    options_.add_prefix_space = flag_or(settings_, "add_prefix_space", class_ == llama);
    options_.legacy = flag_or(settings_, "legacy");
    if (const Json& unknown = member(settings_, "unk_token"); unknown.is_string() || unknown.is_object())
      options_.unknown_token = AddedToken::read(unknown).content;
    if (const Json& token = member(settings_, "mask_token"); token.is_string() || token.is_object())
      mask = AddedToken::read(token).content;
    // Those without a limit state 1e30.
    const Json& length = member(settings_, settings_.contains("model_max_length") ? "model_max_length" : "max_len");
    if (length.is_number() && length >= 1 && length < 1e9) longest_input = length.get<size_t>();
    truncation = {string_or(settings_, "truncation_side") == "left", class_ == esm || class_ == perceiver};
    match_special = !flag_or(settings_, "split_special_tokens");
    tidy_spaces = flag_or(settings_, "clean_up_tokenization_spaces");
    tidy_bpe = flag_or(settings_, "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output");
  }

  ModelFiles files_;
  std::string_view name_;  ///< Of the vocabulary's file.
  Json settings_;          ///< tokenizer_config.json, with its older companions and the class's defaults.
  TokenizerClass class_ = plain;
  const TranslationClass* translation_class_ = nullptr;  ///< Then `class_` is plain.
  ClassOptions options_;
  std::set<std::string> unflagged_;  ///< From added_tokens.json, whose tokens are special if the settings say so.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
