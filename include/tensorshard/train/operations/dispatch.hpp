// Carrying rows to the ranks that hold their experts, and back. Each direction is the other's derivative.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "tensorshard/train/operations/context.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class Dispatch {
 public:
  /// This rank has `counts[e]` rows for expert e, in the order of the experts. Collective.
  Dispatch(Context& context, const std::vector<size_t>& counts) : context_(context) {
    const ExpertPlacement& placement = context.network.placement;
    Exchange& peers = context.peers;
    std::vector<size_t> starts(counts.size() + 1);
    std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
    sorted_rows_ = starts.back();
    if (!placement.spread()) {
      for (size_t expert = 0; expert < counts.size(); ++expert) places_.push_back({starts[expert], starts[expert + 1]});
      return;
    }

    // arriving[sender][place] rows come here, sender by sender, and are then put in the order of the places.
    const size_t places = placement.experts_of(counts.size(), peers.rank()).size();
    std::vector<size_t> arriving(peers.size() * places);
    peers.all_to_all<size_t>(
        counts, [&](size_t receiver) { return placement.served(counts.size(), peers.rank(), receiver); }, arriving,
        [&](size_t sender) {
          return shifted({0, placement.served(counts.size(), sender, peers.rank()).size()}, sender * places);
        });
    std::vector<size_t> arrivals(arriving.size() + 1);
    std::partial_sum(arriving.begin(), arriving.end(), arrivals.begin() + 1);
    for (size_t peer = 0; peer < peers.size(); ++peer) {
      const Range experts = placement.served(counts.size(), peers.rank(), peer);
      sent_.push_back({starts[experts.first], starts[experts.last]});
      received_.push_back({arrivals[peer * places], arrivals[(peer + 1) * places]});
    }
    for (size_t place = 0; place < places; ++place) {
      const size_t first = arrival_of_.size();
      for (size_t cell = place; cell < arriving.size(); cell += places) {
        for (size_t row = arrivals[cell]; row < arrivals[cell + 1]; ++row) arrival_of_.push_back(row);
      }
      places_.push_back({first, arrival_of_.size()});
    }
  }

  /// The rows that one of this rank's experts takes.
  [[nodiscard]] Range rows_of(size_t place) const { return place < places_.size() ? places_[place] : Range{}; }

  [[nodiscard]] Variable to_experts(const Variable& x) const { return carry(x, &Dispatch::deliver, &Dispatch::fetch); }
  [[nodiscard]] Variable from_experts(const Variable& x) const {
    return carry(x, &Dispatch::fetch, &Dispatch::deliver);
  }

 private:
  using Direction = Matrix (Dispatch::*)(const Matrix&) const;

  [[nodiscard]] Variable carry(const Variable& x, Direction there, Direction back) const {
    if (!context_.network.placement.spread()) return x;
    Variable y = Tape::variable_of((this->*there)(x));
    context_.tape.record(y, [self = *this, dx = x.gradient, back](const Matrix& gradient) {
      self.context_.tape.give(dx, (self.*back)(gradient));
    });
    return y;
  }

  [[nodiscard]] Matrix deliver(const Matrix& sorted) const {
    const Matrix arrived = exchange(sorted, sent_, arrival_of_.size(), received_);
    Matrix placed = context_.tape.pool.take(arrived.rows, arrived.columns);
    context_.team.for_rows(placed.rows,
                           [&](size_t row) { std::ranges::copy(arrived[arrival_of_[row]], placed[row].begin()); });
    return placed;
  }

  [[nodiscard]] Matrix fetch(const Matrix& placed) const {
    const Matrix leaving = context_.tape.pool.take(placed.rows, placed.columns);
    context_.team.for_rows(placed.rows,
                           [&](size_t row) { std::ranges::copy(placed[row], leaving[arrival_of_[row]].begin()); });
    return exchange(leaving, received_, sorted_rows_, sent_);
  }

  [[nodiscard]] Matrix exchange(const Matrix& in, Exchange::Parts to, size_t rows, Exchange::Parts from) const {
    Matrix out = context_.tape.pool.take(rows, in.columns);
    context_.peers.all_to_all<float>(
        {in.data, in.rows * in.stride}, [&](size_t peer) { return scaled(to[peer], in.stride); },
        {out.data, out.rows * out.stride}, [&](size_t peer) { return scaled(from[peer], out.stride); });
    return out;
  }

  Context& context_;
  size_t sorted_rows_ = 0;
  std::vector<Range> places_;
  std::vector<Range> sent_;         // For each rank, of the sorted rows.
  std::vector<Range> received_;     // For each rank, of the rows as they arrive.
  std::vector<size_t> arrival_of_;  // For each row in the order of the places.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
