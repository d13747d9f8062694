// Any collective as an `Exchange`.
#pragma once

#include <algorithm>
#include <concepts>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "tensorshard/comm/collective.hpp"
#include "tensorshard/comm/exchange.hpp"
#include "tensorshard/comm/group.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The operations that pass straight through. The concept asks for neither `reduce_scatter` nor `all_to_all`, so where
/// those are missing, costlier calls stand in.
template <class C>
class ForwardingExchange : public Exchange {
 public:
  explicit ForwardingExchange(C& collective)
      : Exchange(collective.rank(), collective.size()), collective_(collective) {}

  [[nodiscard]] size_t host_rank() const override {
    if constexpr (knows_hosts) return collective_.host_rank();
    return 0;
  }

  [[nodiscard]] size_t host_size() const override {
    if constexpr (knows_hosts) return collective_.host_size();
    return 1;
  }

  void barrier() override { collective_.barrier(); }
  void abort(std::string_view cause) noexcept override { collective_.abort(cause); }

 protected:
  static Patch patch_of(MatrixView<float> whole, const Block& part) {
    return as_patch(whole.block(part.rows, part.columns));
  }

  C& collective_;

 private:
  static constexpr bool knows_hosts = requires(C& collective) { collective.host_rank() + collective.host_size(); };

  void sum(std::span<float> values) override { collective_.all_reduce(values); }
  void gather_bytes(std::span<std::byte> whole, Parts parts) override { collective_.all_gather(whole, parts); }
  void broadcast_bytes(std::span<std::byte> bytes, size_t root) override { collective_.broadcast(bytes, root); }

  void sum_parts(std::span<float> values, Parts parts) override {
    if constexpr (requires { collective_.reduce_scatter(values, parts); }) {
      collective_.reduce_scatter(values, parts);
    } else {
      collective_.all_reduce(values);
    }
  }

  void swap_bytes(std::span<const std::byte> send, Parts to, std::span<std::byte> receive, Parts from) override {
    if constexpr (requires { collective_.all_to_all(send, to, receive, from); }) {
      collective_.all_to_all(send, to, receive, from);
    } else {
      for (size_t root = 0; root < size(); ++root) scatter(root, send, to, receive.data() + from[root].first);
    }
  }

  /// Every rank receives all that `root` sends, and keeps its own part.
  void scatter(size_t root, std::span<const std::byte> send, Parts to, std::byte* out) {
    std::vector<std::byte> messages;
    std::vector<size_t> starts(size() + 1);
    for (size_t peer = 0; root == rank() && peer < size(); ++peer) {
      const auto message = send.subspan(to[peer].first, to[peer].size());
      messages.insert(messages.end(), message.begin(), message.end());
      starts[peer + 1] = messages.size();
    }
    broadcast(std::span(starts), root);
    messages.resize(starts.back());
    broadcast(std::span(messages), root);
    std::copy(messages.data() + starts[rank()], messages.data() + starts[rank() + 1], out);
  }
};

/// The library's own collectives gather straight from the matrix, or not at all if the ranks share it.
class GroupExchange final : public ForwardingExchange<Group> {
 public:
  using ForwardingExchange::ForwardingExchange;

  std::shared_ptr<Buffer> allocate(size_t bytes) override {
    std::shared_ptr<Buffer> buffer = collective_.algorithms_.transport().share(bytes);
    shared_ = buffer != nullptr;
    return shared_ ? buffer : std::make_shared<Buffer>(bytes);
  }

  void gather_matrix(MatrixView<float> whole, std::span<const Block> parts) override {
    Call call{Operation::all_gather, Element::f32, whole.rows * whole.columns};
    for (const Block& part : parts) call.layout = mix(mix(call.layout, part.rows), part.columns);
    if (shared_) {
      collective_.algorithms_.barrier(call);
    } else {
      collective_.algorithms_.gather(call, [&](size_t rank) { return patch_of(whole, parts[rank]); });
    }
  }

 private:
  bool shared_ = false;
};

/// A user's collective gathers contiguous parts, so the blocks pass through a buffer in which they lie end to end.
template <class C>
class PackingExchange final : public ForwardingExchange<C> {
 public:
  explicit PackingExchange(C& collective) : ForwardingExchange<C>(collective), ranges_(collective.size()) {}

  std::shared_ptr<Buffer> allocate(size_t bytes) override {
    reserve(bytes);
    return std::make_shared<Buffer>(bytes);
  }

  void gather_matrix(MatrixView<float> whole, std::span<const Block> parts) override {
    size_t bytes = 0;
    for (size_t rank = 0; rank < ranges_.size(); ++rank) {
      ranges_[rank] = shifted({0, packed_bytes(this->patch_of(whole, parts[rank]))}, bytes);
      bytes = ranges_[rank].last;
    }
    reserve(bytes);  // Grows only if parts overlap.
    const size_t own = this->rank();
    pack(this->patch_of(whole, parts[own]), {0, bytes}, packed_.data() + ranges_[own].first);
    this->collective_.all_gather(std::span(packed_.data(), bytes), std::span<const Range>(ranges_));
    for (size_t rank = 0; rank < ranges_.size(); ++rank) {
      if (rank != own) unpack(packed_.data() + ranges_[rank].first, {0, bytes}, this->patch_of(whole, parts[rank]));
    }
  }

 private:
  void reserve(size_t bytes) {
    if (bytes > packed_.size()) packed_ = Buffer(bytes);
  }

  Buffer packed_;
  std::vector<Range> ranges_;
};

/// The result refers to `collective`, which must outlive it and stay where it is.
template <comm::Collective C>
std::unique_ptr<Exchange> erase(C& collective) {
  if constexpr (std::derived_from<C, Group>) {
    return std::make_unique<GroupExchange>(collective);
  } else {
    return std::make_unique<PackingExchange<C>>(collective);
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
