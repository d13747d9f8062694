// The second stage of encoding: text to words, across whose borders no token reaches.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/word_patterns.hpp"
#include "tensorshard/text/tokenizer/bytes.hpp"
#include "tensorshard/text/tokenizer/origins.hpp"
#include "tensorshard/text/tokenizer/steps.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// A stretch of text between added tokens, cut into words. None is empty.
struct Words {
  std::string text;
  std::vector<Range> ranges;
  bool start_input = false;    ///< Whether the first word is the very start of what is being encoded.
  Origins* origins = nullptr;  ///< Of `text`, if they are wanted.
};

class PreTokenizer {
 public:
  explicit PreTokenizer(const Json& section) {
    for_each_step(section, "pretokenizers", [&](const std::string& type, const Json& step) { add(type, step); });
  }

  Words operator()(std::string_view text, bool starts_input, Allowance& allowance, Origins* origins = nullptr) const {
    Words words{std::string(text), {{0, text.size()}}, starts_input, origins};
    for (const auto& step : steps_) step(words, allowance);
    return words;
  }

 private:
  /// What becomes of the matches at which a word is split.
  enum class Delimiter : unsigned char { removed, isolated, with_previous, with_next, contiguous };

  static Delimiter delimiter_of(const Json& step) {
    const std::string behavior = string_or(step, "behavior", "Isolated");
    if (behavior == "Removed") return Delimiter::removed;
    if (behavior == "Isolated") return Delimiter::isolated;
    if (behavior == "MergedWithPrevious") return Delimiter::with_previous;
    if (behavior == "MergedWithNext") return Delimiter::with_next;
    if (behavior == "Contiguous") return Delimiter::contiguous;
    refuse_step("split behavior", behavior);
  }

  static bool joins(Delimiter delimiter, bool previous_matched, bool matched) {
    if (previous_matched == matched) return delimiter == Delimiter::contiguous;
    return delimiter == (matched ? Delimiter::with_previous : Delimiter::with_next);
  }

  void add(const std::string& type, const Json& step) {
    if (type == "ByteLevel") {
      add_byte_level(step);
    } else if (type == "Metaspace") {
      add_metaspace(step);
    } else if (type == "Split") {
      add_split(pattern_of(step), delimiter_of(step), flag_or(step, "invert"));
    } else if (type == "Digits") {
      add_split(Pattern::regex(flag_or(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)"), Delimiter::isolated);
    } else if (type == "Punctuation") {
      add_split(Pattern::regex(R"([\p{P}$+<=>^`|~])"), delimiter_of(step));
    } else if (type == "BertPreTokenizer") {
      add_split(Pattern::regex(R"([^\s\p{P}$+<=>^`|~]+|\S)"), Delimiter::removed, true);
    } else if (type == "WhitespaceSplit") {
      add_split(Pattern::regex(R"(\s+)"), Delimiter::removed);
    } else if (type == "Whitespace") {
      add_split(Pattern::regex(R"([\w\x{200C}\x{200D}]+|[^\w\x{200C}\x{200D}\s]+)"), Delimiter::removed, true);
    } else {
      refuse_step("pre_tokenizer", type);
    }
  }

  void add_byte_level(const Json& step) {
    if (flag_or(step, "add_prefix_space", true)) {
      add_rewrite([](std::string& out, std::string_view part) { out += part; }, " ",
                  [](std::string_view word, bool) { return !word.starts_with(' '); });
    }
    if (flag_or(step, "use_regex", true)) add_split(Pattern::regex(gpt2_pattern), Delimiter::isolated);
    add_rewrite(append_in_byte_alphabet);
  }

  void add_metaspace(const Json& step) {
    const std::string space = visible_space_of(step);
    add_rewrite([space](std::string& out, std::string_view part) { out += replace_all(part, " ", space); }, space,
                [space, scheme = prepend_scheme_of(step)](std::string_view word, bool starts_input) {
                  const bool wanted = scheme == Prepend::always || (scheme == Prepend::first && starts_input);
                  return wanted && !word.starts_with(' ') && !word.starts_with(space);
                });
    if (flag_or(step, "split", true)) add_split(Pattern::literal(space), Delimiter::with_next);
  }

  using Spell = std::function<void(std::string& out, std::string_view part)>;

  static void trace_spelling(std::string_view text, Range word, const Spell& spell, Rewritten rewritten) {
    for (size_t at = word.first; at < word.last;) {
      const std::string_view character = first_character(text.substr(at));
      std::string spelled;
      spell(spelled, character);
      rewritten({at, at + character.size()}, spelled.size());
      at += character.size();
    }
  }

  /// `spell` sees no further than a character. The words for which `is_prefixed` holds also get `prefix`.
  void add_rewrite(Spell spell, std::string prefix = "",
                   std::function<bool(std::string_view word, bool starts_input)> is_prefixed = {}) {
    steps_.emplace_back([spell = std::move(spell), prefix = std::move(prefix), is_prefixed = std::move(is_prefixed)](
                            Words& words, Allowance& allowance) {
      const auto prefix_of = [&](const Range& word) {
        const bool starts_input = words.start_input && &word == words.ranges.data();
        return is_prefixed && is_prefixed(slice(words.text, word), starts_input) ? prefix : std::string_view();
      };
      if (words.origins != nullptr) {
        words.origins->rewrite([&](Rewritten rewritten) {
          for (const Range& word : words.ranges) {
            rewritten({word.first, word.first}, prefix_of(word).size());
            trace_spelling(words.text, word, spell, rewritten);
          }
        });
      }
      std::string text;
      for (Range& range : words.ranges) {
        const size_t first = text.size();
        spell(text += prefix_of(range), slice(words.text, range));
        allowance.resize(range.size(), text.size() - first);
        range = {first, text.size()};
      }
      words.text = std::move(text);
    });
  }

  void add_split(Pattern pattern, Delimiter delimiter, bool invert = false) {
    steps_.emplace_back([pattern = std::move(pattern), delimiter, invert](Words& words, Allowance& allowance) {
      Pattern::Matcher matcher(pattern, allowance);
      std::vector<Range> parts;
      for (const Range word : words.ranges) {
        const size_t earlier = parts.size();
        bool previous_matched = false;
        matcher.partition(slice(words.text, word), [&](Range part, bool found) {
          const bool matched = found != invert;
          if (parts.size() > earlier && joins(delimiter, previous_matched, matched)) {
            parts.back().last = word.first + part.last;
          } else if (!matched || delimiter != Delimiter::removed) {
            parts.push_back(shifted(part, word.first));
          }
          previous_matched = matched;
        });
      }
      std::erase_if(parts, [](Range part) { return part.empty(); });
      words.start_input = words.start_input && !parts.empty() && parts[0].first == words.ranges[0].first;
      words.ranges = std::move(parts);
    });
  }

  std::vector<std::function<void(Words&, Allowance&)>> steps_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
