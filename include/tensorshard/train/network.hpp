// The parameters that a run learns, laid out flat for the optimiser.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/train/roster.hpp"
#include "tensorshard/train/zero/layout.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// Which ranks hold which experts: as in inference, but the ranks of a group each have all of its experts.
class ExpertPlacement {
 public:
  ExpertPlacement(size_t ranks, size_t groups) : partition_(ranks, Sharding::exact, groups, {}) {}

  [[nodiscard]] bool spread() const { return partition_.expert_groups() > 1; }
  [[nodiscard]] Range experts_of(size_t experts, size_t rank) const { return partition_.experts(experts, rank); }
  /// Dealing the ranks themselves like experts gives each group its own members.
  [[nodiscard]] Range replicas_of(size_t rank) const { return partition_.experts(partition_.ranks(), rank); }

  /// The most experts that any rank has.
  [[nodiscard]] size_t places(size_t experts) const {
    size_t most = 0;
    for (size_t rank = 0; rank < partition_.ranks(); ++rank) most = std::max(most, experts_of(experts, rank).size());
    return most;
  }

  /// The experts whose tokens `sender` sends to `receiver`. The ranks of a group take the senders in turn.
  [[nodiscard]] Range served(size_t experts, size_t sender, size_t receiver) const {
    const size_t members = replicas_of(receiver).size();
    return sender % members == receiver % members ? experts_of(experts, receiver) : Range{};
  }

 private:
  Partition partition_;
};

class Network {
 public:
  /// Where a parameter is.
  struct Place {
    FlatId id = 0;  ///< On the ranks that hold it.
    Range holders;
  };

  /// The layout grows with the weights, so it stops at `most_elements` of them, before a run can count its bytes.
  Network(Roster own_roster, const Exchange& peers, size_t expert_groups, bool sharded, size_t group_elements,
          size_t most_elements)
      : roster(std::move(own_roster)),
        layout(peers, sharded, group_elements),
        placement(peers.size(), expert_groups),
        places(parameters.size()),
        peers_(peers),
        most_elements_(most_elements) {
    for (size_t index = 0; index < learnt.size();) {
      const ParameterId id = learnt[index];
      ParameterId end = id;
      while (placement.spread() && end < parameters.size() && parameters[end].expert) ++end;
      if (end > id) {
        add_experts({id, end});
      } else {
        places[id] = {add(parameters[id]), {0, peers.size()}};
      }
      index += std::max<size_t>(end - id, 1);
    }
  }
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  const Roster roster;
  const std::vector<Parameter>& parameters = roster.parameters;
  const std::vector<ParameterId> learnt = roster.learnt();
  Layout layout;
  ExpertPlacement placement;
  std::vector<Place> places;  ///< By `ParameterId`, for those that are learnt.

 private:
  /// Matrices and embeddings decay, and vectors do not.
  FlatId add(const Parameter& parameter) {
    if (layout.held_elements() + parameter.rows() * parameter.columns() > most_elements_) {
      fail<OutOfMemory>(
          "a rank has memory for ", most_elements_,
          " weights, and this model has more: check its config.json, or use bf16 or fewer ranks on a host");
    }
    return layout.add(parameter.rows(), parameter.columns(),
                      /*decays=*/parameter.trained && parameter.shape.size() > 1);
  }

  /// `ids` are those of a layer's experts, which are alike. The i-th experts of all groups of ranks share their flat
  /// parameters, so that every rank has the same layout. One that has fewer experts still keeps in step.
  void add_experts(Range ids) {
    const size_t experts = parameters[ids.last - 1].expert.value_or(0) + 1, each = ids.size() / experts;
    size_t widest = 1;
    for (size_t rank = 0; rank < peers_.size(); ++rank) widest = std::max(widest, placement.replicas_of(rank).size());
    for (size_t place = 0; place < placement.places(experts); ++place) {
      const bool held = place < placement.experts_of(experts, peers_.rank()).size();
      layout.begin({held ? placement.replicas_of(peers_.rank()) : Range{}, widest});
      for (size_t index = 0; index < each; ++index) {
        const FlatId flat = add(parameters[ids.first + index]);
        for (size_t rank = 0; rank < peers_.size(); rank = placement.replicas_of(rank).last) {
          const Range theirs = placement.experts_of(experts, rank);
          if (place >= theirs.size()) continue;
          places[ids.first + (theirs.first + place) * each + index] = {flat, placement.replicas_of(rank)};
        }
      }
    }
    layout.begin(ProcessGroup::world(peers_));
  }

  const Exchange& peers_;
  size_t most_elements_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
