// Defines what text/constraints.hpp declares.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensorshard/text/constraints.hpp"
#include "tensorshard/text/grammar/compiler.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail::grammar {

TENSORSHARD_ENTRY Expression schema(const nlohmann::ordered_json& document) {
  return {Expression::schema, text_of_schema(document)};
}

TENSORSHARD_ENTRY Constraint compile(const Constraints& constraints, const Expression& expression) {
  return Constraint(constraints.compiler_->language_of(expression));
}

}  // namespace detail::grammar

TENSORSHARD_ENTRY Constraints::Constraints(const Tokenizer& tokenizer)
    : compiler_(std::make_shared<detail::grammar::Compiler>(tokenizer)) {}

TENSORSHARD_ENTRY Constraint Constraints::json() const { return compile(*this, detail::grammar::any_json()); }

TENSORSHARD_ENTRY Constraint Constraints::json_object() const {
  return compile(*this, detail::grammar::any_json_object());
}

TENSORSHARD_ENTRY Constraint Constraints::schema(const nlohmann::ordered_json& schema) const {
  return compile(*this, detail::grammar::schema(schema));
}

TENSORSHARD_ENTRY Constraint Constraints::choice(const std::vector<std::string>& strings) const {
  return compile(*this, detail::grammar::one_of_strings(strings));
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
