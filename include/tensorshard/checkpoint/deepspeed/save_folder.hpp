// The files of one call to DeepSpeed's save_checkpoint.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/file.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/listed_file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// In DeepSpeed's names, "mp_rank" counts tensor ranks within pipeline stages, and "pp_rank" is the data-parallel rank.
class SaveFolder {
 public:
  struct Match {
    std::filesystem::path path;
    std::vector<size_t> numbers;
  };

  explicit SaveFolder(std::filesystem::path path) : path_(std::move(path)), names_(list_folder(path_)) {
    for (const char* prefix : {"", "bf16_", "fp16_"}) {
      if (has(concat(prefix, "zero_pp_rank_#_mp_rank_#_optim_states.pt"))) optimizer_prefix_ = prefix;
    }
    states_per_data_rank_ = has("zero_pp_rank_#_mp_rank_#_model_states.pt");
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// The files that fit a pattern, in which # stands for a number.
  [[nodiscard]] std::vector<Match> find(std::string_view pattern) const {
    std::vector<Match> matches;
    for (const std::string& name : names_) {
      if (auto numbers = match_numbers(pattern, name)) matches.push_back({path_ / name, *std::move(numbers)});
    }
    return matches;
  }
  [[nodiscard]] bool has(std::string_view pattern) const { return !find(pattern).empty(); }

  [[nodiscard]] bool is_universal() const { return is_folder(path_ / "zero"); }
  [[nodiscard]] bool has_optimizer_files() const { return optimizer_prefix_.has_value(); }
  [[nodiscard]] bool is_stage3() const { return states_per_data_rank_; }
  [[nodiscard]] bool is_checkpoint() const {
    return has_optimizer_files() || is_stage3() || has("mp_rank_#_model_states.pt");
  }

  void require(const std::string& name) const {
    if (!std::binary_search(names_.begin(), names_.end(), name)) {
      fail<FileError>(path_ / name, " is missing: gather the files of every rank, from every host, in that folder");
    }
  }

  [[nodiscard]] std::filesystem::path required(const std::string& name) const {
    require(name);
    return path_ / name;
  }

  [[nodiscard]] std::filesystem::path model_states(size_t model_rank, size_t data_rank = 0) const {
    return required(concat(is_stage3() ? concat("zero_pp_rank_", data_rank, "_") : "", "mp_rank_",
                           zero_padded(model_rank, 2), "_model_states.pt"));
  }

  [[nodiscard]] std::filesystem::path optimizer_states(size_t model_rank, size_t data_rank) const {
    return required(concat(optimizer_prefix_.value_or(""), "zero_pp_rank_", data_rank, "_mp_rank_",
                           zero_padded(model_rank, 2), "_optim_states.pt"));
  }

 private:
  std::filesystem::path path_;
  std::vector<std::string> names_;
  std::optional<std::string> optimizer_prefix_;
  bool states_per_data_rank_ = false;
};

/// "; it holds the tags a, b", for messages.
inline std::string list_tags(const std::filesystem::path& root) {
  std::string tags;
  for (const std::string& name : list_folder(root)) {
    if (access((root / name).c_str(), R_OK) != 0 || !is_folder(root / name)) continue;
    if (SaveFolder(root / name).is_checkpoint()) tags += concat(tags.empty() ? "; it holds the tags " : ", ", name);
  }
  return tags;
}

/// The save with that tag; with no tag, `root` itself or the save that its file `latest` names, if there is either.
inline std::optional<SaveFolder> find_save(const std::filesystem::path& root, std::string tag) {
  if (SaveFolder itself(root); tag.empty() && itself.is_checkpoint()) return itself;
  for (const char* pointer : {"latest", "latest_universal"}) {
    if (!tag.empty() || !is_present(root / pointer)) continue;
    tag = read_file(root / pointer, max_name_bytes);
    tag.erase(tag.find_last_not_of(" \r\n") + 1);
    listed_file(root / pointer, tag);
  }
  if (tag.empty()) return std::nullopt;
  if (!is_folder(root / tag)) fail<FileError>(root, " has no folder for the tag \"", tag, "\"", list_tags(root));
  return SaveFolder(root / tag);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
