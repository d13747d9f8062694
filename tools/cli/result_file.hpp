// A file that a command writes, which replaces an earlier one whole or not at all.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "tensorshard/checkpoint/output_file.hpp"
#include "tensorshard/checkpoint/work_folder.hpp"

namespace cli {

/// A pipe, a device or standard output cannot be replaced, and is written as it is.
class ResultFile {
 public:
  explicit ResultFile(std::string name) : name_(std::move(name)) {
    if (!is_stream(name_)) {
      const std::filesystem::path folder = std::filesystem::path(name_).parent_path() / ".";
      require(access(tensorshard::detail::is_present(name_) ? name_.c_str() : folder.c_str(), W_OK) == 0);
      work_.emplace(name_).clear();
    }
    file_.reset(std::fopen(work_ ? draft().c_str() : name_.c_str(), "wbe"));
    require(file_ != nullptr);
    if (struct stat old{}; work_ && stat(name_.c_str(), &old) == 0) fchmod(fileno(file_.get()), old.st_mode);
  }

  ResultFile(const ResultFile&) = delete;
  ResultFile& operator=(const ResultFile&) = delete;

  ~ResultFile() {
    file_.reset();
    if (work_) work_->clear();
  }

  static bool is_stream(const std::string& name) {
    struct stat file{};
    struct stat out{};
    if (stat(name.c_str(), &file) != 0) return false;
    if (fstat(STDOUT_FILENO, &out) == 0 && out.st_dev == file.st_dev && out.st_ino == file.st_ino) return true;
    return !S_ISREG(file.st_mode);
  }

  void write(std::span<const std::byte> bytes) {
    require(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
  }

  /// Not for a stream.
  void rewind() { require(std::fseek(file_.get(), 0, SEEK_SET) == 0); }

  void commit() {
    require(std::fflush(file_.get()) == 0);
    if (!work_) return;
    require(fsync(fileno(file_.get())) == 0 && std::rename(draft().c_str(), work_->target().c_str()) == 0);
    tensorshard::detail::sync_folder(work_->target().parent_path());
  }

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  [[nodiscard]] std::filesystem::path draft() const { return work_ ? *work_ / "new" : ""; }

  void require(bool succeeded) const {
    namespace ts = tensorshard;
    if (!succeeded) ts::detail::fail<ts::FileError>("cannot write ", name_, ": ", ts::detail::last_system_error());
  }

  std::string name_;
  std::optional<tensorshard::detail::WorkFolder> work_;
  std::unique_ptr<std::FILE, Close> file_;
};

}  // namespace cli
