// The exceptions that the library throws, and the building of their messages.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <filesystem>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "tensorshard/core/printable.hpp"

// Outside the inline namespace, so that code built for another instruction set can catch them.
namespace tensorshard {

/// The base of everything that the library throws. The message names the culprit and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The caller passed an option, id or text that cannot be used.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// A file is missing, unreadable, damaged, or at odds with another.
class FileError : public Error {
 public:
  using Error::Error;
};

/// A model or tokenizer is well formed, but needs something that the library does not implement.
class Unsupported : public Error {
 public:
  using Error::Error;
};

/// Memory, or a budget for it, ran out.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// Another rank failed or fell out of step, or a download failed.
class CommunicationError : public Error {
 public:
  using Error::Error;
};

/// A scheduler's queue is full. The same request may succeed later.
class Overloaded : public Error {
 public:
  using Error::Error;
};

/// A progress callback asked to stop.
class Cancelled : public Error {
 public:
  using Error::Error;
};

}  // namespace tensorshard

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A string, a path or a number, with its type erased. Messages are many, and would otherwise each compile their own
/// formatting.
class TextPart {
 public:
  explicit TextPart(const char* text) : text_(text) {}
  explicit TextPart(std::string_view text) : text_(text) {}
  explicit TextPart(const std::string& text) : text_(text) {}
  explicit TextPart(const std::filesystem::path& path) : text_(path.native()) {}
  explicit TextPart(const char& letter) : text_(&letter, 1) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  explicit TextPart(const Number& number) : number_(&number), append_number_(append_number<Number>) {}

  [[gnu::noinline]] static std::string join(std::initializer_list<TextPart> parts) {
    std::string text;
    for (const TextPart& part : parts)
      part.number_ != nullptr ? part.append_number_(text, part.number_) : void(text += part.text_);
    return text;
  }

 private:
  template <class Number>
  static void append_number(std::string& text, const void* number) {
    std::array<char, 32> digits{};
    text.append(digits.data(),
                std::to_chars(digits.data(), digits.data() + digits.size(), *static_cast<const Number*>(number)).ptr);
  }

  std::string_view text_;
  const void* number_ = nullptr;
  void (*append_number_)(std::string&, const void*) = nullptr;
};

/// Joins strings, paths and numbers, whatever the locale.
template <class... Parts>
std::string concat(const Parts&... parts) {
  return TextPart::join({TextPart(parts)...});
}

template <class Kind>
[[noreturn, gnu::cold, gnu::noinline]] void throw_joined(std::initializer_list<TextPart> parts) {
  throw Kind(printable(TextPart::join(parts)));
}

/// The parts may come from a file or a server: the message is made printable.
template <std::derived_from<Error> Kind, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw_joined<Kind>({TextPart(parts)...});
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
