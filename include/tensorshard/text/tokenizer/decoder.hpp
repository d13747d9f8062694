// Pieces back to text, one at a time. Decoding all at once is the same code, so the two cannot disagree.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/tokenizer/bytes.hpp"
#include "tensorshard/text/tokenizer/steps.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// A tokenizer's decoder steps, which must come in the order of these fields.
struct DecodingRules {
  std::string separator;                    ///< Between pieces.
  std::optional<std::string> continuation;  ///< WordPiece's: a later piece loses this mark, or else gains a space.
  std::vector<std::pair<std::string, std::string>> replacements;
  std::string dropped_from_first;  ///< What Metaspace removes from the first piece instead of replacing it.
  std::string word_end;            ///< BPEDecoder's: a space, but nothing in the last piece.
  bool byte_fallback = false;
  bool byte_level = false;
  std::string stripped;      ///< A character that is removed from the start of the text,
  size_t strip_count = 0;    ///< up to this many times.
  bool tidy_spaces = false;  ///< transformers' `clean_up_tokenization_spaces`.

  DecodingRules(const Json& section, bool tidy) : separator(section.is_null() ? " " : ""), tidy_spaces(tidy) {
    bool fused = false;
    for_each_step(section, "decoders", [&](const std::string& type, const Json& step) {
      const bool whole_pieces = !fused && !byte_fallback && word_end.empty();
      if (type == "Replace" && whole_pieces) {
        add_replacement(string_or(step.at("pattern"), "String"), string_of(step.at("content")));
      } else if (type == "WordPiece" && whole_pieces && replacements.empty()) {
        continuation = string_or(step, "prefix", "##");
        for (const char* ending : {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"}) {
          if (flag_or(step, "cleanup", true)) add_replacement(concat(" ", ending), ending);
        }
      } else if (type == "Metaspace" && whole_pieces) {
        add_replacement(visible_space_of(step), " ");
        if (prepend_scheme_of(step) != Prepend::never) dropped_from_first = replacements.back().first;
      } else if (type == "BPEDecoder" && whole_pieces) {
        word_end = string_or(step, "suffix", "</w>");
        if (word_end.empty()) refuse_step("decoder", "BPEDecoder without a suffix");
      } else if (type == "ByteFallback" && whole_pieces) {
        byte_fallback = true;
      } else if (type == "ByteLevel" && whole_pieces) {
        byte_level = fused = true;
      } else if (type == "Fuse") {
        fused = true;
      } else if (type == "Strip" && fused && stripped.empty() && count_of(step.at("stop")) == 0) {
        stripped = string_of(step.at("content"));
        strip_count = stripped.empty() ? 0 : count_of(step.at("start"));
      } else {
        refuse_step("decoder", concat(type, ", in this form and place,"));
      }
    });
  }

  [[nodiscard]] std::string continuing(std::string_view piece) const {
    if (!continuation) return std::string(piece);
    return piece.starts_with(*continuation) ? std::string(piece.substr(continuation->size())) : concat(" ", piece);
  }

  /// What a piece adds to a text when it is neither the first nor the last.
  [[nodiscard]] std::string inner_bytes(std::string_view piece) const {
    std::string text = continuing(piece);
    for (const auto& [from, to] : replacements) text = replace_all(text, from, to);
    return separator + bytes_spelled_by(word_end.empty() ? text : replace_all(text, word_end, " "));
  }

  [[nodiscard]] std::string bytes_spelled_by(const std::string& text) const {
    if (const auto byte = byte_fallback ? byte_of_piece(text) : std::nullopt) return {*byte};
    return byte_level ? from_byte_alphabet(text) : text;
  }

 private:
  void add_replacement(const std::string& from, const std::string& to) {
    if (from.empty()) refuse_step("decoder", "Replace with anything but a string");
    growth_ *= std::max<size_t>(divide_up(to.size(), from.size()), 1);
    require_within(growth_, max_decoder_growth, "bytes that its decoder can make of one");
    replacements.emplace_back(from, to);
  }

  size_t growth_ = 1;  ///< Of a piece through all the replacements, at worst.
};

/// The state of one text being decoded. What it returns is whole characters, and final.
class Decoding {
 public:
  explicit Decoding(const DecodingRules& rules) : rules_(&rules), strips_left_(rules.strip_count) {}

  std::string push(std::string_view piece) {
    std::string text = first_ ? std::string(piece) : rules_->continuing(piece);
    if (first_ && !rules_->dropped_from_first.empty()) text = replace_all(text, rules_->dropped_from_first, "");
    if (!std::exchange(first_, false)) bytes_ += rules_->separator;
    for (const auto& [from, to] : rules_->replacements) text = replace_all(text, from, to);
    if (!rules_->word_end.empty()) {
      end_word(" ");
      const size_t end = std::min(text.find(rules_->word_end), text.size());
      ending_.assign(text, end);
      text.resize(end);
    }
    bytes_ += rules_->bytes_spelled_by(text);
    return release(false);
  }

  std::string finish() {
    end_word("");
    return release(true);
  }

  /// Makes what was pushed so far mere context. Only an unfinished character or the end of a word carries over.
  void forget_text() { untidied_ = {}; }

 private:
  /// Applied one after another. The text of each loses its spaces.
  static constexpr std::array<std::string_view, 10> untidy = {" .",   " ?",  " !",  " ,",   " ' ",
                                                              " n't", " 'm", " 's", " 've", " 're"};

  void end_word(std::string_view space) {
    if (!ending_.empty()) bytes_ += replace_all(ending_, rules_->word_end, space);
    ending_.clear();
  }

  std::string release(bool last) {
    std::string text = take_characters(last);
    size_t start = 0;
    for (; strips_left_ > 0 && std::string_view(text).substr(start).starts_with(rules_->stripped); --strips_left_) {
      start += rules_->stripped.size();
    }
    text.erase(0, start);
    if (!text.empty()) strips_left_ = 0;
    for (size_t rule = 0; rules_->tidy_spaces && rule < untidy.size(); ++rule) text = tidy(rule, text, last);
    return text;
  }

  /// Damage becomes U+FFFD: one per byte with byte fallback, else one per broken character.
  std::string take_characters(bool last) {
    std::string text;
    std::string_view rest = bytes_;
    while (!rest.empty()) {
      const auto [state, length] = scan_utf8(rest);
      if (state == Utf8Prefix::truncated && !last) break;
      text += state == Utf8Prefix::complete ? rest.substr(0, length) : replacement_character;
      rest.remove_prefix(state != Utf8Prefix::complete && rules_->byte_fallback ? 1 : length);
    }
    bytes_.erase(0, bytes_.size() - rest.size());
    return text;
  }

  /// Holds back an ending that the next piece may complete to a match.
  std::string tidy(size_t rule, std::string_view text, bool last) {
    std::string& held = untidied_[rule];
    std::string result;
    for (const char byte : text) {
      held += byte;
      if (held == untidy[rule]) result += replace_all(std::exchange(held, {}), " ", "");
      for (; !untidy[rule].starts_with(held); held.erase(0, 1)) result += held[0];
    }
    return last ? result + std::exchange(held, {}) : result;
  }

  const DecodingRules* rules_;
  std::string bytes_;   ///< The start of a character.
  std::string ending_;  ///< The latest piece from its `word_end` on, until it is known whether another follows.
  std::array<std::string, untidy.size()> untidied_;
  size_t strips_left_;
  bool first_ = true;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
