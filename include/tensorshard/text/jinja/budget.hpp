// What a template may cost. It is a program from a stranger. docs/limits.md states these limits to users.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

inline constexpr size_t max_source_bytes = size_t{1} << 20U;
inline constexpr size_t max_input_bytes = size_t{64} << 20U;
inline constexpr size_t max_syntax_depth = 100;
inline constexpr size_t max_value_depth = 100;
inline constexpr size_t max_evaluation_depth = 1000;
inline constexpr size_t max_range = 100'000;  ///< As in Jinja's sandbox.

/// A mistake of the template's, or a limit that it passed. Whoever knows the line adds it.
class Fault : public Error {
 public:
  using Error::Error;
};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail<Fault>(parts...);
}

/// The steps, memory and output of the rendering on this thread. They grow with the input, so that a long conversation
/// fits while a template that runs away on a short one is stopped at once.
class Budget {
 public:
  /// Published templates search all messages for each message.
  Budget(size_t input_bytes, size_t messages)
      : steps_(std::min((size_t{1} << 22U) + 16 * input_bytes + 64 * messages * messages, size_t{1} << 28U)),
        memory_(std::min((size_t{32} << 20U) + 32 * input_bytes, size_t{1} << 30U)),
        output_((size_t{4} << 20U) + 8 * input_bytes),
        outer_(std::exchange(current, this)) {}
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget() { current = outer_; }

  static void spend(size_t steps) {
    if (current != nullptr) take(current->steps_taken_, steps, current->steps_, "steps");
  }

  /// For bytes that are searched or compared.
  static void scan(size_t bytes) { spend(bytes / 16); }

  static void allocate(size_t bytes) {
    spend(1 + bytes / 256);
    if (current != nullptr) take(current->memory_held_, bytes, current->memory_, "bytes of memory");
  }

  static void release(size_t bytes) noexcept {
    if (current != nullptr) current->memory_held_ -= bytes;
  }

  void check_output(size_t bytes) const {
    if (bytes > output_) refuse("it passes the limit of ", output_, " bytes of output");
  }

 private:
  static void take(size_t& taken, size_t more, size_t limit, const char* what) {
    if (more > limit - taken) refuse("it passes the limit of ", limit, " ", what);
    taken += more;
  }

  static inline thread_local Budget* current = nullptr;

  size_t steps_, memory_, output_;
  size_t steps_taken_ = 0, memory_held_ = 0;
  Budget* outer_;
};

/// The allocator of all that a template can make, so that no operation needs a check of its own.
template <class Item>
struct Metered {
  using value_type = Item;

  Metered() = default;
  template <class Other>
  Metered(const Metered<Other>& /*other*/) {}

  Item* allocate(size_t count) {
    Budget::allocate(bytes_of(count));
    return std::allocator<Item>().allocate(count);
  }

  void deallocate(Item* items, size_t count) noexcept {
    Budget::release(bytes_of(count));
    std::allocator<Item>().deallocate(items, count);
  }

  friend bool operator==(Metered, Metered) { return true; }

 private:
  // NOLINTNEXTLINE(bugprone-sizeof-expression): an item may be a pointer.
  static size_t bytes_of(size_t count) { return count * sizeof(Item); }
};

template <class Item>
using Vector = std::vector<Item, Metered<Item>>;

template <class Item>
std::shared_ptr<Item> make_metered(Item item) {
  return std::allocate_shared<Item>(Metered<Item>(), std::move(item));
}

/// One level of a recursion, for as long as it lives.
class Level {
 public:
  Level(size_t& depth, size_t limit) : depth_(depth) {
    if (depth_ == limit) refuse("it passes the limit of ", limit, " nested levels");
    ++depth_;
  }
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  ~Level() { --depth_; }

 private:
  size_t& depth_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
