// Jinja's expressions, by recursive descent from the loosest operator to the tightest.
#pragma once

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/jinja/lexer.hpp"
#include "tensorshard/text/jinja/syntax.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

class ExpressionParser {
 protected:
  using enum Syntax;

  /// `line` follows the reading, for messages.
  ExpressionParser(std::string_view source, Program& program, size_t& line)
      : tokens_(Lexer(source, line).tokens()), program_(program), line_(line) {
    line_ = 1;
    for (const std::string_view name : {"loop", "caller", "varargs", "kwargs"}) symbol_of(name);
  }

  [[nodiscard]] const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  [[nodiscard]] bool sees(std::string_view word, size_t ahead = 0) const {
    return peek(ahead).kind == Token::word && peek(ahead).spelling == word;
  }
  [[nodiscard]] bool sees_name() const { return peek().kind == Token::word && is_name_byte(peek().spelling[0]); }

  const Token& next() {
    const Token& token = peek();
    line_ = token.line;
    ++at_;
    return token;
  }

  bool accept(std::string_view word) { return sees(word) && (next(), true); }

  [[noreturn]] void refuse_token(std::string_view expected) {
    const Token& found = next();
    const char* quote = found.kind == Token::word ? "'" : "";
    refuse("expected ", expected, ", but found ", quote, found.spelling, quote);
  }

  void expect(std::string_view word) {
    if (!accept(word)) refuse_token(concat("'", word, "'"));
  }

  Node* make(Syntax kind, std::vector<const Node*> children = {}) {
    return &program_.nodes.emplace_back(Node{kind, line_, std::move(children)});
  }

  Node* constant(Value value) {
    Node* node = make(literal);
    node->value = std::move(value);
    return node;
  }

  Node* with_name(Node* node, std::string_view name) {
    node->symbol = symbol_of(name);
    node->value = program_.names[node->symbol];
    return node;
  }

  /// Gives `node` the name that comes next.
  Node* named(Node* node) {
    if (!sees_name()) refuse_token("a name");
    return with_name(node, next().spelling);
  }

  /// Reads items with commas between them, and perhaps after them, up to and with `closer`.
  void read_items(std::string_view closer, FunctionRef<void()> read_item) {
    while (!accept(closer)) {
      read_item();
      if (!accept(",")) return expect(closer);
    }
  }

  /// One of what `read_one` reads, or a tuple of them without brackets.
  const Node* one_or_tuple(FunctionRef<const Node*()> read_one) {
    const Node* first = read_one();
    if (!sees(",")) return first;
    Node* node = make(tuple, {first});
    while (accept(",") && !sees(")") && !sees("%}") && !sees("}}")) node->children.push_back(read_one());
    return node;
  }

  const Node* expressions() {
    return one_or_tuple([&] { return expression(); });
  }

  const Node* expression() {
    const Level level(depth_, max_syntax_depth);
    const Node* node = either();
    while (accept("if")) {
      const Node* condition = either();
      node = make(conditional, {condition, node, accept("else") ? expression() : nullptr});
    }
    return node;
  }

  const Node* either() {
    const Node* node = both();
    while (accept("or")) node = make(disjunction, {node, both()});
    return node;
  }

  /// After the bar.
  const Node* filtered(const Node* operand) {
    Node* node = named(make(filter, {operand}));
    node->builtin = find_builtin(filters, node->value.view());
    return accept("(") ? with_arguments(node) : node;
  }

  size_t depth_ = 0;
  bool reads_extra_arguments_ = false;

 private:
  struct Infix {
    std::string_view spelling;
    int precedence;
    Operator operation;
  };

  static constexpr int tightest = 4;
  static constexpr Infix infixes[] = {{"==", 0, is_equal},     {"!=", 0, is_unequal}, {"<", 0, is_less},
                                      {"<=", 0, is_at_most},   {">", 0, is_greater},  {">=", 0, is_at_least},
                                      {"in", 0, is_in},        {"+", 1, add},         {"-", 1, subtract},
                                      {"~", 2, concatenate},   {"*", 3, multiply},    {"/", 3, divide},
                                      {"//", 3, floor_divide}, {"%", 3, modulo},      {"**", tightest, power}};

  size_t symbol_of(std::string_view name) {
    const auto [entry, is_new] = symbols_.try_emplace(name, program_.names.size());
    if (is_new) program_.names.emplace_back(Text(name));
    return entry->second;
  }

  Operator accept_infix(int precedence) {
    for (const Infix& infix : infixes) {
      if (infix.precedence == precedence && accept(infix.spelling)) return infix.operation;
    }
    return nullptr;
  }

  const Node* applied(Operator operation, const Node* left, const Node* right) {
    Node* node = make(binary, {left, right});
    node->operation = operation;
    return node;
  }

  const Node* both() {
    const Node* node = negated();
    while (accept("and")) node = make(conjunction, {node, negated()});
    return node;
  }

  const Node* negated() {
    if (!accept("not")) return comparison();
    const Level level(depth_, max_syntax_depth);
    return make(negation, {negated()});
  }

  /// `a < b < c` is `a < b and b < c`.
  const Node* comparison() {
    const Node* left = arithmetic(1);
    for (const Node* chain = nullptr;;) {
      const bool inverted = sees("in", 1) && accept("not");
      const Operator operation = accept_infix(0);
      if (operation == nullptr) return chain != nullptr ? chain : left;
      const Node* right = arithmetic(1);
      const Node* link = applied(operation, std::exchange(left, right), right);
      if (inverted) link = make(negation, {link});
      chain = chain != nullptr ? make(conjunction, {chain, link}) : link;
    }
  }

  const Node* arithmetic(int precedence) {
    if (precedence > tightest) return with_filters(signed_operand());
    const Node* node = arithmetic(precedence + 1);
    while (const Operator operation = accept_infix(precedence))
      node = applied(operation, node, arithmetic(precedence + 1));
    return node;
  }

  const Node* signed_operand() {
    if (!sees("-") && !sees("+")) return with_lookups(primary());
    const Level level(depth_, max_syntax_depth);
    return next().spelling == "-" ? make(minus, {signed_operand()}) : applied(add, constant(0), signed_operand());
  }

  const Node* primary() {
    if (peek().kind == Token::literal) {
      Value value = next().value;
      while (value.is(Type::string) && peek().kind == Token::literal && peek().value.is(Type::string))
        value = concatenate(std::move(value), next().value);
      return constant(std::move(value));
    }
    if (accept("true") || accept("True")) return constant(true);
    if (accept("false") || accept("False")) return constant(false);
    if (accept("none") || accept("None")) return constant(Value::none());
    if (sees("varargs") || sees("kwargs")) reads_extra_arguments_ = true;
    if (sees_name()) return named(make(variable));
    if (accept("(")) {
      const Node* node = sees(")") ? make(tuple) : expressions();
      expect(")");
      return node;
    }
    if (!sees("[") && !sees("{")) refuse_token("an expression");
    Node* node = make(next().spelling == "[" ? list : dict);
    read_items(node->kind == list ? "]" : "}", [&] {
      node->children.push_back(expression());
      if (node->kind == list) return;
      expect(":");
      node->children.push_back(expression());
    });
    return node;
  }

  const Node* with_lookups(const Node* node) {
    for (;;) {
      if (accept(".")) {
        node =
            peek().kind == Token::literal ? make(item, {node, constant(next().value)}) : named(make(attribute, {node}));
      } else if (accept("[")) {
        node = subscripted(node);
      } else if (accept("(")) {
        node = with_arguments(make(call, {node}));
      } else {
        return node;
      }
    }
  }

  const Node* subscripted(const Node* object) {
    const auto bound = [&] { return sees(":") || sees("]") ? nullptr : expression(); };
    const Node* first = sees(":") ? nullptr : expression();
    const Node* node = accept(":") ? make(slice, {object, first, bound(), accept(":") ? bound() : nullptr})
                                   : make(item, {object, first});
    expect("]");
    return node;
  }

  /// After the opening bracket.
  Node* with_arguments(Node* node) {
    read_items(")", [&] {
      Node* marked = accept("*") ? make(spread) : accept("**") ? make(spread_dict) : nullptr;
      if (marked == nullptr && sees("=", 1)) {
        marked = named(make(keyword));
        expect("=");
      }
      const Node* value = expression();
      if (marked != nullptr) marked->children = {value};
      node->children.push_back(marked != nullptr ? marked : value);
    });
    return node;
  }

  const Node* with_filters(const Node* node) {
    while (sees("|") || sees("is")) node = next().spelling == "|" ? filtered(node) : tested(node);
    return node;
  }

  /// After `is`. One argument needs no brackets.
  const Node* tested(const Node* operand) {
    const bool inverted = accept("not");
    Node* node = named(make(test, {operand}));
    node->builtin = find_builtin(tests, node->value.view());
    if (accept("(")) {
      with_arguments(node);
    } else if (peek().kind == Token::literal || sees("[") || sees("{") ||
               (sees_name() && !sees("and") && !sees("or") && !sees("if") && !sees("else"))) {
      node->children.push_back(with_lookups(primary()));
    }
    return inverted ? make(negation, {node}) : node;
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  std::map<std::string_view, size_t> symbols_;
  Program& program_;
  size_t& line_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
