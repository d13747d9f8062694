// Constraints that make a completion JSON, or one of some strings. Link `tensorshard::text`.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "tensorshard/generate/constraint.hpp"
#include "tensorshard/text/grammar/expression.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
class Constraints;

namespace detail::grammar {
class Compiler;

/// Throws `InvalidArgument` as `Constraints::schema` does.
Constraint compile(const Constraints& constraints, const Expression& expression);
}  // namespace detail::grammar

/// Makes constraints for one tokenizer, and remembers the latest, so keep it. It costs nothing until it is used, is
/// cheap to copy, and is safe to use from many threads at once. A constraint may outlive it.
class Constraints {
 public:
  explicit Constraints(const Tokenizer& tokenizer);

  /// Any JSON value.
  [[nodiscard]] Constraint json() const;
  [[nodiscard]] Constraint json_object() const;

  /// JSON that fits a JSON Schema. What cannot be enforced is an `InvalidArgument` that names its keyword and path.
  [[nodiscard]] Constraint schema(const nlohmann::ordered_json& schema) const;

  /// Exactly one of `strings`.
  [[nodiscard]] Constraint choice(const std::vector<std::string>& strings) const;

 private:
  friend Constraint detail::grammar::compile(const Constraints&, const detail::grammar::Expression&);

  std::shared_ptr<detail::grammar::Compiler> compiler_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

#ifndef TENSORSHARD_COMPILED_TEXT
#include "tensorshard/text/constraints_impl.hpp"
#endif
