// Where a step gets the panels of a matrix that is not in memory.
#pragma once

#include <cstddef>
#include <span>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct Panels {
  const std::byte* weights = nullptr;  ///< Those of the first.
  Range range;
};

/// A `matrix` is what `Linear::streamed` holds.
class WeightStream {
 public:
  /// A run of panels that includes `panel`. One thread calls this while the others wait, and the run lasts until the
  /// next call.
  virtual Panels fetch(size_t matrix, size_t panel) = 0;
  /// Names the experts' matrices that a layer is about to fetch, in order.
  virtual void expect_routed(std::span<const size_t> matrices) = 0;
  /// One panel of the embedding, which lasts until this thread's next call. All threads may call at once.
  virtual const std::byte* look_up(size_t matrix, size_t panel, size_t thread) = 0;

 protected:
  ~WeightStream() = default;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
