// Where each parameter lies, and which rank looks after which of its elements. Pure arithmetic.
//
// Parameters lie end to end, in groups of bounded size. A group is the unit of everything else: its gradients are one
// bucket, it is cut evenly among the ranks that hold it, and it is stepped and gathered before the next is touched.
// Every rank has the same list of groups, though with expert parallelism they stand for different experts.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "tensorshard/comm/process_group.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// An index into `Layout::parameters`.
using FlatId = size_t;

/// A parameter's shape, in which a vector counts as one column, and its range in `Layout::pieces`.
struct FlatParameter {
  size_t rows = 0;
  size_t columns = 0;
  Range pieces;
};

/// The rows of a parameter that lie in one group: all, unless it is larger than a group.
struct Piece {
  size_t group = 0;
  Range rows;
  Range elements;  ///< Within the group.
  bool decays = false;
};

struct Group {
  ProcessGroup replicas;
  Range pieces;
  size_t size = 0;
  size_t start = 0;        ///< Among the elements that this rank holds.
  size_t owned_start = 0;  ///< Among those whose optimiser state it keeps.

  [[nodiscard]] bool held() const { return !replicas.ranks.empty(); }

  /// The elements whose gradients `rank` sums, if the group is that of `holders`.
  [[nodiscard]] Range part(size_t rank, Range holders) const {
    return holders.contains(rank) ? even_part(size, holders.size(), rank - holders.first) : Range{};
  }
  [[nodiscard]] Range part(size_t rank) const { return part(rank, replicas.ranks); }
};

class Layout {
 public:
  /// With `sharded`, a rank keeps optimiser state only for its part of each group.
  Layout(const Exchange& peers, bool sharded, size_t most_elements)
      : rank_(peers.rank()), sharded_(sharded), most_(most_elements), replicas_(ProcessGroup::world(peers)) {}

  /// The following parameters are those of `replicas`, and start a group.
  void begin(const ProcessGroup& replicas) {
    replicas_ = replicas;
    closed_ = true;
  }

  FlatId add(size_t rows, size_t columns, bool decays) {
    const size_t count = divide_up(rows, std::max<size_t>(most_ / columns, 1));
    for (size_t index = 0; index < count; ++index) {
      const Range own_rows = even_part(rows, count, index);
      const size_t elements = own_rows.size() * columns;
      if (std::exchange(closed_, false) || groups.back().size + elements > most_) {
        groups.push_back({replicas_, {pieces.size(), pieces.size()}, 0, held_elements(), owned_elements()});
      }
      Group& group = groups.back();
      pieces.push_back({groups.size() - 1, own_rows, {group.size, group.size + elements}, decays});
      group.size += elements;
      ++group.pieces.last;
    }
    parameters.push_back({rows, columns, {pieces.size() - count, pieces.size()}});
    return parameters.size() - 1;
  }

  [[nodiscard]] bool sharded() const { return sharded_; }

  /// The elements for which `rank` keeps optimiser state.
  [[nodiscard]] Range owned(const Group& group, size_t rank, Range holders) const {
    return sharded_ || !holders.contains(rank) ? group.part(rank, holders) : Range{0, group.size};
  }
  [[nodiscard]] Range owned(const Group& group) const { return owned(group, rank_, group.replicas.ranks); }

  [[nodiscard]] size_t held_elements() const {
    return groups.empty() ? 0 : groups.back().start + (groups.back().held() ? groups.back().size : 0);
  }
  [[nodiscard]] size_t owned_elements() const {
    return groups.empty() ? 0 : groups.back().owned_start + owned(groups.back()).size();
  }
  [[nodiscard]] size_t largest_group() const {
    return groups.empty() ? 0 : std::ranges::max(groups, {}, &Group::size).size;
  }

  /// A parameter's place among the elements that this rank holds.
  [[nodiscard]] size_t start(FlatId id) const {
    const Piece& first = pieces[parameters[id].pieces.first];
    return groups[first.group].start + first.elements.first;
  }

  std::vector<FlatParameter> parameters;
  std::vector<Piece> pieces;
  std::vector<Group> groups;

 private:
  size_t rank_;
  bool sharded_;
  size_t most_;
  ProcessGroup replicas_;
  bool closed_ = true;
};

/// The parameters that a rank keeps, in float32 or bfloat16.
struct Weights {
  std::byte* data = nullptr;
  size_t element_bytes = sizeof(float);
  bool sharded = false;  ///< It has only the elements whose optimiser state it keeps.

  [[nodiscard]] bool narrow() const { return element_bytes < sizeof(float); }
  template <class T>
  [[nodiscard]] T* at(size_t element) const {
    return reinterpret_cast<T*>(data + element * element_bytes);
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
