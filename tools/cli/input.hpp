// The text of a user's file, pipe or standard input, a piece at a time.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace cli {

/// 0 for a pipe.
std::uint64_t size_of_file(const std::string& path);

/// Refuses whatever is not UTF-8, and NUL. Drops a byte-order mark, and turns CR LF and CR into LF, as Python does.
class TextInput {
 public:
  static constexpr std::size_t piece_bytes = std::size_t{1} << 20U;

  /// "-" is standard input. With `keeps_bad_bytes`, it is left to the caller to refuse what is not UTF-8.
  explicit TextInput(const std::string& path, bool keeps_bad_bytes = false);

  /// The file, for messages.
  [[nodiscard]] const std::string& name() const { return name_; }
  /// The file and the line that reading has reached.
  [[nodiscard]] std::string place() const;
  [[nodiscard]] std::uint64_t bytes_taken() const { return taken_; }

  /// The unread part of the current piece, which ends with a whole character. Empty only at the end of the text.
  std::string_view peek();
  /// Moves past this many bytes of `peek()`.
  void skip(std::size_t bytes);

  /// With its line end, so empty only at the end of the text.
  std::string read_line();
  std::string read_all();

 private:
  void read_piece();

  std::string name_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::string bytes_;  ///< Read, but not yet checked: the last few may be part of a character.
  std::string piece_;
  std::size_t offset_ = 0;  ///< In the piece.
  std::size_t line_ = 1;
  std::uint64_t taken_ = 0;
  bool keeps_bad_bytes_;
  bool at_start_ = true;
  bool after_return_ = false;
};

}  // namespace cli
