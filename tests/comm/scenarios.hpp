// What every collective must do, as run by each of its ranks. A rank works out what the others hold from a formula.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#include "support/errors.hpp"
#include "tensorshard/comm/erase.hpp"

namespace scenarios {

using namespace tensorshard;
using detail::Group;

/// Of many magnitudes, so that the order of a sum shows in its bits.
inline float value_at(size_t rank, size_t index) {
  const auto hash = static_cast<std::uint32_t>(((rank + 1) * 0x9E37'79B9 + index) * 0xD6E8'FEB8'6659'FD93 >> 32U);
  return (static_cast<float>(hash >> 8U) * 0x1p-23F - 1) * static_cast<float>(1U << (hash % 8));
}

template <class T = float>
std::vector<T> values_of(size_t rank, size_t count, size_t salt = 0) {
  std::vector<T> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<T>(value_at(rank, i + salt));
  return values;
}

template <class T = float>
std::vector<T> plain_sum(size_t ranks, size_t count, size_t salt = 0) {
  std::vector<T> sums(count);
  for (size_t i = 0; i < count; ++i) {
    const auto term = [&](size_t rank) { return static_cast<float>(static_cast<T>(value_at(rank, i + salt))); };
    float sum = term(0);
    for (size_t rank = 1; rank < ranks; ++rank) sum += term(rank);
    sums[i] = static_cast<T>(sum);
  }
  return sums;
}

template <class T>
bool same_bits(const std::vector<T>& a, const std::vector<T>& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0);
}

/// Uneven parts with gaps, some empty, in no order. The same seed gives the same parts on all ranks.
inline std::vector<Range> ragged_parts(size_t ranks, size_t count, size_t seed) {
  std::mt19937_64 random(seed);
  std::vector<size_t> cuts(ranks + 1);
  for (size_t& cut : cuts) cut = random() % (count + 1);
  std::ranges::sort(cuts);
  std::vector<Range> parts(ranks);
  for (size_t rank = 0; rank < ranks; ++rank) parts[rank] = {cuts[rank], cuts[rank + (random() % 4 == 0 ? 0 : 1)]};
  std::ranges::shuffle(parts, random);
  return parts;
}

/// Empty, fewer than the ranks, ragged, either side of a whole send buffer of floats, and several.
inline std::array<size_t, 7> counts(const Group& group) {
  const size_t capacity = detail::SendBufferLayout(group.size()).slot_capacity() * group.size() / sizeof(float);
  return {0, 1, 33, 1031, capacity, capacity + 1, 2 * capacity + 3395};
}

template <class T>
void check_sums(Group& group) {
  for (const size_t count : counts(group)) {
    CAPTURE(count);
    const std::vector<T> own = values_of<T>(group.rank(), count);
    const std::vector<T> sums = plain_sum<T>(group.size(), count);
    std::vector<T> values = own;
    group.all_reduce(values);
    CHECK(same_bits(values, sums));

    const auto parts = ragged_parts(group.size(), count, count);
    std::vector<T> expected = values = own;
    for (const size_t i : detail::indices(parts[group.rank()])) expected[i] = sums[i];
    group.reduce_scatter(values, parts);
    CHECK(same_bits(values, expected));
  }
}

inline void check_gather_and_broadcast(Group& group) {
  for (const size_t count : counts(group)) {
    CAPTURE(count);
    const auto parts = ragged_parts(group.size(), count, count + 1);
    std::vector<float> whole = values_of(group.rank(), count);
    std::vector<float> expected = whole;
    for (size_t rank = 0; rank < group.size(); ++rank) {
      for (const size_t i : detail::indices(parts[rank])) expected[i] = value_at(rank, i);
    }
    group.all_gather(whole, parts);
    CHECK(whole == expected);

    const size_t root = count % group.size();
    whole = values_of(group.rank(), count);
    group.broadcast(whole, root);
    CHECK(whole == values_of(root, count));
  }
}

inline void check_all_to_all(Group& group) {
  for (const size_t count : counts(group)) {
    std::vector<Range> receive_parts;
    std::vector<float> expected;
    for (size_t rank = 0; rank < group.size(); ++rank) {
      const Range sent = ragged_parts(group.size(), count, rank)[group.rank()];
      receive_parts.push_back(detail::shifted({0, sent.size()}, expected.size()));
      for (const size_t i : detail::indices(sent)) expected.push_back(value_at(rank, i));
    }
    std::vector<float> received(expected.size());
    group.all_to_all(values_of(group.rank(), count), ragged_parts(group.size(), count, group.rank()), received,
                     receive_parts);
    CHECK(received == expected);
  }
}

/// Gathers ragged column ranges, and ragged row ranges, of matrices with padded rows.
inline void check_exchange(detail::Exchange& exchange) {
  for (const size_t rows : {1, 3, 601}) {
    const size_t columns = 1001;
    const size_t stride = 1008;
    const auto buffer = exchange.allocate(rows * stride * sizeof(float));
    const MatrixView<float> whole{buffer->as<float>(), rows, columns, stride};
    std::vector<detail::Block> parts;
    for (const Range cut : ragged_parts(exchange.size(), rows == 3 ? rows : columns, rows)) {
      parts.push_back(rows == 3 ? detail::Block{cut, {0, columns}} : detail::Block{{0, rows}, cut});
    }
    const auto fill = [&](float* matrix, size_t rank) {
      for (const size_t row : detail::indices(parts[rank].rows)) {
        for (const size_t column : detail::indices(parts[rank].columns)) {
          matrix[row * stride + column] = value_at(rank, row * stride + column);
        }
      }
    };
    std::vector<float> expected(rows * stride);
    for (size_t rank = 0; rank < exchange.size(); ++rank) fill(expected.data(), rank);
    fill(whole.data, exchange.rank());
    exchange.gather_matrix(whole, parts);
    CHECK(std::equal(expected.begin(), expected.end(), whole.data));
  }
  std::vector<float> values = values_of(exchange.rank(), 77);
  exchange.all_reduce(values);
  CHECK(values == plain_sum(exchange.size(), 77));
}

inline void check_everything(Group& group) {
  check_sums<float>(group);
  check_sums<BFloat16>(group);
  check_sums<Float16>(group);
  check_gather_and_broadcast(group);
  check_all_to_all(group);
  check_exchange(*detail::erase(group));
}

/// Changing values and sizes, with each rank now and then late, so that a buffer reused too early would show.
inline void check_many_sums(Group& group, size_t rounds) {
  std::minstd_rand sizes(1);
  std::minstd_rand delays(group.rank() + 2);
  size_t wrong = 0;
  for (size_t round = 0; round < rounds; ++round) {
    const size_t count = sizes() % (round % 1000 == 0 ? 100'000 : 100);
    std::vector<float> values = values_of(group.rank(), count, round);
    if (delays() % 2000 == 0) std::this_thread::sleep_for(std::chrono::microseconds(delays() % 2000));
    group.all_reduce(values);
    wrong += values == plain_sum(group.size(), count, round) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

/// Each of these leaves its group broken. The last rank is the one that strays.
inline constexpr std::array faults{
    +[](Group& group, bool strays) {
      std::vector<float> values(5);
      const auto call = [&] { strays ? group.broadcast(values, 0) : group.all_reduce(values); };
      support::check_fails<CommunicationError>(
          call, {detail::concat("rank ", group.size() - 1, " called broadcast of 20 bytes"), "all_reduce of 5 f32"});
    },
    +[](Group& group, bool strays) {
      std::vector<float> values(strays ? 300'000 : 6);
      support::check_fails<CommunicationError>([&] { group.all_reduce(values); }, {"of 300000 f32", "of 6 f32"});
    },
    +[](Group& group, bool strays) {
      std::vector<float> values(5);
      support::check_fails<CommunicationError>([&] { group.broadcast(values, strays ? 1 : 0); }, {"another root"});
    },
    +[](Group& group, bool strays) {
      std::vector<float> values(5);
      std::vector<Range> parts(group.size());
      parts[0].last = strays ? 2 : 3;
      support::check_fails<CommunicationError>([&] { group.all_gather(values, parts); }, {"other parts"});
    },
    +[](Group& group, bool strays) {
      std::vector<float> received(2);
      const std::vector<Range> one(group.size(), {0, 1});
      std::vector<Range> expected = one;
      expected[0].last = strays ? 2 : 1;
      support::check_fails<CommunicationError>(
          [&] { group.all_to_all(std::vector<float>(1), one, received, expected); },
          {"rank 0 sends 4 bytes", "expects 8"});
    },
    +[](Group& group, bool strays) {
      std::vector<float> values(5);
      const auto call = [&] { group.all_gather(values, std::vector<Range>(group.size(), {0, strays ? 9U : 0U})); };
      if (strays) return support::check_fails<InvalidArgument>(call, {"[0, 9)", "array of 5"});
      support::check_fails<CommunicationError>(call, {"[0, 9)"});
    },
    +[](Group& group, bool strays) {
      if (strays) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));  // The others are asleep by then.
        std::thread([&] { group.abort("the disk is full"); }).join();
      }
      std::vector<float> values(5);
      support::check_fails<CommunicationError>(
          [&] { group.all_reduce(values); }, {detail::concat("rank ", group.size() - 1, " failed: the disk is full")});
    },
};

inline void check_fault(Group& group, size_t fault) {
  CAPTURE(fault);
  faults.at(fault)(group, group.rank() + 1 == group.size());
  CHECK_THROWS_AS(group.barrier(), CommunicationError);
}

}  // namespace scenarios
