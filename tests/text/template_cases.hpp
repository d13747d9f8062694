// What tests/reference/make_templates.py wrote, and templates without a model.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "support/errors.hpp"
#include "tensorshard/text/chat_template.hpp"
#include "text/tokenizer_cases.hpp"

namespace text_test {

using OrderedJson = nlohmann::ordered_json;

inline const OrderedJson& template_cases() {
  static const OrderedJson all = OrderedJson::parse(shared_file("templates.json"));
  return all;
}

/// A conversation of one message.
inline OrderedJson said(const std::string& text) { return OrderedJson::array({{{"role", "user"}, {"content", text}}}); }

inline ts::ChatTemplate template_of(std::string_view source) { return {support::ScratchFolder().path(), source}; }

inline void check_refusal(const std::string& source, std::initializer_list<std::string_view> mentions) {
  CAPTURE(source.substr(0, 200));
  support::check_fails<ts::InvalidArgument>([&] { (void)template_of(source).render(said("a")); }, mentions);
}

}  // namespace text_test
