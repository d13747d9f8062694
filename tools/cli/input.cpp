#include "cli/input.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "tensorshard/checkpoint/file.hpp"

namespace cli {

namespace ts = tensorshard;

std::uint64_t size_of_file(const std::string& path) {
  std::error_code error;
  const std::uint64_t bytes = std::filesystem::file_size(path == "-" ? "/dev/stdin" : path, error);
  return error ? 0 : bytes;
}

TextInput::TextInput(const std::string& path, bool keeps_bad_bytes)
    : name_(path == "-" ? "standard input" : path),
      file_(path == "-" ? stdin : std::fopen(path.c_str(), "rbe"),
            [](std::FILE* file) { return file == stdin ? 0 : std::fclose(file); }),
      keeps_bad_bytes_(keeps_bad_bytes) {
  if (!file_) ts::detail::fail<ts::FileError>("cannot open ", name_, ": ", ts::detail::last_system_error());
  if (peek().starts_with(ts::detail::lfs_pointer_start)) ts::detail::refuse_lfs_pointer(name_);
}

std::string TextInput::place() const { return ts::detail::concat(name_, ", line ", line_); }

std::string_view TextInput::peek() {
  while (offset_ == piece_.size() && std::feof(file_.get()) == 0) read_piece();
  return std::string_view(piece_).substr(offset_);
}

void TextInput::skip(std::size_t bytes) {
  line_ += static_cast<std::size_t>(std::ranges::count(std::string_view(piece_).substr(offset_, bytes), '\n'));
  offset_ += bytes;
  taken_ += bytes;
}

std::string TextInput::read_line() {
  std::string line;
  while (!line.ends_with('\n') && !peek().empty()) {
    const std::string_view text = peek();
    const std::size_t length = std::min(text.find('\n'), text.size() - 1) + 1;
    ts::detail::require_at_most(line.size() + length, ts::detail::max_document_bytes, place(), "bytes");
    line += text.substr(0, length);
    skip(length);
  }
  return line;
}

std::string TextInput::read_all() {
  std::string text;
  for (; !peek().empty(); skip(peek().size())) {
    ts::detail::require_at_most(text.size() + peek().size(), ts::detail::max_document_bytes, name_, "bytes");
    text += peek();
  }
  return text;
}

void TextInput::read_piece() {
  const std::size_t held = bytes_.size();
  bytes_.resize(held + piece_bytes);
  bytes_.resize(held + std::fread(&bytes_[held], 1, piece_bytes, file_.get()));
  if (std::ferror(file_.get()) != 0) {
    ts::detail::fail<ts::FileError>("cannot read ", name_, ": ", ts::detail::last_system_error());
  }
  constexpr std::size_t longest_character = 4;
  const std::size_t end = bytes_.size() - (std::feof(file_.get()) != 0 ? 0 : longest_character - 1);

  piece_.clear();
  offset_ = 0;
  std::size_t at = 0;
  while (at < end) {
    utf8proc_int32_t character = 0;
    utf8proc_ssize_t length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&bytes_[at]),
                                               static_cast<utf8proc_ssize_t>(bytes_.size() - at), &character);
    if (length < 0 && keeps_bad_bytes_) length = 1, character = -1;
    if (length < 0 || character == 0) {
      skip(piece_.size());
      ts::detail::fail<ts::FileError>(place(), length < 0 ? " has bytes that are not UTF-8" : " has a NUL byte",
                                      ": save the file as UTF-8 text, without compression");
    }
    const bool mark = std::exchange(at_start_, false) && character == 0xFEFF;
    const bool ends_pair = std::exchange(after_return_, character == '\r') && character == '\n';
    if (character == '\r') bytes_[at] = '\n';
    if (!mark && !ends_pair) piece_.append(&bytes_[at], static_cast<std::size_t>(length));
    at += static_cast<std::size_t>(length);
  }
  bytes_.erase(0, at);
}

}  // namespace cli
