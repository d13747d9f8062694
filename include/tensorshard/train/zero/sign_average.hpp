// The compressed all-reduce of 1-bit Adam: a mean over ranks that sends one bit for each element.
//
// Every rank is a worker, and the server of one chunk. A worker sends each server the signs of its chunk and one scale;
// a server averages them, and sends all workers the signs of that. Both keep what the signs missed, and add it to the
// next step's values, so that nothing is lost for good.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>
#include <vector>

#include "tensorshard/train/thread_team.hpp"
#include "tensorshard/train/zero/layout.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class SignAverage {
 public:
  SignAverage(const Layout& layout, ThreadTeam& team, Exchange& peers) : layout_(layout), team_(team), peers_(peers) {
    size_t floats = 0;
    for (const Piece& piece : layout.pieces) {
      starts_.push_back(floats);
      floats += chunk_of(piece) * (ranks_of(piece).size() + 1);
    }
    errors_ = Buffer(floats * sizeof(float));
  }

  [[nodiscard]] size_t bytes() const { return errors_.size(); }

  /// Replaces the `values` of a piece with their compressed mean, which has the same bits on every rank.
  void average(size_t piece_index, std::span<float> values) {
    const Piece& piece = layout_.pieces[piece_index];
    const ProcessGroup& replicas = layout_.groups[piece.group].replicas;
    if (replicas.widest == 1) return;
    const size_t chunk = chunk_of(piece), ranks = chunk > 0 ? replicas.ranks.size() : 0;
    const size_t message_bytes = sizeof(float) + sign_bytes(chunk);
    const auto message = [&](size_t rank) {
      const size_t index = rank - replicas.ranks.first;
      return index < ranks ? scaled({index, index + 1}, message_bytes) : Range{};
    };
    send_buffer_.resize(ranks * message_bytes);
    receive_buffer_.resize(ranks * message_bytes);
    const std::span worker(errors_.as<float>() + starts_[piece_index], ranks * chunk);
    const std::span server(worker.data() + worker.size(), chunk);

    if (ranks > 0) {
      team_.add(worker.first(values.size()), values.data());
      const float scale = root_mean_square(worker);
      for (size_t index = 0; index < ranks; ++index) {
        compress(worker.subspan(index * chunk, chunk), scale, &send_buffer_[index * message_bytes]);
      }
    }
    peers_.all_to_all<std::byte>(send_buffer_, message, receive_buffer_, message);

    for (size_t index = 0; index < ranks; ++index) {
      expand(&receive_buffer_[index * message_bytes], 1 / static_cast<float>(ranks), server, /*add=*/true);
    }
    if (ranks > 0) compress(server, root_mean_square(server), &send_buffer_[message(peers_.rank()).first]);
    replicas.all_gather(peers_, std::span(send_buffer_), message);

    for (size_t index = 0; index < ranks && index * chunk < values.size(); ++index) {
      const std::span rest = values.subspan(index * chunk);
      expand(&send_buffer_[index * message_bytes], 1, rest.first(std::min(chunk, rest.size())), /*add=*/false);
    }
  }

 private:
  [[nodiscard]] Range ranks_of(const Piece& piece) const { return layout_.groups[piece.group].replicas.ranks; }

  /// The elements that each rank serves, with DeepSpeed's padding, which counts in the scales. 0 for a lone rank.
  [[nodiscard]] size_t chunk_of(const Piece& piece) const {
    const size_t ranks = ranks_of(piece).size();
    return ranks <= 1 ? 0 : round_up(piece.elements.size(), ranks * std::lcm(ranks, 8)) / ranks;
  }

  float root_mean_square(std::span<const float> values) {
    return static_cast<float>(std::sqrt(team_.sum_of_squares(values) / static_cast<double>(values.size())));
  }

  /// A message is the scale, then the signs.
  void compress(std::span<float> values, float scale, std::byte* message) {
    std::memcpy(message, &scale, sizeof scale);
    team_.split(values.size(), word_signs, [&](Range part) {
      team_.kernels.updates.take_signs(values.subspan(part.first, part.size()), scale,
                                       message + sizeof scale + sign_bytes(part.first));
    });
  }

  void expand(const std::byte* message, float factor, std::span<float> values, bool add) {
    float scale = 0;
    std::memcpy(&scale, message, sizeof scale);
    team_.split(values.size(), word_signs, [&](Range part) {
      team_.kernels.updates.put_signs(message + sizeof scale + sign_bytes(part.first), factor * scale,
                                      values.subspan(part.first, part.size()), add);
    });
  }

  const Layout& layout_;
  ThreadTeam& team_;
  Exchange& peers_;
  Buffer errors_;  // For each piece the worker's, then the server's.
  std::vector<size_t> starts_;
  std::vector<std::byte> send_buffer_;
  std::vector<std::byte> receive_buffer_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
