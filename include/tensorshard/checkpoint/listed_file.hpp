// File names that come from a file or from a server, and must not lead out of their folder.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>

#include "tensorshard/checkpoint/limits.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline bool has_control_character(std::string_view text) {
  return std::ranges::any_of(text, [](char letter) { return static_cast<unsigned char>(letter) < ' '; });
}

/// Whether a name, appended to a folder, stays inside it as far as its spelling goes.
inline bool stays_inside(std::string_view name) {
  const std::string enclosed = concat("/", name, "/");
  const auto has = [&](const char* part) { return enclosed.find(part) != std::string::npos; };
  return name.size() <= max_name_bytes && !has("//") && !has("/./") && !has("/../") && !has("\\") &&
         !has_control_character(name);
}

/// The path with its symbolic links resolved, or empty if there is no such file.
inline std::filesystem::path real_path(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::canonical(path.empty() ? "." : path, absent);
}

inline bool lies_within(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return !folder.empty() && std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

/// The hub's cache keeps files in "blobs", or in a folder directly below it.
[[gnu::cold]] inline bool is_blob(const std::filesystem::path& file) {
  const std::filesystem::path folder = file.parent_path();
  return folder.filename() == "blobs" || folder.parent_path().filename() == "blobs";
}

/// The path of a file that `index` names. Links may take it out of the folder of `index` only into the hub's cache, or
/// to where `index` itself is linked from, as in a folder of links to another model's files.
[[gnu::cold]] inline std::filesystem::path listed_file(const std::filesystem::path& index, std::string_view name) {
  require_at_most(name.size(), max_name_bytes, index, "bytes in a file's name");
  std::string_view plain = name.substr(name.starts_with("./") ? 2 : 0);
  if (plain.ends_with('/')) plain.remove_suffix(1);
  if (!stays_inside(plain)) fail<FileError>(index, " names \"", name, "\", which is not a file within its folder");

  std::filesystem::path path = index.parent_path() / plain;
  const std::filesystem::path real = real_path(path);
  if (real.empty() || lies_within(real, real_path(index.parent_path())) || is_blob(real) ||
      lies_within(real, real_path(index).parent_path())) {
    return path;
  }
  fail<FileError>(index, " names \"", name, "\", which is a link to ", real,
                  " and not a file within its folder: move or copy it there");
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
