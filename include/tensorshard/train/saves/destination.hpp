// The output folder of a run, from its start to its last save.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <string>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/output_folder.hpp"
#include "tensorshard/convert/model_files.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// What a run's folder has beside its tensors.
struct RunFiles {
  std::filesystem::path model;
  Config config;
  bool restated = false;  ///< The config is not the model's own file.
  bool lora = false;      ///< The folder is an adapter, and so has none of the model's files.
  std::string chat_template{};
};

/// Keeps other jobs from the output for as long as it lives. The folder of the next save is made in advance, so it has
/// the model's files even if the model's own folder is gone by then. A checkpoint keeps its own copies of those.
/// Only rank 0 has one.
class Destination {
 public:
  /// Tells now whether `output` can be written, and mends a save that was killed.
  Destination(const std::filesystem::path& output, RunFiles files) : next_(output), files_(std::move(files)) {
    add_model_files();
  }

  /// Fails unless `saves` fit beside what the output holds now. Each has `files` of `file_bytes`.
  void require_room(size_t saves, size_t files, std::uint64_t file_bytes) const {
    const std::uint64_t bytes = saves * files * file_bytes + (saves - 1) * model_file_bytes();
    const std::string purpose = saves > 1 ? concat(" for ", saves == 2 ? "two" : concat(saves),
                                                   " saves, as each is written before the last is removed")
                                          : "";
    require_allowed_size(concat("a save in ", next_.target()), file_bytes);
    next_.require_space(bytes, purpose);

    // A quota does not show in the free space, so the room is taken for a moment, where the file system can do that.
    std::vector<Descriptor> probes;
    int refusal = 0;
    while (probes.size() < std::min<size_t>(saves, 64) * files && refusal == 0) {
      const Descriptor& probe =
          probes.emplace_back(::open(next_.path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600));
      if (!probe || fallocate(probe.get(), 0, 0, static_cast<off_t>(file_bytes)) != 0) refusal = errno;
    }
    for (const Descriptor& probe : probes) std::ignore = ftruncate(probe.get(), 0);  // Closing frees it only later.
    if (refusal != ENOSPC && refusal != EDQUOT && refusal != EFBIG) return;
    fail<FileError>(next_.target(), " needs ", bytes, " bytes", purpose, ": ",
                    std::generic_category().message(refusal));
  }

  [[nodiscard]] const OutputFolder& next() {
    if (!next_.is_intact()) prepare_next();
    return next_;
  }

  /// A finished save that may not replace the output is kept beside it, for it may be hours of work.
  void commit(size_t step) {
    try {
      next_.commit();
    } catch (const FileError& refusal) {
      std::filesystem::path spare = concat(next_.target(), "-step-", step);
      for (size_t copy = 2; is_present(spare); ++copy) spare = concat(next_.target(), "-step-", step, "-", copy);
      std::error_code error;
      std::filesystem::rename(next_.path(), spare, error);
      if (error) throw;
      fail<FileError>(refusal.what(), "; step ", step, " is saved in ", spare, " instead");
    }
  }

  /// Call after `commit`, if the run goes on.
  void prepare_next() {
    next_.begin();
    add_model_files();
  }

 private:
  void add_model_files() const {
    constexpr const char* template_name = "chat_template.jinja";
    if (!files_.chat_template.empty()) write_file(next_ / template_name, files_.chat_template);
    if (files_.lora) {
      if (files_.chat_template.empty() && is_file(next_.target() / template_name))
        write_file(next_ / template_name, read_file(next_.target() / template_name));
      std::error_code ignored;  // Creating the file reports it.
      std::filesystem::create_directory(next_ / adapter_state_name, ignored);
      return write_config(next_ / adapter_state_name, json_of(files_.config));
    }
    if (is_present(next_.target() / "config.json")) return copy_model_files(next_.target(), next_.path());
    if (files_.restated) write_config(next_.path(), json_of(files_.config));
    copy_model_files(files_.model, next_.path());
  }

  [[nodiscard]] std::uint64_t model_file_bytes() const {
    std::uint64_t bytes = 0;
    for (const std::string& name : list_folder(next_.path())) {
      if (is_file(next_ / name)) bytes += File(next_ / name).size();
    }
    return bytes;
  }

  OutputFolder next_;
  RunFiles files_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
