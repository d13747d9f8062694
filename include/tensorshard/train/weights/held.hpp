// The weights that the present stage of a pass reads.
//
// Usually that is all of them, all the time. Under ZeRO stage 3, those of a stage are gathered into a window just
// before it runs, on the way there and on the way back, and the next stage's take their place. Compression reshapes
// them too.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/train/compress/compressor.hpp"
#include "tensorshard/train/network.hpp"
#include "tensorshard/train/stages.hpp"
#include "tensorshard/train/weights/frozen.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class HeldWeights {
 public:
  /// `frozen` and `compressor` may be null.
  HeldWeights(const Network& network, Weights own, FrozenWeights* frozen, Compressor* compressor, Exchange& peers)
      : views(network.parameters.size()),
        network_(network),
        own_(own),
        frozen_(frozen),
        compressor_(compressor),
        peers_(peers) {
    for (const ParameterId id : network.learnt) {
      if (!own.sharded) views[id] = {own.at<std::byte>(network.layout.start(network.places[id].id)), own.element_bytes};
    }
    if (compressor != nullptr) masters_ = views;
  }

  /// Collective.
  void hold(const Graph& graph, Range nodes) {
    if (own_.sharded || compressor_ != nullptr || (frozen_ != nullptr && frozen_->sharded()))
      hold(ParametersRead::by(graph, nodes));
  }

  /// Takes the addresses of the largest window now, so that `window_bytes` counts it.
  void reserve(const Graph& graph) {
    size_t most = 0;
    for (const Range nodes : stages_of(graph)) {
      const std::vector<ParameterId> ids = with_needs(ParametersRead::by(graph, nodes));
      if (frozen_ != nullptr) frozen_->reserve(ids);
      size_t elements = 0;
      for (const ParameterId id : ids) {
        const Parameter& parameter = network_.parameters[id];
        if (!network_.roster.entries[id].frozen && !parameter.expert)
          elements += parameter.rows() * parameter.columns();
      }
      most = std::max(most, elements);
    }
    if (own_.sharded) window_ = Buffer(most * own_.element_bytes);
  }

  void hold(std::vector<ParameterId> ids) {
    ids = with_needs(std::move(ids));
    if (ids == held_) return;
    held_ = std::move(ids);
    if (frozen_ != nullptr) frozen_->gather(held_);
    if (own_.sharded) gather(compressor_ != nullptr ? masters_ : views);
    if (compressor_ == nullptr) return;
    if (own_.sharded) compressor_->forget();
    for (const ParameterId id : held_) views[id] = compressor_->shaped(id, masters_);
  }

  /// Call it whenever the weights, or what compression does to them, may have changed.
  void release() {
    held_.clear();
    if (compressor_ != nullptr) compressor_->forget();
  }

  [[nodiscard]] size_t window_bytes() const { return window_.size(); }

  Views views;

 private:
  /// Elements of one group, which lie end to end in the window too.
  struct Stretch {
    size_t group;
    Range elements;
  };

  /// Sorted, with their terms of low rank and their masks.
  [[nodiscard]] std::vector<ParameterId> with_needs(std::vector<ParameterId> ids) const {
    for (size_t index = 0, count = ids.size(); index < count; ++index) {
      const std::vector<ParameterId>& added = network_.roster.entries[ids[index]].added;
      ids.insert(ids.end(), added.begin(), added.end());
      if (compressor_ != nullptr) compressor_->add_needs(ids[index], ids);
    }
    std::ranges::sort(ids);
    ids.erase(std::ranges::unique(ids).begin(), ids.end());
    return ids;
  }

  void gather(Views& gathered) {
    const Layout& layout = network_.layout;
    // With expert groups, the experts of all of them that have one place share a flat parameter.
    std::vector<std::pair<FlatId, ParameterId>> wanted;
    for (const ParameterId id : held_) {
      if (!network_.roster.entries[id].frozen) wanted.emplace_back(network_.places[id].id, id);
    }
    std::ranges::sort(wanted);
    std::vector<Stretch> runs;
    std::vector<size_t> starts;
    size_t elements = 0;
    for (size_t index = 0; index < wanted.size(); ++index) {
      const bool repeats = index > 0 && wanted[index].first == wanted[index - 1].first;
      starts.push_back(repeats ? starts.back() : elements);
      for (const size_t number : indices(repeats ? Range{} : layout.parameters[wanted[index].first].pieces)) {
        const Piece& piece = layout.pieces[number];
        if (runs.empty() || runs.back().group != piece.group || runs.back().elements.last != piece.elements.first)
          runs.push_back({piece.group, piece.elements});
        runs.back().elements.last = piece.elements.last;
        elements += piece.elements.size();
      }
    }
    const size_t size = own_.element_bytes;
    if (elements * size > window_.size()) window_ = Buffer(elements * size);
    std::byte* place = window_.data();
    for (const Stretch& run : runs) gather_run(run, std::exchange(place, place + run.elements.size() * size));
    for (size_t index = 0; index < wanted.size(); ++index)
      gathered[wanted[index].second] = {window_.data() + starts[index] * size, size};
  }

  void gather_run(const Stretch& run, std::byte* place) const {
    const Group& group = network_.layout.groups[run.group];
    const size_t size = own_.element_bytes;
    const auto part = [&](size_t rank) {
      const Range common = intersect(group.part(rank), run.elements);
      return common.empty() ? Range{} : scaled(shifted({0, common.size()}, common.first - run.elements.first), size);
    };
    if (const Range own = part(peers_.rank()); !own.empty()) {
      const size_t skipped = run.elements.first + own.first / size - group.part(peers_.rank()).first;
      std::memcpy(place + own.first, own_.at<std::byte>(group.owned_start + skipped), own.size());
    }
    group.replicas.all_gather(peers_, std::span(place, group.held() ? run.elements.size() * size : 0), part);
  }

  const Network& network_;
  Weights own_;
  FrozenWeights* frozen_;
  Compressor* compressor_;
  Exchange& peers_;
  Views masters_;  // Before compression.
  std::vector<ParameterId> held_;
  Buffer window_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
