// Runs a parsed template by walking its tree.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "tensorshard/text/jinja/filters.hpp"
#include "tensorshard/text/jinja/globals.hpp"
#include "tensorshard/text/jinja/syntax.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

/// The variables of the template's top level, of a turn of a loop, or of a call.
struct Scope {
  const Scope* outer = nullptr;
  Vector<std::pair<size_t, Value>> variables{};

  [[nodiscard]] const Value* find(size_t symbol) const {
    Budget::spend(variables.size() / 16);
    for (const auto& [bound, value] : variables) {
      if (bound == symbol) return &value;
    }
    return nullptr;
  }

  void set(size_t symbol, Value value) {
    if (const Value* found = find(symbol)) {
      *const_cast<Value*>(found) = std::move(value);
    } else {
      variables.emplace_back(symbol, std::move(value));
    }
  }
};

/// Its scope holds it, so it must not hold its scope.
struct Macro {
  const Node* definition;
  std::weak_ptr<Scope> scope;
};

/// For one rendering, during which `budget` is the thread's.
class Interpreter {
 public:
  Interpreter(const Program& program, const Collection& context, const Budget& budget)
      : program_(program), budget_(budget) {
    for (const Value& name : program.names) {
      const Value* given = find_key(context, name);
      context_.push_back(given != nullptr ? *given : global(name));
    }
  }

  /// Throws a `Fault` that starts with the line.
  Text run() {
    try {
      execute(*program_.root, open_scope(nullptr), output_);
      return std::move(output_);
    } catch (const Fault& fault) {
      refuse("line ", line_, ": ", fault.what());
    }
  }

  /// The bytes of the output that `generation` blocks wrote.
  [[nodiscard]] const Vector<Range>& generated() const { return generated_; }

 private:
  using ScopePointer = std::shared_ptr<Scope>;
  enum class Flow : unsigned char { onward, next_turn, leave_loop };

  static ScopePointer open_scope(const ScopePointer& outer) { return make_metered(Scope{outer.get()}); }

  Text written_by(const Node& block, const ScopePointer& scope) {
    Text out;
    execute(block, scope, out);
    return out;
  }

  Flow execute(const Node& node, const ScopePointer& scope, Text& out) {
    const Level level(depth_, max_evaluation_depth);
    Budget::spend(1);
    switch (node.kind) {
      case Syntax::block:
        for (const Node* statement : node.children) {
          if (const Flow flow = execute(*statement, scope, out); flow != Flow::onward) return flow;
        }
        break;
      case Syntax::branch:
        for (size_t i = 0; i < node.children.size(); i += 2) {
          if (i + 1 == node.children.size()) return execute(node[i], scope, out);
          if (evaluate(node[i], scope)) return execute(node[i + 1], scope, out);
        }
        break;
      case Syntax::output:
        budget_.check_output(out.append(str(evaluate(node[0], scope)).text()).view().size());
        break;
      case Syntax::assign:
        assign(node[0], assigned_value(node, scope), scope);
        break;
      case Syntax::scope:
        return execute(node[0], open_scope(scope), out);
      case Syntax::generation:
        return generate(node[0], open_scope(scope), out);
      case Syntax::loop:
        return run_loop(node, scope, out);
      default:
        return node.kind == Syntax::break_loop ? Flow::leave_loop : Flow::next_turn;
    }
    return Flow::onward;
  }

  /// As in transformers, what a macro writes counts as if it went to the output at once.
  Flow generate(const Node& block, const ScopePointer& scope, Text& out) {
    const size_t start = output_.view().size(), before = out.view().size();
    const Flow flow = execute(block, scope, out);
    generated_.push_back(shifted({0, out.view().size() - before}, start));
    return flow;
  }

  /// `ns.text = ns.text + a + b` lets go of the old text before it adds, so that a prompt grows in place.
  Value assigned_value(const Node& node, const ScopePointer& scope) {
    if (node[0].kind != Syntax::attribute) return evaluate(node[1], scope);
    Vector<const Node*> operations;
    const Node* first = &node[1];
    for (; first->kind == Syntax::binary; first = first->children[0]) operations.push_back(first);
    std::ranges::reverse(operations);
    Value value = evaluate(*first, scope);
    List operands;
    for (const Node* operation : operations) operands.push_back(evaluate((*operation)[1], scope));
    assign(node[0], {}, scope);
    for (size_t i = 0; i < operands.size(); ++i) value = operations[i]->operation(std::move(value), operands[i]);
    return value;
  }

  void assign(const Node& target, Value value, const ScopePointer& scope) {
    if (target.kind == Syntax::variable) return scope->set(target.symbol, std::move(value));
    if (target.kind == Syntax::attribute) {
      const Value space = evaluate(target[0], scope);
      if (!space.is(Type::space)) space.refuse_as("a namespace");
      return set_key(space.object<Collection>(), target.value, std::move(value));
    }
    const List parts = elements(value);
    if (parts.size() != target.children.size())
      refuse("cannot unpack ", parts.size(), " values into ", target.children.size(), " names");
    for (size_t i = 0; i < parts.size(); ++i) assign(target[i], parts[i], scope);
  }

  Flow run_loop(const Node& node, const ScopePointer& outer, Text& out) {
    Value list = listed(evaluate(node[1], outer));
    const ScopePointer scope = open_scope(outer);
    if (node.children[2] != nullptr) {
      List kept;
      for (const Value& each : list.items()) {
        assign(node[0], each, scope);
        if (evaluate(node[2], scope)) kept.push_back(each);
      }
      list = std::move(kept);
    }
    bool completed_turn = false;  // Jinja runs `else` unless some turn reaches the end of the block.
    for (size_t i = 0; i < list.items().size(); ++i) {
      scope->variables.clear();
      scope->set(loop_symbol, list.as(Type::loop, i));
      assign(node[0], list.items()[i], scope);
      const Flow flow = execute(node[3], scope, out);
      if (flow == Flow::leave_loop) break;
      completed_turn = completed_turn || flow == Flow::onward;
    }
    return completed_turn || node.children[4] == nullptr ? Flow::onward : execute(node[4], open_scope(outer), out);
  }

  Value evaluate_optional(const Node* node, const ScopePointer& scope) {
    return node == nullptr ? Value() : evaluate(*node, scope);
  }

  Value evaluate(const Node& node, const ScopePointer& scope) {
    line_ = node.line;
    Budget::spend(1);
    if (node.kind == Syntax::literal) return node.value;
    if (node.kind == Syntax::variable) return look_up(node.symbol, scope.get());
    const Level level(depth_, max_evaluation_depth);
    switch (node.kind) {
      case Syntax::list:
      case Syntax::tuple:
      case Syntax::dict:
        return collect(node, scope);
      case Syntax::capture:
        return written_by(node[0], open_scope(scope));
      case Syntax::macro:
        return {Type::macro, make_metered(Macro{&node, scope})};
      default:
        return operate(node, evaluate(node[0], scope), scope);
    }
  }

  /// For a node whose first child has the value `first`.
  Value operate(const Node& node, Value first, const ScopePointer& scope) {
    const auto child = [&](size_t index) { return evaluate_optional(node.children[index], scope); };
    switch (node.kind) {
      case Syntax::attribute:
        return attribute(first, node.value);
      case Syntax::item:
        return item(first, child(1));
      case Syntax::slice:
        return slice(first, child(1), child(2), child(3));
      case Syntax::binary:
        return node.operation(std::move(first), child(1));
      case Syntax::minus:
        return negate(first);
      case Syntax::negation:
        return !first;
      case Syntax::conjunction:
        return first ? child(1) : first;
      case Syntax::disjunction:
        return first ? first : child(1);
      case Syntax::conditional:
        return child(first ? 1 : 2);
      default:
        return call(node, first, scope);
    }
  }

  const Value& look_up(size_t symbol, const Scope* scope) const {
    for (; scope != nullptr; scope = scope->outer) {
      if (const Value* found = scope->find(symbol)) return *found;
    }
    return context_[symbol];
  }

  Value collect(const Node& node, const ScopePointer& scope) {
    List items;
    for (const Node* child : node.children) items.push_back(evaluate(*child, scope));
    if (node.kind != Syntax::dict) return {std::move(items), node.kind == Syntax::list ? Type::list : Type::tuple};
    Collection dict;
    for (size_t i = 0; i < items.size(); i += 2) set_key(dict, items[i], items[i + 1]);
    return {Type::dict, std::move(dict)};
  }

  Arguments arguments_of(const Node& node, const ScopePointer& scope) {
    Arguments arguments;
    for (size_t i = 1; i < node.children.size(); ++i) {
      const Node& argument = node[i];
      if (argument.kind == Syntax::keyword) {
        set_key(arguments.keywords, argument.value, evaluate(argument[0], scope));
      } else if (argument.kind == Syntax::spread) {
        for (const Value& each : elements(evaluate(argument[0], scope))) arguments.positional.push_back(each);
      } else if (argument.kind == Syntax::spread_dict) {
        for (const Value& pair : pairs_of(evaluate(argument[0], scope).dict()))
          set_key(arguments.keywords, pair.items()[0], pair.items()[1]);
      } else {
        arguments.positional.push_back(evaluate(argument, scope));
      }
    }
    return arguments;
  }

  /// A call, a filter or a test.
  Value call(const Node& node, const Value& first, const ScopePointer& scope) {
    Arguments arguments = arguments_of(node, scope);
    line_ = node.line;
    if (node.builtin != nullptr) return (*node.builtin)(first, std::move(arguments));
    if (node.kind != Syntax::call)
      return (node.kind == Syntax::filter ? filter_named : test_named)(node.value.view())(first, std::move(arguments));
    if (first.is(Type::macro)) return call_macro(first.object<Macro>(), arguments);
    Value result = call_builtin(first, std::move(arguments));
    return result.is(Type::space) && first.items().empty() ? adopt(std::move(result)) : result;
  }

  /// Namespaces can refer to each other in circles and in long chains, so values only point to them.
  Value adopt(Value space) {
    Collection* attributes = &spaces_.emplace_back(std::move(space)).object<Collection>();
    return {Type::space, std::shared_ptr<void>(std::shared_ptr<void>(), attributes)};
  }

  Value call_macro(const Macro& macro, const Arguments& arguments) {
    const Node& definition = *macro.definition;
    const ScopePointer home = macro.scope.lock();
    if (!home) refuse("a macro is called after the end of the block that defines it");
    const ScopePointer scope = open_scope(home);
    const size_t count = definition.children.size() - 1;
    Collection extra;
    for (size_t i = 0; i < std::min(count, arguments.positional.size()); ++i)
      scope->set(definition[i + 1].symbol, arguments[i]);
    for (const Value& pair : pairs_of(arguments.keywords)) bind_keyword(definition, pair.items(), *scope, extra);
    for (size_t i = 1; i <= count; ++i) {
      const Node& parameter = definition[i];
      if (scope->find(parameter.symbol) != nullptr) continue;
      scope->set(parameter.symbol,
                 parameter.children[0] != nullptr ? evaluate(parameter[0], scope) : Value::missing(parameter.value));
    }
    if (definition.variadic) {
      scope->set(varargs_symbol, {arguments.from(count).positional, Type::tuple});
      scope->set(kwargs_symbol, {Type::dict, std::move(extra)});
    } else if (!extra.items.empty()) {
      refuse("the macro has no parameter '", extra.items[0].view(), "'");
    } else if (arguments.positional.size() > count) {
      refuse("the macro takes at most ", count, " arguments");
    }
    return written_by(definition[0], scope);
  }

  static void bind_keyword(const Node& definition, const List& pair, Scope& scope, Collection& extra) {
    for (size_t i = 1; i < definition.children.size(); ++i) {
      if (equal(definition[i].value, pair[0])) return scope.set(definition[i].symbol, pair[1]);
    }
    pair[0].view() == "caller" ? scope.set(caller_symbol, pair[1]) : set_key(extra, pair[0], pair[1]);
  }

  const Program& program_;
  const Budget& budget_;
  Text output_;
  Vector<Range> generated_;
  List context_;  ///< By symbol.
  List spaces_;
  size_t depth_ = 0;
  size_t line_ = 1;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
