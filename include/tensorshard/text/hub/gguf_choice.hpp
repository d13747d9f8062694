// Which of a repository's GGUF files the tag in NAME:TAG stands for.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "tensorshard/checkpoint/gguf/file_names.hpp"
#include "tensorshard/text/hub/selection.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

class GgufChoices {
 public:
  /// `files` is sorted, and may have paths.
  explicit GgufChoices(const FileNames& files) : models_(gguf::models_among(files)) {}

  static GgufChoices in_snapshot(const fs::path& snapshot) {
    FileNames files;
    std::error_code error;
    for (fs::recursive_directory_iterator entry(snapshot, error), end; !error && entry != end; entry.increment(error))
      files.push_back(entry->path().lexically_relative(snapshot));
    std::ranges::sort(files);
    return GgufChoices(files);
  }

  [[nodiscard]] bool empty() const { return models_.empty(); }

  /// The models whose names have the tag as a whole word, in any case; or only the one whose whole name it is.
  [[nodiscard]] FileNames matching(const std::string& tag) const {
    const std::string wanted = ascii_lowercase(tag);
    FileNames found;
    for (const std::string& model : models_) {
      const std::string name = ascii_lowercase(model);
      if (name == wanted || stem_of(name) == wanted) return {model};
      if (has_word(name, wanted)) found.push_back(model);
    }
    return found;
  }

  /// For messages: the last word of each name, or all of it where that is ambiguous.
  [[nodiscard]] std::string tags() const {
    FileNames tags;
    for (const std::string& model : models_) {
      const std::string stem = stem_of(model), word = stem.substr(stem.find_last_of("-./") + 1);
      tags.push_back(models_.size() <= most_compared && matching(word) == FileNames{model} ? word : stem);
    }
    return comma_list(tags);
  }

  /// The first comes last, so that an interrupted download does not look complete.
  static FileNames parts_of(const std::string& model) {
    const gguf::FileName name = gguf::FileName::of(model).value_or(gguf::FileName{model, ""});
    require_at_most(name.parts, max_gguf_parts, model, "parts");
    FileNames parts;
    for (size_t part = 2; part <= name.parts; ++part) parts.push_back(name.of_part(part));
    parts.push_back(model);
    return parts;
  }

 private:
  static constexpr size_t most_compared = 1000;

  static std::string stem_of(const std::string& model) {
    return gguf::FileName::of(model).value_or(gguf::FileName{model, ""}).stem;
  }

  /// An underscore may precede a word but not follow it, or Q4_K would find Q4_K_M.
  static bool has_word(const std::string& name, const std::string& word) {
    const std::string enclosed = concat("/", name, "/");
    if (word.size() > name.size()) return false;
    const auto is_in = [](char letter, std::string_view set) { return set.find(letter) != std::string_view::npos; };
    for (size_t at = 0; (at = enclosed.find(word, at + 1)) < enclosed.size() - word.size();) {
      if (is_in(enclosed[at - 1], "-./_") && is_in(enclosed[at + word.size()], "-./")) return true;
    }
    return false;
  }

  FileNames models_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
