// The gradients of the parameters, in float32, from the backward pass to the ranks that own them.
//
// In stages 0 and 1 a rank accumulates all its gradients, and they are summed once a step. From stage 2 it has only its
// own parts and one bucket: when the backward pass turns to another group, the bucket is reduced and used again.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/core/random.hpp"
#include "tensorshard/train/thread_team.hpp"
#include "tensorshard/train/zero/layout.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class Gradients {
 public:
  Gradients(const Layout& layout, ThreadTeam& team, Exchange& peers, size_t stage)
      : layout_(layout),
        team_(team),
        peers_(peers),
        bucketed_(stage >= 2 && peers.size() > 1),
        kept_((bucketed_ ? layout.owned_elements() : layout.held_elements()) * sizeof(float)),
        bucket_(bucketed_ ? layout.largest_group() * sizeof(float) : 0),
        written_(layout.pieces.size()) {}

  [[nodiscard]] size_t kept_bytes() const { return kept_.size(); }
  [[nodiscard]] size_t bucket_bytes() const { return bucket_.size(); }

  void begin_step() {
    written_.assign(written_.size(), false);
    if (bucketed_) team_.clear({kept_.as<float>(), layout_.owned_elements()});
  }

  /// `write` supplies the gradient of some rows of the parameter. This is collective: every rank produces the same
  /// parameters in the same order, though it has no token or lacks the expert.
  void produce(FlatId id, FunctionRef<void(Range rows, const Target&)> write) {
    const FlatParameter& parameter = layout_.parameters[id];
    for (size_t index = parameter.pieces.last; index-- > parameter.pieces.first;) {
      const Piece& piece = layout_.pieces[index];
      if (bucketed_) include_in_bucket(index);
      if (!layout_.groups[piece.group].held()) continue;
      float* const first = whole(layout_.groups[piece.group]).data() + piece.elements.first;
      write(piece.rows, {{first, piece.rows.size(), parameter.columns, parameter.columns}, written_[index]});
      written_[index] = true;
    }
  }

  /// Completes this rank's own gradients, and sends nothing more.
  void keep_local() { clear_unwritten({0, layout_.pieces.size()}); }

  /// Completes the sum over all ranks.
  void reduce() {
    if (bucketed_) return empty_bucket();
    keep_local();
    for (const Group& group : layout_.groups) {
      const auto part = [&](size_t rank) { return group.part(rank); };
      group.replicas.reduce_scatter(peers_, whole(group), part);
      if (!layout_.sharded()) group.replicas.all_gather(peers_, whole(group), part);
    }
  }

  /// The gradients of the elements `layout.owned(group)`.
  [[nodiscard]] std::span<float> owned(const Group& group) const {
    const Range range = layout_.owned(group);
    return {kept_.as<float>() + (bucketed_ ? group.owned_start : group.start + range.first), range.size()};
  }

  /// The L2 norm of the gradient summed over all ranks. Call it after `reduce`.
  double norm() {
    double squares = 0;
    for (const Group& group : layout_.groups) {
      const Range part = group.part(peers_.rank());
      squares += team_.sum_of_squares(owned(group).subspan(part.first - layout_.owned(group).first, part.size()));
    }
    std::array total{static_cast<float>(squares)};
    peers_.all_reduce(total);
    return std::sqrt(total[0]);
  }

  /// Estimates `norm` after `keep_local`, when the sum never exists, by a count sketch. Each rank folds its gradients
  /// into a few bins, with a random sign for each fold. That is linear, and keeps the squared norm in the mean, to
  /// within sqrt(2 / bins).
  double estimated_norm(std::uint64_t seed) {
    const size_t bins = layout_.largest_group() < (1U << 20U) ? 61 : 1021;  // Prime, so that no rows line up.
    std::vector<float> sketches(layout_.groups.size() * bins);
    team_.deal(layout_.groups.size(), [&](size_t index, size_t /*thread*/) {
      const Group& group = layout_.groups[index];
      const std::span<const float> values = whole(group);
      const std::uint64_t key = random_bits(random_bits(seed, index), group.replicas.ranks.first);
      for (size_t first = 0; first < values.size(); first += bins) {
        team_.kernels.rows.add({&sketches[index * bins], std::min(bins, values.size() - first)}, &values[first],
                               random_bits(key, first) % 2 == 0 ? 1 : -1);
      }
    });
    const std::span sketch(sketches.data(), bins);
    for (size_t first = bins; first < sketches.size(); first += bins)
      team_.kernels.rows.add(sketch, &sketches[first], 1);
    peers_.all_reduce(sketch);
    return std::sqrt(team_.sum_of_squares(sketch));
  }

 private:
  [[nodiscard]] std::span<float> whole(const Group& group) const {
    return {bucketed_ ? bucket_.as<float>() : kept_.as<float>() + group.start, group.held() ? group.size : 0};
  }

  void clear_unwritten(Range pieces) {
    for (const size_t index : indices(pieces)) {
      const Piece& piece = layout_.pieces[index];
      const Group& group = layout_.groups[piece.group];
      if (written_[index] || !group.held()) continue;
      team_.clear(whole(group).subspan(piece.elements.first, piece.elements.size()));
    }
  }

  void include_in_bucket(size_t piece) {
    if (!filled_.empty() && layout_.pieces[filled_.first].group != layout_.pieces[piece].group) empty_bucket();
    filled_ = filled_.empty() ? Range{piece, piece + 1}
                              : Range{std::min(filled_.first, piece), std::max(filled_.last, piece + 1)};
  }

  /// Reduce-scatters the written range of the bucket. A tied embedding is written twice, and so reduced twice.
  void empty_bucket() {
    if (filled_.empty()) return;
    clear_unwritten(filled_);
    const Piece& first = layout_.pieces[filled_.first];
    const Group& group = layout_.groups[first.group];
    const Range written{first.elements.first, layout_.pieces[filled_.last - 1].elements.last};
    const auto part = [&](size_t rank) { return intersect(group.part(rank), written); };
    group.replicas.reduce_scatter(peers_, whole(group), part);
    if (const Range own = part(peers_.rank()); !own.empty()) {
      team_.add(owned(group).subspan(own.first - layout_.owned(group).first, own.size()), &whole(group)[own.first]);
    }
    for (const size_t index : indices(std::exchange(filled_, {}))) written_[index] = false;
  }

  const Layout& layout_;
  ThreadTeam& team_;
  Exchange& peers_;
  bool bucketed_;
  Buffer kept_;
  Buffer bucket_;
  std::vector<bool> written_;  // For each piece: whether its place holds anything yet.
  Range filled_;               // The pieces in the bucket.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
