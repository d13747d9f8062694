// Jinja's statements. Most are put in terms of a few: a macro is assigned, and a filter block is captured and written.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/text/jinja/expression_parser.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

class Parser : ExpressionParser {
 public:
  /// Throws a `Fault` that starts with the line.
  static void parse(std::string_view source, Program& program) {
    size_t line = 1;
    try {
      if (source.size() > max_source_bytes) refuse("it passes the limit of ", max_source_bytes, " bytes");
      if (!text::is_utf8(source)) refuse("it is not valid UTF-8 at byte ", text::valid_utf8_length(source));
      std::string lines = text::replace_all(text::replace_all(source, "\r\n", "\n"), "\r", "\n");
      if (lines.ends_with('\n')) lines.pop_back();
      program.root = Parser(lines, program, line).block_until({});
    } catch (const Fault& fault) {
      refuse("line ", line, ": ", fault.what());
    }
  }

 private:
  Parser(std::string_view source, Program& program, size_t& line) : ExpressionParser(source, program, line) {}

  /// Stops before the name of a tag that is among `closers`, or at the end if there are none.
  const Node* block_until(std::initializer_list<std::string_view> closers) {
    const Level level(depth_, max_syntax_depth);
    Node* node = make(block);
    while (peek().kind != Token::end) {
      if (peek().kind == Token::data) {
        node->children.push_back(make(output, {constant(next().value)}));
      } else if (accept("{{")) {
        node->children.push_back(make(output, {expressions()}));
        expect("}}");
      } else {
        expect("{%");
        if (std::ranges::any_of(closers, [&](std::string_view closer) { return sees(closer); })) return node;
        node->children.push_back(statement());
        expect("%}");
      }
    }
    if (closers.size() != 0) refuse_token(concat("'", *closers.begin(), "'"));
    return node;
  }

  /// From the end of the opening tag.
  const Node* body_until(std::initializer_list<std::string_view> closers) {
    accept(":");
    expect("%}");
    return block_until(closers);
  }

  const Node* body(std::string_view closer, bool in_loop) {
    const bool outer = std::exchange(in_loop_, in_loop);
    const Node* node = body_until({closer});
    expect(closer);
    in_loop_ = outer;
    return node;
  }

  const Node* statement() {
    if (accept("if")) return if_statement();
    if (accept("for")) return for_statement();
    if (accept("set")) return set_statement();
    if (accept("with")) return with_statement();
    if (accept("call")) return call_statement();
    if (accept("filter")) return make(output, {captured("endfilter", true)});
    if (accept("generation")) return make(generation, {body("endgeneration", false)});
    if (accept("macro")) {
      const Node* name = named(make(variable));
      expect("(");
      return make(assign, {name, with_body(with_parameters(make(macro, {nullptr})), "endmacro")});
    }
    if (!sees_name()) refuse_token("the name of a tag");
    const std::string_view name = next().spelling;
    if (in_loop_ && (name == "break" || name == "continue")) return make(name == "break" ? break_loop : continue_loop);
    const bool known = name.starts_with("end") || word_index("else elif break continue", name) < 4;
    refuse("the tag '", name, known ? "' is out of place" : "' is not supported");
  }

  const Node* if_statement() {
    Node* node = make(branch);
    do {
      node->children.push_back(expressions());
      node->children.push_back(body_until({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (accept("else")) node->children.push_back(body_until({"endif"}));
    expect("endif");
    return node;
  }

  const Node* for_statement() {
    Node* node = make(loop, {targets()});
    expect("in");
    node->children.push_back(one_or_tuple([&] { return either(); }));
    node->children.push_back(accept("if") ? expression() : nullptr);
    if (accept("recursive")) refuse("a 'recursive' loop is not supported");
    const bool outer = std::exchange(in_loop_, true);
    node->children.push_back(body_until({"endfor", "else"}));
    in_loop_ = outer;
    node->children.push_back(accept("else") ? body_until({"endfor"}) : nullptr);
    expect("endfor");
    return node;
  }

  /// A variable, an attribute of a namespace, or a tuple of targets.
  const Node* targets() {
    const Level level(depth_, max_syntax_depth);
    return one_or_tuple([&] {
      const bool nested = accept("(");
      const Node* node = nested ? targets() : named(make(variable));
      if (nested) expect(")");
      return !nested && accept(".") ? named(make(attribute, {node})) : node;
    });
  }

  const Node* set_statement() {
    const Node* target = targets();
    return make(assign, {target, accept("=") ? expressions() : captured("endset", accept("|"))});
  }

  /// All values are taken before any name is bound.
  const Node* with_statement() {
    Node* names = make(tuple);
    Node* values = make(tuple);
    for (bool more = !sees("%}"); more; more = accept(",")) {
      names->children.push_back(targets());
      expect("=");
      values->children.push_back(expression());
    }
    return make(scope, {make(block, {make(assign, {names, values}), body("endwith", in_loop_)})});
  }

  const Node* captured(std::string_view closer, bool has_filter) {
    Node* text = make(capture);
    const Node* node = text;
    for (; has_filter; has_filter = accept("|")) node = filtered(node);
    text->children = {body(closer, false)};
    return node;
  }

  /// The body becomes a macro, which the call gets as `caller`.
  const Node* call_statement() {
    Node* caller = make(macro, {nullptr});
    if (accept("(")) with_parameters(caller);
    const Node* written = expression();
    if (written->kind != call) refuse("the tag 'call' needs a call");
    Node* node = make(call, written->children);
    node->children.push_back(with_name(make(keyword, {with_body(caller, "endcall")}), "caller"));
    return make(output, {node});
  }

  Node* with_parameters(Node* definition) {
    read_items(")", [&] {
      Node* parameter = named(make(keyword));
      parameter->children = {accept("=") ? expression() : nullptr};
      definition->children.push_back(parameter);
    });
    return definition;
  }

  const Node* with_body(Node* definition, std::string_view closer) {
    const bool outer = std::exchange(reads_extra_arguments_, false);
    definition->children[0] = body(closer, false);
    definition->variadic = std::exchange(reads_extra_arguments_, outer);
    return definition;
  }

  bool in_loop_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
