// A parsed template.
#pragma once

#include <deque>
#include <vector>

#include "tensorshard/text/jinja/builtin.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

/// Beside each kind are its children. One in brackets may be null.
enum class Syntax : unsigned char {
  literal,
  variable,
  list,         ///< items...
  tuple,        ///< items...
  dict,         ///< key, value, ...
  attribute,    ///< object
  item,         ///< object, key
  slice,        ///< object, [start], [stop], [step]
  call,         ///< callee, arguments...
  filter,       ///< operand, arguments...
  test,         ///< operand, arguments...
  keyword,      ///< [value]: an argument, or a parameter and its default
  spread,       ///< `*list` as an argument
  spread_dict,  ///< `**dict` as an argument
  binary,       ///< left, right
  minus,        ///< operand
  negation,     ///< operand
  conjunction,  ///< left, right
  disjunction,  ///< left, right
  conditional,  ///< condition, then, [else]
  capture,      ///< block: what it writes, as a string
  macro,        ///< block, parameters...

  block,       ///< statements...
  scope,       ///< block
  generation,  ///< block: a scope that marks what the assistant writes
  output,      ///< value
  branch,      ///< condition, block, ..., and perhaps a last block
  loop,        ///< target, items, [condition], block, [else block]
  assign,      ///< target, value
  break_loop,
  continue_loop,
};

struct Node {
  Syntax kind;
  size_t line;
  std::vector<const Node*> children{};
  Value value{};                     ///< A literal, or the name of a variable, attribute, keyword, filter or test.
  size_t symbol = 0;                 ///< Of a variable or a keyword: its place in `Program::names`.
  Operator operation = nullptr;      ///< Of a binary.
  const Builtin* builtin = nullptr;  ///< Null for an unknown filter or test, which is refused only if it is reached.
  bool variadic = false;             ///< A macro that reads `varargs` or `kwargs`.

  const Node& operator[](size_t child) const { return *children[child]; }
};

/// The names that the interpreter binds have the first symbols.
enum Symbol : unsigned char { loop_symbol, caller_symbol, varargs_symbol, kwargs_symbol };

struct Program {
  std::deque<Node> nodes;  ///< Side by side, so that destroying a deep tree needs no recursion.
  std::vector<Value> names;
  const Node* root = nullptr;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
