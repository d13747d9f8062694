// Looking at folders without exceptions from std::filesystem.
#pragma once

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A dangling link counts, so that opening it reports what is wrong.
inline bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

/// Follows links.
inline bool is_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

inline bool is_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

/// The names in a folder, sorted.
[[gnu::cold]] inline std::vector<std::string> list_folder(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error) fail<FileError>("cannot read the folder ", folder, ": ", error.message());
  std::sort(names.begin(), names.end());
  return names;
}

/// If `name` fits `pattern`, in which each # stands for a decimal number below 2^32, those numbers.
[[gnu::cold]] inline std::optional<std::vector<size_t>> match_numbers(std::string_view pattern, std::string_view name) {
  std::vector<size_t> numbers;
  for (const char expected : pattern) {
    size_t length = 1;
    if (expected == '#') {
      const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), numbers.emplace_back());
      if (error != std::errc{} || numbers.back() >> 32U != 0) return std::nullopt;
      length = static_cast<size_t>(end - name.data());
    } else if (!name.starts_with(expected)) {
      return std::nullopt;
    }
    name.remove_prefix(length);
  }
  if (!name.empty()) return std::nullopt;
  return numbers;
}

/// `number` with leading zeros, as in file names.
inline std::string zero_padded(size_t number, size_t width) {
  const std::string digits = concat(number);
  return std::string(width - std::min(width, digits.size()), '0') + digits;
}

/// The reverse of `match_numbers`, with the five digits that the names of shards have.
[[gnu::cold]] inline std::string fill_numbers(std::string_view pattern, std::initializer_list<size_t> numbers) {
  std::string name;
  for (const size_t number : numbers) {
    const size_t mark = pattern.find('#');
    name += concat(pattern.substr(0, mark), zero_padded(number, 5));
    pattern.remove_prefix(mark + 1);
  }
  return name += pattern;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
