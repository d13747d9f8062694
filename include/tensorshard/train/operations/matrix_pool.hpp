// Memory for activations. Every pass asks for much the same matrices, and fresh pages would cost it a fault and a
// clearing each.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "tensorshard/core/matrix_view.hpp"
#include "tensorshard/core/memory.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// Copies share the memory, which is free for another matrix once the last is gone.
struct Matrix : MatrixView<float> {
  std::shared_ptr<void> memory{};
};

/// It must outlive its matrices, and one thread takes and drops them all.
class MatrixPool {
 public:
  /// The values are whatever was there before.
  Matrix take(size_t rows, size_t columns) {
    const size_t pitch = spread_pitch(columns * sizeof(float)), bytes = std::max<size_t>(rows, 1) * pitch;
    // A small matrix must not sit in the place of the logits, say, or they would need another.
    const auto place = free_.lower_bound(bytes);
    const bool fits = place != free_.end() && place->first <= most_slack * bytes;
    const auto lease = std::make_shared<Lease>(free_, free_.extract(fits ? place : free_.emplace(bytes, carve(bytes))));
    return {{lease->place.mapped(), rows, columns, pitch / sizeof(float)}, lease};
  }

  /// Between passes, when no matrix is left. The next pass may have other sizes, and lays them out on the same pages.
  void reset() {
    free_.clear();
    for (Slab& slab : slabs_) slab.used = 0;
  }

  /// The most that has been in use.
  [[nodiscard]] size_t bytes() const {
    size_t total = 0;
    for (const Slab& slab : slabs_) total += slab.touched;
    return total;
  }

 private:
  static constexpr size_t most_slack = 2;
  static constexpr size_t slab_bytes = size_t{1} << 30U;  // Only addresses, so that the matrices share huge pages.

  using Places = std::multimap<size_t, float*>;  // By size.

  /// Gives its place back in front of the others of that size, since it is the likeliest to be in the cache.
  struct Lease {
    Lease(Places& free_places, Places::node_type taken) : home(free_places), place(std::move(taken)) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() {
      const auto front = home.lower_bound(place.key());
      home.insert(front, std::move(place));
    }

    Places& home;
    Places::node_type place;
  };

  struct Slab {
    Buffer memory;
    size_t used = 0;
    size_t touched = 0;
  };

  float* carve(size_t bytes) {
    auto slab = std::ranges::find_if(slabs_, [&](const Slab& each) { return each.used + bytes <= each.memory.size(); });
    if (slab == slabs_.end()) slab = slabs_.insert(slab, {Buffer(round_up(bytes, slab_bytes), /*sparse=*/true)});
    slab->used += bytes;
    slab->touched = std::max(slab->touched, slab->used);
    return reinterpret_cast<float*>(slab->memory.data() + slab->used - bytes);
  }

  std::vector<Slab> slabs_;
  Places free_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
