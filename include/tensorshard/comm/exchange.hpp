// What a model needs from its collective, with the collective's type erased.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "tensorshard/core/matrix_view.hpp"
#include "tensorshard/core/memory.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// One rank's end. One thread of every rank makes the same calls in the same order; `abort` alone is not collective.
/// Only `allocate` allocates.
class Exchange {
 public:
  Exchange() = default;
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  virtual ~Exchange() = default;

  [[nodiscard]] virtual size_t rank() const = 0;
  [[nodiscard]] virtual size_t size() const = 0;

  /// This rank's index among the ranks on its host, and their number.
  [[nodiscard]] virtual size_t host_rank() const = 0;
  [[nodiscard]] virtual size_t host_size() const = 0;

  /// Zeroed memory for `all_gather`. Ranks of one process all get the same buffer.
  virtual std::shared_ptr<Buffer> allocate(size_t bytes) = 0;

  /// Rank r has written `parts[r]` of `whole`, which lies in a buffer from `allocate`; afterwards every rank sees all
  /// parts. Where the buffer is shared this is only a barrier, so a rank may write to `whole` again only after a later
  /// collective call.
  virtual void all_gather(MatrixView<float> whole, std::span<const Block> parts) = 0;

  /// Sums private `values` in place, in rank order, with the same result on every rank.
  virtual void all_reduce(std::span<float> values) = 0;

  virtual void broadcast(std::span<std::byte> bytes, size_t root) = 0;
  virtual void barrier() = 0;

  /// Makes the present and future calls of all ranks throw `CommunicationError`, naming this rank and the cause.
  virtual void abort(std::string_view cause) noexcept = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
