// Small jobs on names and lists of them, whatever the locale.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline std::string ascii_lowercase(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return text;
}

/// `list` is words with spaces between them.
[[gnu::cold]] inline bool is_listed(std::string_view word, std::string_view list) {
  for (std::size_t start = 0, end = 0; start < list.size(); start = end + 1) {
    end = std::min(list.find(' ', start), list.size());
    if (list.substr(start, end - start) == word) return true;
  }
  return false;
}

/// For messages.
[[gnu::cold]] inline std::string comma_list(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text.append(text.empty() ? "" : ", ").append(item);
  return text;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
