// A limit on which tokens may come next. text/constraints.hpp makes those for JSON and for choices.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

/// How far one completion has come in its language. It knows nothing of end tokens.
class Matcher {
 public:
  Matcher() = default;
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  virtual ~Matcher() = default;

  /// Bit `id % 64` of word `id / 64` is set if that token may come next. It lasts until the next call.
  virtual std::span<const std::uint64_t> allowed() = 0;
  /// Whether the text so far is whole.
  [[nodiscard]] virtual bool may_end() const = 0;
  /// `id` must be allowed.
  virtual void accept(TokenId id) = 0;
};

/// A set of token sequences. Many threads may match against it at once.
class Language {
 public:
  Language() = default;
  Language(const Language&) = delete;
  Language& operator=(const Language&) = delete;
  virtual ~Language() = default;

  /// The language must outlive the matcher.
  [[nodiscard]] virtual std::unique_ptr<Matcher> start() const = 0;
};

}  // namespace detail

/// What a completion must look like. It is cheap to copy, and an empty one allows everything.
class Constraint {
 public:
  Constraint() = default;
  explicit Constraint(std::shared_ptr<const detail::Language> language) : language_(std::move(language)) {}

  explicit operator bool() const { return language_ != nullptr; }

 private:
  friend const detail::Language& language_of(const Constraint& constraint) { return *constraint.language_; }

  std::shared_ptr<const detail::Language> language_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET
