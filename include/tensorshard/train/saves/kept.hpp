// The earlier saves of a run, in OUTPUT-kept/step-N. Their files are hard links, so keeping one copies nothing.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "tensorshard/checkpoint/output_folder.hpp"
#include "tensorshard/core/progress.hpp"
#include "tensorshard/train/saves/history.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class KeptSaves {
 public:
  /// `count` is without the save in `output` itself.
  KeptSaves(const std::filesystem::path& output, size_t count)
      : output_(output), folder_(concat(output, "-kept")), count_(count) {}

  [[nodiscard]] size_t count() const { return steps().size(); }

  /// A new run must not remove those of another.
  void require_none() const {
    if (count_ > 0 && !steps().empty())
      fail<FileError>(folder_, " holds the saves of an earlier run: remove it, or choose a new output");
  }

  /// Call it before the save of `step` in the output is replaced.
  void keep(size_t step, const WarningCallback& warn) const {
    using enum std::filesystem::copy_options;
    if (count_ == 0 || is_present(place_of(step))) return;
    std::error_code error;
    std::filesystem::remove_all(partial(), error);
    if (!error) std::filesystem::create_directory(folder_, error);
    if (!error) std::filesystem::copy(output_, partial(), recursive | create_hard_links, error);
    if (!error) std::filesystem::rename(partial(), place_of(step), error);
    if (error) report(warn, concat("step ", step, " cannot be kept in ", folder_, ": ", error.message()));
  }

  /// The oldest go first, but never the one with the least validation loss, nor one that has gained a file.
  void thin_out(size_t latest, const History::Series& validation) const {
    if (count_ == 0) return;
    std::vector<size_t> kept = steps();
    size_t places = count_;
    if (const size_t best = best_of(kept, latest, validation); std::erase(kept, best) > 0) --places;
    kept.resize(kept.size() - std::min(kept.size(), places));
    for (const size_t step : kept) {
      if (!OutputFolder::foreign_file_in(place_of(step)).empty()) continue;
      std::error_code error;  // What stays is tried again after the next save.
      std::filesystem::remove_all(partial(), error);
      std::filesystem::rename(place_of(step), partial(), error);
      std::filesystem::remove_all(partial(), error);
    }
  }

 private:
  [[nodiscard]] std::filesystem::path place_of(size_t step) const { return folder_ / concat("step-", step); }
  /// So that a kill leaves each save whole or absent.
  [[nodiscard]] std::filesystem::path partial() const { return folder_ / ".partial"; }

  /// Rising.
  [[nodiscard]] std::vector<size_t> steps() const {
    std::vector<size_t> found;
    for (const std::string& name : is_folder(folder_) ? list_folder(folder_) : std::vector<std::string>()) {
      const auto numbers = match_numbers("step-#", name);
      if (numbers && is_folder(place_of(numbers->front()))) found.push_back(numbers->front());
    }
    std::ranges::sort(found);
    return found;
  }

  /// Among `kept` and the latest save. 0 if none was validated.
  static size_t best_of(const std::vector<size_t>& kept, size_t latest, const History::Series& validation) {
    size_t best = 0;
    double least = 0;
    for (size_t index = 0; index < validation.steps.size(); ++index) {
      const size_t step = validation.steps[index];
      if (step != latest && !std::ranges::binary_search(kept, step)) continue;
      if (best > 0 && validation.losses[index] >= least) continue;
      best = step;
      least = validation.losses[index];
    }
    return best;
  }

  std::filesystem::path output_;
  std::filesystem::path folder_;
  size_t count_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
