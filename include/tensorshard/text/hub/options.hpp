// What to download.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "tensorshard/core/progress.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct HubOptions {
  std::string revision = "main";  ///< A branch, a tag or a commit.
  bool weights = true;
  bool tokenizer = true;
  ProgressCallback on_progress{};  ///< Not called if everything is in the cache and has been checked.
  WarningCallback on_warning{};    ///< Hears of long waits, damaged files, and a cache that stands in for the hub.
  /// Gets the folder once config.json is there, before any weight is fetched. It may throw to refuse the model.
  std::function<void(const std::filesystem::path&)> on_config{};
  bool verify = false;  ///< Hash every cached file, even those that have not been written to since they last passed.
  bool adapter =
      false;  ///< Fetch a PEFT adapter instead of a model: its two files, and its tokenizer if that is wanted.
};

}}  // namespace tensorshard::TENSORSHARD_TARGET
