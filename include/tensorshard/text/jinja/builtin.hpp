// What filters, tests, methods and global functions have in common: a name, parameters, and a way to be called.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "tensorshard/text/jinja/operators.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

struct Arguments {
  List positional{};
  Collection keywords{};

  /// Undefined if it was not given.
  const Value& operator[](size_t index) const {
    static const Value absent;
    return index < positional.size() ? positional[index] : absent;
  }

  [[nodiscard]] Value keyword(std::string_view name) const {
    const Value* found = find_key(keywords, Text(name));
    return found == nullptr ? Value() : *found;
  }

  [[nodiscard]] Integer integer_or(size_t index, Integer fallback) const {
    return (*this)[index].is_absent() ? fallback : (*this)[index].integer();
  }

  [[nodiscard]] Text text_or(size_t index, std::string_view fallback) const {
    return (*this)[index].is_absent() ? Text(fallback) : (*this)[index].text();
  }

  /// Those from `first` on, to be passed along.
  [[nodiscard]] Arguments from(size_t first) const {
    return {{positional.begin() + static_cast<Integer>(std::min(first, positional.size())), positional.end()},
            keywords};
  }
};

/// What is filtered or tested, or whose method is called.
using Self = const Value&;
using Args = const Arguments&;

/// Which of the words, with spaces between them, is `word`. If none is, their number.
inline size_t word_index(std::string_view words, std::string_view word) {
  size_t index = 0;
  for (size_t start = 0, end = 0; start < words.size(); start = end + 1, ++index) {
    end = std::min(words.find(' ', start), words.size());
    if (words.substr(start, end - start) == word) break;
  }
  return index;
}

struct Builtin {
  std::string_view name;
  std::string_view parameters;  ///< With spaces between them, or "*" for any arguments.
  Value (*function)(Self, Args);

  /// Moves each keyword argument to its position.
  Value operator()(Self self, Arguments arguments) const {
    Budget::spend(1);
    if (parameters == "*" || (arguments.positional.empty() && arguments.keywords.items.empty()))
      return function(self, arguments);
    const size_t count = word_index(parameters, "");
    if (arguments.positional.size() > count) refuse(name, " takes at most ", count, " arguments");
    for (size_t i = 0; i < arguments.keywords.items.size(); ++i) {
      const std::string_view keyword = arguments.keywords.items[i].view();
      const size_t at = word_index(parameters, keyword);
      if (at == count) refuse(name, " has no parameter '", keyword, "'");
      arguments.positional.resize(std::max(arguments.positional.size(), at + 1));
      arguments.positional[at] = arguments.keywords.values[i];
    }
    return function(self, arguments);
  }
};

/// Null if there is none of this name.
inline const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
