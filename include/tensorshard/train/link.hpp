// What training needs from a collective policy, with its type erased.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/comm/erase.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

using Parts = std::span<const Range>;

/// The operations mean what they do for `comm::Shm`.
class Link {
 public:
  explicit Link(std::unique_ptr<Exchange> exchange) : basics(std::move(exchange)) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  virtual void all_gather(std::span<std::byte> whole, Parts parts) = 0;
  /// May overwrite the other ranks' parts.
  virtual void reduce_scatter(std::span<float> values, Parts parts) = 0;
  virtual void all_to_all(std::span<const std::byte> send, Parts send_parts, std::span<std::byte> receive,
                          Parts receive_parts) = 0;

  const std::unique_ptr<Exchange> basics;
};

/// The concept asks for neither `reduce_scatter` nor `all_to_all`. Where they are missing, costlier calls stand in.
template <class C>
class LinkTo final : public Link {
  static_assert(check_collective<C>());

 public:
  /// `collective` must outlive the link.
  explicit LinkTo(C& collective) : Link(erase(collective)), collective_(collective) {}

  void all_gather(std::span<std::byte> whole, Parts parts) override { collective_.all_gather(whole, parts); }

  void reduce_scatter(std::span<float> values, Parts parts) override {
    if constexpr (requires { collective_.reduce_scatter(values, parts); }) {
      collective_.reduce_scatter(values, parts);
    } else {
      collective_.all_reduce(values);
    }
  }

  void all_to_all(std::span<const std::byte> send, Parts send_parts, std::span<std::byte> receive,
                  Parts receive_parts) override {
    if constexpr (requires { collective_.all_to_all(send, send_parts, receive, receive_parts); }) {
      collective_.all_to_all(send, send_parts, receive, receive_parts);
    } else {
      for (size_t root = 0; root < basics->size(); ++root) {
        scatter(root, send, send_parts, receive.data() + receive_parts[root].first);
      }
    }
  }

 private:
  /// Everybody hears all that `root` sends.
  void scatter(size_t root, std::span<const std::byte> send, Parts send_parts, std::byte* out) {
    std::vector<std::byte> messages;
    std::vector<size_t> starts(send_parts.size() + 1);
    for (size_t rank = 0; root == basics->rank() && rank < send_parts.size(); ++rank) {
      const auto message = send.subspan(send_parts[rank].first, send_parts[rank].size());
      messages.insert(messages.end(), message.begin(), message.end());
      starts[rank + 1] = messages.size();
    }
    basics->broadcast(std::as_writable_bytes(std::span(starts)), root);
    messages.resize(starts.back());
    basics->broadcast(messages, root);
    std::copy(messages.data() + starts[basics->rank()], messages.data() + starts[basics->rank() + 1], out);
  }

  C& collective_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
