// AdamW and 1-bit Adam on the caller's own arrays, alone or across the ranks of a collective.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorshard/comm/erase.hpp"
#include "tensorshard/comm/single.hpp"
#include "tensorshard/simd/default.hpp"
#include "tensorshard/train/kernels/instances.hpp"
#include "tensorshard/train/zero/optimizer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail::training {

/// A span, vector or array of `float` or `BFloat16`, with its type erased.
template <class Void>
struct Numbers {
  template <std::ranges::contiguous_range Array, class Item = std::remove_const_t<ItemOf<Array>>>
    requires(std::same_as<Item, float> || std::same_as<Item, BFloat16>) &&
                (std::is_const_v<Void> || (std::ranges::borrowed_range<Array> && WritableArray<Array>))
  Numbers(Array&& array) : data(std::data(array)), count(std::size(array)), element_bytes(sizeof(Item)) {}

  Void* data;
  size_t count;
  size_t element_bytes;
};

/// What the two public optimisers share.
class ArrayOptimizer {
 public:
  ArrayOptimizer(const ArrayOptimizer&) = delete;
  ArrayOptimizer& operator=(const ArrayOptimizer&) = delete;

  /// Updates the parameters with the mean of the ranks' `gradients`, which are left as they are.
  void step(Numbers<const void> gradients, double learning_rate) {
    try {
      if (gradients.count != layout_.held_elements()) {
        fail<InvalidArgument>("there are ", gradients.count, " gradients for ", layout_.held_elements(), " parameters");
      }
      require_amount("the learning rate", learning_rate);
    } catch (const Error& error) {
      if (peers_.size() > 1) peers_.abort(error.what());  // The other ranks are waiting.
      throw;
    }
    const bool reduces = peers_.size() > 1 && !optimizer_.compresses();
    optimizer_.begin_step(learning_rate, 1 / static_cast<double>(peers_.size()));
    for (const Group& group : layout_.groups) optimizer_.update(group, gradient_of(group, gradients, reduces));
  }

  /// This rank's step count, moments and masters. Saved and copied back along with the parameters, they resume a run
  /// on as many ranks. The errors of 1-bit Adam are not among them, and restart at zero.
  [[nodiscard]] std::span<std::byte> state() { return optimizer_.state(); }

  /// The payload that this rank has sent to others so far.
  [[nodiscard]] std::uint64_t bytes_sent() const { return peers_.bytes_sent(); }

 protected:
  /// Without an exchange, the rank is alone.
  ArrayOptimizer(const Kernels& kernels, Numbers<void> parameters, std::unique_ptr<Exchange> world,
                 const AdamOptions& options, std::optional<size_t> freeze_step, size_t threads)
      : exchange_(world ? std::move(world) : erase(alone_.emplace())),
        peers_(*exchange_),
        team_(kernels, unpinned(threads)),
        layout_(lay_out(peers_, parameters.count, !freeze_step, checked(options))),
        bucket_(layout_.largest_group() * sizeof(float)),
        optimizer_(layout_, {static_cast<std::byte*>(parameters.data), parameters.element_bytes}, team_, peers_,
                   options, freeze_step) {
    if (parameters.element_bytes == sizeof(float)) return;
    for (const Group& group : layout_.groups) {
      const Range owned = shifted(layout_.owned(group), group.start);
      kernels.rounding.widen({static_cast<const BFloat16*>(parameters.data) + owned.first, owned.size()},
                             optimizer_.field(Field::master, group).data());
    }
  }

 private:
  static std::vector<std::vector<int>> unpinned(size_t threads) {
    if (threads == 0) fail<InvalidArgument>("an optimiser needs at least one thread");
    return std::vector<std::vector<int>>(threads);
  }

  static Layout lay_out(const Exchange& peers, size_t count, bool sharded, const AdamOptions& options) {
    Layout layout(peers, sharded, options.group_elements);
    layout.add(count, 1, /*decays=*/true);
    return layout;
  }

  /// A group is widened and summed in the one bucket, so no float32 copy of all the gradients ever exists.
  const float* gradient_of(const Group& group, Numbers<const void> gradients, bool reduces) {
    const bool narrow = gradients.element_bytes < sizeof(float);
    if (!narrow && !reduces) return static_cast<const float*>(gradients.data) + group.start;
    const std::span bucket(bucket_.as<float>(), group.size);
    team_.split(group.size, ThreadTeam::line_floats, [&](Range part) {
      const size_t first = group.start + part.first;
      if (narrow) {
        team_.kernels.rounding.widen({static_cast<const BFloat16*>(gradients.data) + first, part.size()},
                                     &bucket[part.first]);
      } else {
        std::copy_n(static_cast<const float*>(gradients.data) + first, part.size(), &bucket[part.first]);
      }
    });
    const auto part = [&](size_t rank) { return group.part(rank); };
    if (reduces) group.replicas.reduce_scatter(peers_, bucket, part);
    if (reduces && !layout_.sharded()) group.replicas.all_gather(peers_, bucket, part);
    return bucket.data() + layout_.owned(group).first;
  }

  std::optional<comm::Single> alone_;
  std::unique_ptr<Exchange> exchange_;
  Exchange& peers_;
  ThreadTeam team_;
  Layout layout_;
  Buffer bucket_;
  Optimizer optimizer_;
};

}  // namespace detail::training

/// `parameters` are `float`, or `BFloat16` with float32 masters kept here. They must outlive the optimiser.
template <class Simd = simd::Default>
class AdamW : public detail::training::ArrayOptimizer {
 public:
  explicit AdamW(detail::training::Numbers<void> parameters, const AdamOptions& options = {}, size_t threads = 1)
      : ArrayOptimizer(detail::training::kernels_of<Simd>(), parameters, nullptr, options, std::nullopt, threads) {}

  /// ZeRO: every rank starts with the same parameters, and keeps the state of its share of them.
  template <comm::Collective C>
  AdamW(detail::training::Numbers<void> parameters, C& world, const AdamOptions& options = {}, size_t threads = 1)
      : ArrayOptimizer(detail::training::kernels_of<Simd>(), parameters, detail::erase(world), options, std::nullopt,
                       threads) {}
};

/// AdamW through step `freeze_step`. After that the variance is frozen, and the ranks exchange only signs.
template <class Simd = simd::Default>
class OneBitAdam : public detail::training::ArrayOptimizer {
 public:
  template <comm::Collective C>
  OneBitAdam(detail::training::Numbers<void> parameters, C& world, size_t freeze_step, const AdamOptions& options = {},
             size_t threads = 1)
      : ArrayOptimizer(detail::training::kernels_of<Simd>(), parameters, detail::erase(world), options, freeze_step,
                       threads) {
    if (freeze_step == 0)
      detail::fail<InvalidArgument>("1-bit Adam needs a freeze step of at least 1, to learn the variance");
  }
};

}}  // namespace tensorshard::TENSORSHARD_TARGET
