// The first stage of encoding: text to text.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/tokenizer/character_map.hpp"
#include "tensorshard/text/tokenizer/steps.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

class Normalizer {
 public:
  explicit Normalizer(const Json& section) {
    for_each_step(section, "normalizers",
                  [&](const std::string& type, const Json& step) { steps_.push_back(read(type, step)); });
  }

  std::string operator()(std::string_view text, Allowance& allowance) const {
    std::string result(text);
    for (const Step& step : steps_) result = step(result, allowance);
    return result;
  }

 private:
  using Step = std::function<std::string(std::string_view, Allowance&)>;

  /// For a step whose growth is bounded, so that it can pay afterwards.
  static Step bounded(std::function<std::string(std::string_view)> change) {
    return [change = std::move(change)](std::string_view text, Allowance& allowance) {
      std::string result = change(text);
      allowance.resize(text.size(), result.size());
      return result;
    };
  }

  static Step read(const std::string& type, const Json& step) {
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      return bounded([compatibility = type[2] == 'K', composed = type.back() == 'C'](std::string_view text) {
        return normal_form(text, compatibility, composed);
      });
    }
    if (type == "Lowercase") return bounded(lowercase);
    if (type == "Prepend") {
      return bounded([prefix = string_of(step.at("prepend"))](std::string_view text) {
        return text.empty() ? "" : concat(prefix, text);
      });
    }
    if (type == "Strip") {
      return bounded([left = flag_or(step, "strip_left"), right = flag_or(step, "strip_right")](std::string_view text) {
        if (left) text = trim_left(text);
        return std::string(right ? trim_right(text) : text);
      });
    }
    if (type == "Replace") {
      return [pattern = pattern_of(step), content = string_of(step.at("content"))](std::string_view text,
                                                                                   Allowance& allowance) {
        std::string result;
        Pattern::Matcher(pattern, allowance).partition(text, [&](Range part, bool matched) {
          if (matched) allowance.resize(part.size(), content.size());
          result += matched ? std::string_view(content) : slice(text, part);
        });
        return result;
      };
    }
    if (type == "Precompiled") {
      // Raw bytes, rather than base64, where the step was made from a SentencePiece model.
      const Json& raw = member(step, "bytes");
      return bounded(
          CharacterMap(raw.is_null() ? from_base64(string_of(step.at("precompiled_charsmap"))) : string_of(raw)));
    }
    refuse_step("normalizer", type);
  }

  std::vector<Step> steps_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
