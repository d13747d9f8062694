// The first stage of encoding: text to text.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/core/strings.hpp"
#include "tensorshard/text/tokenizer/bytes.hpp"
#include "tensorshard/text/tokenizer/character_map.hpp"
#include "tensorshard/text/tokenizer/origins.hpp"
#include "tensorshard/text/tokenizer/steps.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// BertNormalizer.
struct BertRules {
  bool clean;    ///< Drops control characters, and makes all white space plain.
  bool isolate;  ///< Puts spaces around each ideograph.
  bool lower;
  bool strip_accents;

  explicit BertRules(const Json& step)
      : clean(flag_or(step, "clean_text", true)),
        isolate(flag_or(step, "handle_chinese_chars", true)),
        lower(flag_or(step, "lowercase", true)),
        strip_accents(flag_or(step, "strip_accents", lower)) {}

  std::string operator()(std::string_view text) const {
    if (std::ranges::all_of(text, [](char byte) { return byte >= ' ' && byte <= '~'; }))
      return lower ? ascii_lowercase(std::string(text)) : std::string(text);
    std::string result;
    while (!text.empty()) {
      const std::string_view character = take_character(text);
      const CodePoint point = code_point(character);
      if (clean && is_noise(point)) continue;
      const bool alone = isolate && is_ideograph(point);
      if (alone) result += ' ';
      result += clean && is_space(character) ? " " : character;
      if (alone) result += ' ';
    }
    if (strip_accents) result = without_accents(result);
    return lower ? lowercase(result) : result;
  }

 private:
  static bool is_noise(CodePoint point) {
    if (point == '\t' || point == '\n' || point == '\r') return false;
    return point == 0xFFFD || utf8proc_category(point) >= UTF8PROC_CATEGORY_CC;  // Cc, Cf, Cs and Co.
  }

  /// As the `tokenizers` library has them, which leaves out the start of extension E.
  static bool is_ideograph(CodePoint point) {
    const auto in = [&](CodePoint first, CodePoint last) { return point >= first && point <= last; };
    return in(0x3400, 0x4DBF) || in(0x4E00, 0x9FFF) || in(0xF900, 0xFAFF) || in(0x2'0000, 0x2'A6DF) ||
           in(0x2'A700, 0x2'B81F) || in(0x2'B920, 0x2'CEAF) || in(0x2'F800, 0x2'FA1F);
  }
};

class Normalizer {
 public:
  explicit Normalizer(const Json& section) {
    for_each_step(section, "normalizers",
                  [&](const std::string& type, const Json& step) { steps_.push_back(read(type, step)); });
  }

  /// `origins` are those of `text`, and become those of the result.
  std::string operator()(std::string_view text, Allowance& allowance, Origins* origins = nullptr) const {
    std::string result(text);
    for (const Step& step : steps_) {
      std::string next = step.change(result, allowance);
      if (origins != nullptr) origins->rewrite([&](Rewritten rewritten) { step.trace(result, allowance, rewritten); });
      result = std::move(next);
    }
    return result;
  }

 private:
  using Change = std::function<std::string(std::string_view)>;
  using Trace = std::function<void(std::string_view, Allowance&, Rewritten)>;

  struct Step {
    std::function<std::string(std::string_view, Allowance&)> change;
    Trace trace;
  };

  /// For a step whose growth is bounded, so that it can pay afterwards. Without a `trace`, it is a local one.
  static Step bounded(Change change, Trace trace = {}) {
    const auto shared = std::make_shared<const Change>(std::move(change));
    if (!trace) {
      trace = [shared](std::string_view text, Allowance&, Rewritten rewritten) {
        trace_local_change(text, [&](std::string_view part) { return (*shared)(part).size(); }, rewritten);
      };
    }
    return {[shared](std::string_view text, Allowance& allowance) {
              std::string result = (*shared)(text);
              allowance.resize(text.size(), result.size());
              return result;
            },
            std::move(trace)};
  }

  static void trace_kept(Range kept, Rewritten rewritten) {
    for (const size_t byte : indices(kept)) rewritten({byte, byte + 1}, 1);
  }

  static Step prepending(const std::string& prefix) {
    return bounded([prefix](std::string_view text) { return text.empty() ? "" : concat(prefix, text); },
                   [bytes = prefix.size()](std::string_view text, Allowance&, Rewritten rewritten) {
                     if (!text.empty()) rewritten({}, bytes);
                     trace_kept({0, text.size()}, rewritten);
                   });
  }

  static Step stripping(bool left, bool right) {
    const auto kept = [left, right](std::string_view text) {
      const size_t first = left ? text.size() - trim_left(text).size() : 0;
      return Range{first, right ? first + trim_right(text.substr(first)).size() : text.size()};
    };
    return bounded(
        [kept](std::string_view text) { return std::string(slice(text, kept(text))); },
        [kept](std::string_view text, Allowance&, Rewritten rewritten) { trace_kept(kept(text), rewritten); });
  }

  static Step replacing(const Pattern& pattern, const std::string& content) {
    return {[pattern, content](std::string_view text, Allowance& allowance) {
              std::string result;
              Pattern::Matcher(pattern, allowance).partition(text, [&](Range part, bool matched) {
                if (matched) allowance.resize(part.size(), content.size());
                result += matched ? std::string_view(content) : slice(text, part);
              });
              return result;
            },
            [pattern, bytes = content.size()](std::string_view text, Allowance& allowance, Rewritten rewritten) {
              Pattern::Matcher(pattern, allowance).partition(text, [&](Range part, bool matched) {
                matched ? rewritten(part, bytes) : trace_kept(part, rewritten);
              });
            }};
  }

  static Step read(const std::string& type, const Json& step) {
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      return bounded([compatibility = type[2] == 'K', composed = type.back() == 'C'](std::string_view text) {
        return normal_form(text, compatibility, composed);
      });
    }
    if (type == "Lowercase") return bounded(lowercase);
    if (type == "BertNormalizer") return bounded(BertRules(step));
    if (type == "StripAccents") {
      return bounded(
          [](std::string_view text) { return without_categories(text, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME); });
    }
    if (type == "Prepend") return prepending(string_of(step.at("prepend")));
    if (type == "Strip") return stripping(flag_or(step, "strip_left"), flag_or(step, "strip_right"));
    if (type == "Replace") return replacing(pattern_of(step), string_of(step.at("content")));
    if (type == "Precompiled") {
      // Raw bytes, rather than base64, where the step was made from a SentencePiece model.
      const Json& raw = member(step, "bytes");
      return bounded(CharacterMap(raw.is_null()
                                      ? from_base64(string_of(step.at("precompiled_charsmap")), "precompiled_charsmap")
                                      : string_of(raw)));
    }
    refuse_step("normalizer", type);
  }

  std::vector<Step> steps_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
