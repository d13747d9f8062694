// What a fuzz target is. Its input is a whole folder, since most parsers here read several files that must agree.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace fuzz {

namespace fs = std::filesystem;

/// The contents of each file, by its path within the folder.
using Folder = std::map<std::string, std::string>;

struct Target {
  std::vector<Folder> (*seeds)();
  /// Returning passes, and so does throwing a `tensorshard::Error`.
  void (*run)(const fs::path& folder);
};

/// A program links one target, which calls this before `main`.
bool set_target(Target target) noexcept;

/// A folder of tests/data, without the results that the tests expect.
Folder sample_folder(const fs::path& name);
std::string sample_file(const fs::path& name);
/// The names in a folder of tests/data, sorted.
std::vector<std::string> sample_names(const fs::path& folder);

/// For a result that is wrong although nothing crashed.
void require(bool holds, const char* what);

}  // namespace fuzz
