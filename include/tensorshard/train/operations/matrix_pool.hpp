// Memory for activations. Every pass asks for much the same matrices, and fresh pages would cost it a fault and a
// clearing each.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "tensorshard/core/matrix_view.hpp"
#include "tensorshard/core/memory.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// Copies share the memory, which is free for another matrix once the last is gone.
struct Matrix : MatrixView<float> {
  std::shared_ptr<float*> memory{};
};

class MatrixPool {
 public:
  /// The values are whatever was there before.
  Matrix take(size_t rows, size_t columns) {
    const size_t pitch = spread_pitch(columns * sizeof(float)), bytes = std::max<size_t>(rows, 1) * pitch;
    // A small matrix must not sit in the place of the logits, say, or they would need another.
    const auto too_large = places_.upper_bound(most_slack * bytes);
    auto place = std::find_if(places_.lower_bound(bytes), too_large,
                              [](const auto& entry) { return entry.second.use_count() == 1; });
    if (place == too_large) place = places_.emplace(bytes, std::make_shared<float*>(carve(bytes)));
    return {{*place->second, rows, columns, pitch / sizeof(float)}, place->second};
  }

  /// The pool itself holds one reference.
  static bool is_only_user(const Matrix& matrix) { return matrix.memory.use_count() == 2; }

  /// Between passes, when no matrix is left. The next pass may have other sizes, and lays them out on the same pages.
  void reset() {
    places_.clear();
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
  // Matrices share slabs, and so huge pages. Slabs start small and double, since address space may be limited.
  static constexpr size_t first_slab_bytes = size_t{32} << 20U;
  static constexpr size_t most_doublings = 5;

  struct Slab {
    Buffer memory;
    size_t used = 0;
    size_t touched = 0;
  };

  float* carve(size_t bytes) {
    auto slab = std::ranges::find_if(slabs_, [&](const Slab& each) { return each.used + bytes <= each.memory.size(); });
    if (slab == slabs_.end()) {
      const size_t slab_bytes = first_slab_bytes << std::min(slabs_.size(), most_doublings);
      slab = slabs_.insert(slab, {Buffer(round_up(bytes, slab_bytes), /*sparse=*/true)});
    }
    slab->used += bytes;
    slab->touched = std::max(slab->touched, slab->used);
    return reinterpret_cast<float*>(slab->memory.data() + slab->used - bytes);
  }

  std::vector<Slab> slabs_;
  std::multimap<size_t, std::shared_ptr<float*>> places_;  // By size.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
