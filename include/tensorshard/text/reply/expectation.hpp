// What the reply to one prompt may hold, and in which form.
#pragma once

#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/reply/forms.hpp"
#include "tensorshard/text/reply/tagged_arguments.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::reply {

inline constexpr size_t max_name_bytes = 256;  ///< Of a tool or a parameter.

/// Any other byte shows that the model is writing about a marker, and not making a call.
constexpr bool fits_name(char byte) { return static_cast<unsigned char>(byte) > ' ' && !is_among(byte, "\"<>[]{}\\`"); }

constexpr bool is_name(std::string_view text) {
  return !text.empty() && text.size() <= max_name_bytes && std::ranges::all_of(text, fits_name);
}

struct Expectation {
  /// `prompt_end` is the text of the prompt's last tokens, with which the template may have begun the reply.
  Expectation(const ReasoningForm& form, std::string_view prompt_end)
      : reasoning(&form), rules(form.rules.begin(), form.rules.end()), first(form.first) {
    if (form.open.empty()) return;
    if (trimmed(prompt_end).ends_with(form.open)) {
      first = Part::reasoning;
    } else if (first == Part::start && trimmed(prompt_end).ends_with(form.close)) {
      first = Part::answer;
    }
  }

  void allow_calls(const CallForm& form, OrderedJson parameters_by_tool, bool several) {
    calls = &form;
    tools = std::move(parameters_by_tool);
    most_calls = several ? std::numeric_limits<size_t>::max() : 1;
    rules.insert(rules.end(), form.rules.begin(), form.rules.end());
  }

  /// The special tokens that these spell must reach the parser as text.
  [[nodiscard]] std::vector<std::string> markers() const {
    std::vector<std::string> texts;
    texts.reserve(rules.size() + 1);
    for (const Rule& rule : rules) texts.emplace_back(rule.marker);
    if (!reasoning->other_markers.empty()) texts.emplace_back(reasoning->other_markers);
    return texts;
  }

  const ReasoningForm* reasoning;
  const CallForm* calls = nullptr;
  std::vector<Rule> rules;
  Part first;
  OrderedJson tools;  ///< The schema of each one's parameters, by its name.
  size_t most_calls = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::reply
