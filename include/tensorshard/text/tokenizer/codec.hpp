// The stages of a tokenizer, put together.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/tokenizer/bpe.hpp"
#include "tensorshard/text/tokenizer/decoder.hpp"
#include "tensorshard/text/tokenizer/layout.hpp"
#include "tensorshard/text/tokenizer/mapped_sentencepiece.hpp"
#include "tensorshard/text/tokenizer/recipe.hpp"
#include "tensorshard/text/tokenizer/sentencepiece.hpp"
#include "tensorshard/text/tokenizer/unigram.hpp"
#include "tensorshard/text/tokenizer/word_parts.hpp"
#include "tensorshard/text/tokenizer/word_piece.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// Immutable once built.
class Codec {
 public:
  static std::shared_ptr<const Codec> load(const std::filesystem::path& folder) {
    const Recipe recipe{ModelFiles(folder)};
    std::shared_ptr<const Codec> codec;
    interpreting(recipe.source, [&] { codec = std::make_shared<const Codec>(recipe, recipe.document); });
    return codec;
  }

  Codec(const Recipe& recipe, const Json& document)
      : vocabulary_(document.at("model").at("vocab")),
        normalizer_(member(document, "normalizer")),
        pre_tokenizer_(member(document, "pre_tokenizer")),
        model_(make_model(recipe, document.at("model"))),
        added_(recipe.added_tokens, vocabulary_, normalizer_),
        rules_(
            member(document, "decoder"),
            recipe.tidy_spaces && (recipe.tidy_bpe || is_listed(type_of(document.at("model")), "Unigram WordPiece"))),
        match_special_(recipe.match_special),
        truncation_(recipe.truncation),
        longest_input_(recipe.longest_input),
        mask_(added_.find(recipe.mask)) {
    if (type_of(document.at("model")) == "WordPiece") continuation_ = continuation_of(document.at("model"));
    languages_ = recipe.languages;
    for (Language& language : languages_.all) language.id = id_of(language.token);
    const Json& post_processor = member(document, "post_processor");
    for_each_step(post_processor, "processors", [&](const std::string& type, const Json& step) {
      if (type == "TemplateProcessing") return add_template(step);
      if (type == "BertProcessing" || type == "RobertaProcessing")
        return add_separators(step, type == "RobertaProcessing");
      if (type != "ByteLevel") refuse_step("post_processor", type);  // ByteLevel only adjusts offsets.
    });
    if (post_processor.is_null()) {
      for (const std::string& token : recipe.before) before_.push_back(id_of(token));
      for (const std::string& token : recipe.after) after_.push_back(id_of(token));
    }
  }

  /// What spells a special token stays text if it touches a `quoted` range. Those are in order.
  [[nodiscard]] std::vector<TokenId> encode(std::string_view text, bool add_special_tokens,
                                            std::span<const Range> quoted) const {
    check_text(text);
    std::vector<TokenId> ids;
    if (add_special_tokens) ids = before_;
    Allowance allowance(text.size());
    const auto may_be_special = [&](Range match) { return match_special_ && touching(quoted, match).empty(); };
    const auto take_match = [&](TokenId id, Range /*match*/) { ids.push_back(id); };
    added_.split(text, false, may_be_special, allowance, take_match, [&](Range raw) {
      const std::span<const Range> inside = touching(quoted, raw);
      const auto encode_part = [&](Range part, bool match_special) {
        if (!part.empty()) encode_between(text, part, match_special, !inside.empty(), ids, allowance);
      };
      // Normalising loses the offsets, so a quotation that would spell a special token then is encoded by itself.
      for (const Range quotation : added_.has_normalized_special() ? inside : std::span<const Range>()) {
        const Range part = intersect(quotation, raw);
        Allowance trial(part.size());
        if (!added_.spells_special(normalizer_(slice(text, part), trial))) continue;
        encode_part({raw.first, part.first}, match_special_);
        encode_part(part, false);
        raw.first = part.last;
      }
      encode_part(raw, match_special_);
    });
    if (add_special_tokens) ids.insert(ids.end(), after_.begin(), after_.end());
    return ids;
  }

  [[nodiscard]] TokenizedText tokenize(std::string_view text, std::optional<std::string_view> pair,
                                       const TokenizeOptions& options) const {
    using enum TokenPlace::Text;
    if (options.places && dynamic_cast<const SentencePiece*>(model_.get()) != nullptr)
      fail<Unsupported>("a SentencePiece model does not tell where its tokens are: add a tokenizer.json");
    Layout layout = pair ? pair_ : Layout();
    if (layout.empty()) {
      append_text(layout, before_, first, after_);
      if (pair) append_text(layout, before_, second, after_);
    }
    const auto count = [&](TokenPlace::Text which) { return std::ranges::count(layout, which, &LayoutItem::text); };
    if (pair && (count(first) != 1 || count(second) != 1))
      fail<Unsupported>("the tokenizer's template for pairs does not hold each text exactly once");
    return lay_out(layout, {bare_tokens(text, options), bare_tokens(pair.value_or(""), options)}, options, truncation_);
  }

  [[nodiscard]] size_t longest_input() const { return longest_input_; }
  [[nodiscard]] TokenId mask() const { return mask_; }

  [[nodiscard]] Decoding start_decoding() const { return Decoding(rules_); }

  /// An id without a piece gives nothing: many models have more rows than their tokenizer has tokens.
  std::string decode(TokenId id, bool skip_special_tokens, Decoding& decoding) const {
    const std::string_view piece = piece_of(id);
    return piece.empty() || (skip_special_tokens && is_special(id)) ? "" : decoding.push(piece);
  }

  [[nodiscard]] std::string bytes(TokenId id) const {
    const std::string_view piece = piece_of(id);
    return piece.empty() || is_special(id) ? std::string(piece) : rules_.inner_bytes(piece);
  }

  [[nodiscard]] bool is_special(TokenId id) const {
    const AddedToken* added = added_.with_id(id);
    return added != nullptr && added->special;
  }

  [[nodiscard]] const LanguageTokens& languages() const { return languages_; }

  [[nodiscard]] TokenId id_limit() const { return std::max(vocabulary_.id_limit(), added_.id_limit()); }

 private:
  static void check_text(std::string_view text) {
    if (text.size() > max_text_bytes) {
      fail<InvalidArgument>("a text of ", text.size(), " bytes is too long; encode it in parts of at most ",
                            max_text_bytes);
    }
    if (!is_utf8(text)) fail<InvalidArgument>("the text is not valid UTF-8 at byte ", valid_utf8_length(text));
  }

  /// The ids of one text without the special tokens around it, and perhaps their places.
  [[nodiscard]] TokenizedText bare_tokens(std::string_view text, const TokenizeOptions& options) const {
    check_text(text);
    TokenizedText tokens;
    Allowance allowance(text.size());
    const auto may_be_special = [&](Range /*match*/) { return match_special_; };
    const auto add = [&](TokenId id, Range bytes, bool starts_word = true) {
      tokens.ids.push_back(id);
      if (!options.places) return;
      bytes.first = bytes.last - trim_left(slice(text, bytes)).size();
      bytes.last = bytes.first + trim_right(slice(text, bytes)).size();
      tokens.places.push_back({.bytes = bytes, .starts_word = starts_word});
    };
    added_.split(text, false, may_be_special, allowance, add, [&](Range raw) {
      Origins origins(text, options.places ? raw : Range());
      Origins* const traced = options.places ? &origins : nullptr;
      std::string normal(slice(text, raw));
      if (options.lowercase) normal = lowercase_(normal, allowance, traced);
      normal = normalizer_(normal, allowance, traced);
      const auto take_match = [&](TokenId id, Range match) { add(id, origins.of(match)); };
      added_.split(normal, true, may_be_special, allowance, take_match, [&](Range part) {
        const bool starts_input = raw.first == 0 && part.first == 0;
        if (!options.places)
          return model_->encode(pre_tokenizer_(slice(normal, part), starts_input, allowance), tokens.ids);
        Origins own(origins, part);
        place_tokens(pre_tokenizer_(slice(normal, part), starts_input, allowance, &own), add);
      });
    });
    return tokens;
  }

  void place_tokens(const Words& words, FunctionRef<void(TokenId, Range bytes, bool starts_word)> add) const {
    for (const Range range : words.ranges) {
      const std::string_view word = slice(words.text, range);
      std::vector<TokenId> ids;
      model_->encode({std::string(word), {{0, word.size()}}}, ids);
      const std::vector<Range> parts = word_parts(word, ids, vocabulary_, continuation_);
      for (size_t token = 0; token < ids.size(); ++token)
        add(ids[token], words.origins->of(shifted(parts[token], range.first)), token == 0);
    }
  }

  static std::span<const Range> touching(std::span<const Range> ranges, Range part) {
    return {std::ranges::upper_bound(ranges, part.first, {}, &Range::last),
            std::ranges::lower_bound(ranges, part.last, {}, &Range::first)};
  }

  /// For text between the added tokens that are matched before normalising.
  void encode_between(std::string_view text, Range raw, bool match_special, bool has_quotation,
                      std::vector<TokenId>& ids, Allowance& allowance) const {
    const std::string normal = normalizer_(slice(text, raw), allowance);
    const auto may_be_special = [&](Range /*match*/) { return match_special; };
    const auto take_match = [&](TokenId id, Range /*match*/) { ids.push_back(id); };
    added_.split(normal, true, may_be_special, allowance, take_match, [&](Range part) {
      const size_t first = ids.size();
      const Words words = pre_tokenizer_(slice(normal, part), raw.first == 0 && part.first == 0, allowance);
      model_->encode(words, ids);
      if (has_quotation) spell_out_special(words.text, first, ids);
    });
  }

  [[nodiscard]] std::string_view piece_of(TokenId id) const {
    const AddedToken* added = added_.with_id(id);
    return added != nullptr ? std::string_view(added->content) : vocabulary_.piece(id);
  }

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
    if (type == "WordPiece") return std::make_unique<WordPiece>(model, vocabulary_);
    if (type == "SentencePiece") return std::make_unique<SentencePiece>(model, recipe.sentencepiece);
    if (type == "MappedSentencePiece")
      return std::make_unique<MappedSentencePiece>(model, recipe.sentencepiece, vocabulary_);
    refuse_step("model", type);
  }

  /// A special token may also be a piece that the model finds by itself, as T5's are. Each among the ids of `text`,
  /// which start at `first`, is encoded again a character at a time.
  void spell_out_special(std::string_view text, size_t first, std::vector<TokenId>& ids) const {
    const std::vector<TokenId> found(ids.begin() + static_cast<std::ptrdiff_t>(first), ids.end());
    ids.resize(first);
    std::map<TokenId, bool> spelled;  // The unknown token also stands for other text.
    for (const TokenId id : found) {
      const AddedToken* token = added_.with_id(id);
      const bool special = token != nullptr && token->special;
      if (special && !spelled.contains(id)) spelled[id] = text.find(token->content) != std::string_view::npos;
      if (!special || !spelled[id]) {
        ids.push_back(id);
        continue;
      }
      Words characters{token->content, {}};
      for (size_t at = 0; at < characters.text.size(); at = characters.ranges.back().last)
        characters.ranges.push_back({at, at + first_character(std::string_view(characters.text).substr(at)).size()});
      model_->encode(characters, ids);
    }
  }

  [[nodiscard]] TokenId id_of(const std::string& token) const {
    const TokenId id = added_.find(token) != no_token ? added_.find(token) : vocabulary_.find(token);
    if (id == no_token) fail<FileError>("the special token \"", token, "\" is not in the vocabulary");
    return id;
  }

  /// Wraps what earlier templates made.
  void add_template(const Json& step) {
    const auto named = [&](const std::string& token) { return id_of(token); };
    if (step.contains("pair")) pair_ = read_template(step, "pair", named);
    std::vector<TokenId> before;
    size_t texts = 0;
    for (const LayoutItem& item : read_template(step, "single", named)) {
      if (item.id == no_token) ++texts;
      if (item.id != no_token) (texts == 0 ? before : after_).push_back(item.id);
    }
    require_within(before.size() + before_.size() + after_.size(), max_template_tokens, "tokens around a text");
    if (texts != 1) refuse_step("post_processor", "template that does not hold the text exactly once");
    before_.insert(before_.begin(), before.begin(), before.end());
  }

  void add_separators(const Json& step, bool roberta) {
    before_.insert(before_.begin(), token_id_of(step.at("cls").at(1)));
    after_.push_back(token_id_of(step.at("sep").at(1)));
    pair_ = separated_pair(before_.front(), after_.back(), roberta);
  }

  Vocabulary vocabulary_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  std::unique_ptr<const WordModel> model_;
  AddedTokens added_;
  DecodingRules rules_;
  bool match_special_;
  Truncation truncation_;
  size_t longest_input_;
  TokenId mask_;
  std::string continuation_;
  std::vector<TokenId> before_, after_;
  Layout pair_;  ///< If empty, each text has the tokens that it would have alone.
  Normalizer lowercase_{json_of(R"({"type": "Lowercase"})")};
  LanguageTokens languages_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
