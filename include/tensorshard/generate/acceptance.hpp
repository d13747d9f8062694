// How often guesses turn out right, by the evidence that they had.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Guesses of one grade are taken to be right equally often.
class Grade {
 public:
  static constexpr size_t count = 17;

  /// That of any guess of the draft model, before it is made.
  Grade() = default;
  /// A guess from a precedent of `length` tokens.
  static Grade of_lookup(size_t length) { return Grade(first_of_lookup + reached(lengths, length)); }
  /// A guess of the draft model, whose `confidence` is from 0 to 1.
  static Grade of_model(float confidence) { return Grade(first_of_model + reached(confidences, confidence)); }

  [[nodiscard]] size_t index() const { return index_; }
  [[nodiscard]] bool is_lookup() const { return index_ >= first_of_lookup; }
  /// The chance until something is measured.
  [[nodiscard]] float prior() const { return priors[index_]; }

 private:
  static constexpr size_t first_of_model = 1, first_of_lookup = 9;
  static constexpr std::array<float, 7> confidences{0.1F, 0.3F, 0.55F, 0.62F, 0.7F, 0.8F, 0.92F};
  static constexpr std::array<size_t, 7> lengths{2, 3, 4, 5, 7, 12, 24};
  static constexpr std::array<float, count> priors{0.8F,                                                   //
                                                   0.3F, 0.45F, 0.5F,  0.6F,  0.7F,  0.8F,  0.92F, 0.98F,  //
                                                   0.2F, 0.4F,  0.55F, 0.65F, 0.75F, 0.85F, 0.92F, 0.96F};

  explicit Grade(size_t index) : index_(static_cast<std::uint8_t>(index)) {}

  template <class T>
  static size_t reached(const std::array<T, 7>& bounds, T value) {
    return static_cast<size_t>(std::ranges::upper_bound(bounds, value) - bounds.begin());
  }

  std::uint8_t index_ = 0;
};

/// Counts that fade, so that they follow a change of text, and so that a kind of guess that was given up gets another
/// try.
class Acceptance {
 public:
  /// A count fades to a third in so many tokens.
  explicit Acceptance(float memory) : kept_(1 - 1 / memory) {}

  /// `prior` weighs as much as a few guesses.
  [[nodiscard]] float chance(Grade grade, float prior) const {
    constexpr float weight = 6;
    return (right_[grade.index()] + weight * prior) / (made_[grade.index()] + weight);
  }

  void record(Grade grade, bool right) {
    made_[grade.index()] += 1;
    right_[grade.index()] += right ? 1 : 0;
  }

  /// Once for each token.
  void fade() {
    for (size_t grade = 0; grade < Grade::count; ++grade) {
      constexpr float negligible = 1e-6F;  // Denormals are slow.
      made_[grade] = made_[grade] < negligible ? 0 : made_[grade] * kept_;
      right_[grade] = right_[grade] < negligible ? 0 : right_[grade] * kept_;
    }
  }

 private:
  float kept_;
  std::array<float, Grade::count> made_{}, right_{};
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
