// The replies that a constraint allows: free reasoning, and then an answer or tool calls.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/grammar/expression.hpp"
#include "tensorshard/text/reply/expectation.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::reply {

inline grammar::Expression spelled(std::string_view text) { return grammar::literal(std::string(text)); }

/// One call or more of the expected tools, or one of the tool `only` if that is given.
inline grammar::Expression calls_grammar(const Expectation& expected, const std::string& only) {
  const CallSpelling& spelling = expected.calls->spelling;
  std::vector<grammar::Expression> tools;
  for (const auto& [name, parameters] : expected.tools.get_ref<const OrderedJson::object_t&>()) {
    if (!only.empty() && name != only) continue;
    tools.push_back(grammar::sequence(
        {grammar::one_of_strings({name}), spelled(spelling.after_name), grammar::schema(parameters)}));
  }
  const grammar::Expression call = grammar::sequence(
      {spelled(spelling.before_name), grammar::one_of(std::move(tools)), spelled(spelling.after_arguments)});
  std::vector<grammar::Expression> parts{spelled(spelling.first), call};
  if (spelling.several && expected.most_calls > 1 && only.empty())
    parts.push_back(grammar::repeat(grammar::sequence({spelled(spelling.separator), call})));
  parts.push_back(spelled(spelling.last));
  return grammar::sequence(std::move(parts));
}

inline grammar::Expression as_content(const Expectation& expected, grammar::Expression content) {
  return grammar::sequence({spelled(expected.reasoning->before_content), std::move(content)});
}

inline grammar::Expression after_reasoning(const Expectation& expected, grammar::Expression answer) {
  const ReasoningForm& form = *expected.reasoning;
  if (form.open.empty()) return answer;
  const grammar::Expression gap = form.first == Part::header ? spelled("") : grammar::whitespace();
  if (expected.first == Part::answer) return grammar::sequence({gap, std::move(answer)});
  grammar::Expression reasoning =
      grammar::sequence({grammar::text_until(std::string(form.close)), spelled(form.after_close), gap});
  if (expected.first != Part::reasoning)
    reasoning = grammar::optional(grammar::sequence({gap, spelled(form.open), std::move(reasoning)}));
  return grammar::sequence({std::move(reasoning), std::move(answer)});
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::reply
