// The stages of a tokenizer, put together.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/tokenizer/bpe.hpp"
#include "tensorshard/text/tokenizer/decoder.hpp"
#include "tensorshard/text/tokenizer/recipe.hpp"
#include "tensorshard/text/tokenizer/sentencepiece.hpp"
#include "tensorshard/text/tokenizer/unigram.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// Immutable once built.
class Codec {
 public:
  static std::shared_ptr<const Codec> load(const std::filesystem::path& folder) {
    const Recipe recipe(folder);
    std::shared_ptr<const Codec> codec;
    interpreting(recipe.source, [&] { codec = std::make_shared<const Codec>(recipe, recipe.document); });
    return codec;
  }

  Codec(const Recipe& recipe, const Json& document)
      : vocabulary_(document.at("model").at("vocab")),
        normalizer_(member(document, "normalizer")),
        pre_tokenizer_(member(document, "pre_tokenizer")),
        model_(make_model(recipe, document.at("model"))),
        added_(recipe.added_tokens, vocabulary_, normalizer_, recipe.match_special),
        rules_(member(document, "decoder"),
               recipe.tidy_spaces && (recipe.tidy_bpe || type_of(document.at("model")) == "Unigram")) {
    const Json& post_processor = member(document, "post_processor");
    for_each_step(post_processor, "processors", [&](const std::string& type, const Json& step) {
      if (type == "TemplateProcessing") return add_template(step);
      if (type != "ByteLevel") refuse_step("post_processor", type);  // ByteLevel only adjusts offsets.
    });
    if (post_processor.is_null()) {
      for (const std::string& token : recipe.before) before_.push_back(id_of(token));
      for (const std::string& token : recipe.after) after_.push_back(id_of(token));
    }
  }

  [[nodiscard]] std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const {
    if (text.size() > max_text_bytes) {
      fail<InvalidArgument>("a text of ", text.size(), " bytes is too long; encode it in parts of at most ",
                            max_text_bytes);
    }
    if (!is_utf8(text)) fail<InvalidArgument>("the text is not valid UTF-8 at byte ", valid_utf8_length(text));
    std::vector<TokenId> ids;
    if (add_special_tokens) ids = before_;
    Allowance allowance(text.size());
    added_.split(text, false, ids, allowance, [&](Range raw) {
      const std::string normal = normalizer_(slice(text, raw), allowance);
      added_.split(normal, true, ids, allowance, [&](Range part) {
        model_->encode(pre_tokenizer_(slice(normal, part), raw.first == 0 && part.first == 0, allowance), ids);
      });
    });
    if (add_special_tokens) ids.insert(ids.end(), after_.begin(), after_.end());
    return ids;
  }

  [[nodiscard]] Decoding start_decoding() const { return Decoding(rules_); }

  /// An id without a piece gives nothing: many models have more rows than their tokenizer has tokens.
  std::string decode(TokenId id, bool skip_special_tokens, Decoding& decoding) const {
    const AddedToken* added = added_.with_id(id);
    const std::string_view piece = added != nullptr ? std::string_view(added->content) : vocabulary_.piece(id);
    return piece.empty() || (skip_special_tokens && added != nullptr && added->special) ? "" : decoding.push(piece);
  }

 private:
  /// The oldest files, GPT-2's and T5's among them, do not state it.
  static std::string type_of(const Json& model) {
    return string_or(model, "type",
                     model.contains("merges")       ? "BPE"
                     : model.at("vocab").is_array() ? "Unigram"
                                                    : "WordPiece");
  }

  [[nodiscard]] std::unique_ptr<const WordModel> make_model(const Recipe& recipe, const Json& model) const {
    const std::string type = type_of(model);
    if (type == "BPE") return std::make_unique<Bpe>(model, vocabulary_);
    if (type == "Unigram") return std::make_unique<Unigram>(model, vocabulary_);
    if (type == "SentencePiece") return std::make_unique<SentencePiece>(model, recipe.sentencepiece);
    refuse_step("model", type);
  }

  [[nodiscard]] TokenId id_of(const std::string& token) const {
    const TokenId id = added_.find(token) != no_token ? added_.find(token) : vocabulary_.find(token);
    if (id == no_token) fail<FileError>("the special token \"", token, "\" is not in the vocabulary");
    return id;
  }

  /// Wraps what earlier templates made.
  void add_template(const Json& step) {
    std::vector<TokenId> before;
    size_t texts = 0;
    for (const Json& item : step.at("single")) {
      if (item.contains("Sequence")) {
        ++texts;
        continue;
      }
      for (const Json& id : step.at("special_tokens").at(string_of(item.at("SpecialToken").at("id"))).at("ids")) {
        (texts == 0 ? before : after_).push_back(token_id_of(id));
        require_within(before.size() + before_.size() + after_.size(), max_template_tokens, "tokens around a text");
      }
    }
    if (texts != 1) refuse_step("post_processor", "template that does not hold the text exactly once");
    before_.insert(before_.begin(), before.begin(), before.end());
  }

  Vocabulary vocabulary_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  std::unique_ptr<const WordModel> model_;
  AddedTokens added_;
  DecodingRules rules_;
  std::vector<TokenId> before_, after_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
