// What the programs of this release share.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <span>
#include <string>
#include <vector>

#include "own_families.hpp"
#include "support/bits.hpp"
#include "support/errors.hpp"
#include "support/samples.hpp"
#include "tensorshard/tensorshard.hpp"

namespace release_0_1_0 {

namespace fs = std::filesystem;
using Ids = std::vector<ts::TokenId>;
using Floats = std::vector<float>;
using support::check_fails;
using support::f32_error;
using support::sample;
using support::sample_folder;
using support::ScratchFolder;

// In engine_users.cpp.
size_t logits_per_row(ts::Engine& engine, std::span<const ts::TokenId> ids);
Ids continuation(ts::Engine& engine, const Ids& prompt);

inline ts::Options on_ranks(size_t ranks) { return {.ranks = ranks, .threads = 1}; }

inline ts::Engine open_sample(const std::string& name, const ts::Options& options = on_ranks(1)) {
  return ts::load<ts::f32, ts::models::All>(sample_folder(name), options);
}

/// The worst relative error of a row of logits.
inline double error_of(ts::Engine&& engine, const support::Sample& model) {
  ts::Sequence sequence = engine.new_sequence(model.source);
  return model.errors(engine.forward(sequence, model.ids, ts::Rows::all)).back();
}

/// Runs `rank` on a thread for each end of a new group.
template <class Rank>
void on_threads(size_t ranks, const Rank& rank) {
  std::vector<std::future<void>> running;
  for (ts::comm::Shm& end : ts::comm::Shm::create(ranks)) {
    running.push_back(std::async(std::launch::async, [&rank](ts::comm::Shm own) { rank(own); }, std::move(end)));
  }
  for (std::future<void>& one : running) one.get();
}

/// A user's own collective, with no more than the concept asks for.
struct OwnCollective {
  ts::comm::Shm& group;

  [[nodiscard]] size_t rank() const { return group.rank(); }
  [[nodiscard]] size_t size() const { return group.size(); }
  void all_reduce(std::span<float> values) { group.all_reduce(values); }
  void all_gather(std::span<std::byte> whole, std::span<const ts::Range> parts) { group.all_gather(whole, parts); }
  void broadcast(std::span<std::byte> bytes, size_t root) { group.broadcast(bytes, root); }
  void barrier() { group.barrier(); }
  void abort(std::string_view cause) noexcept { group.abort(cause); }
};

/// Every operation, as one of two ranks on one host.
template <class World>
void check_operations(World& world) {
  static_assert(ts::comm::Collective<World>);
  const size_t rank = world.rank();
  CHECK((world.size() == 2 && world.host_size() == 2 && world.host_rank() == rank));
  const float own = rank == 0 ? 1.0F : 10.0F;
  const std::vector<ts::Range> parts{{0, 1}, {1, 3}}, halves{{0, 1}, {1, 2}};

  Floats values{own, 2 * own};
  world.all_reduce(values);
  CHECK(values == Floats{11, 22});
  std::vector<ts::BFloat16> brain{ts::BFloat16(own)};
  std::vector<ts::Float16> half{ts::Float16(own)};
  world.all_reduce(brain);
  world.all_reduce(std::span(half));
  CHECK((static_cast<float>(brain[0]) == 11 && static_cast<float>(half[0]) == 11));

  values = {own, 2 * own, 3 * own};
  world.reduce_scatter(values, parts);
  world.all_gather(values, parts);
  CHECK(values == Floats{11, 22, 33});

  const Floats sent{own, 2 * own};
  Floats received(2);
  world.all_to_all(sent, halves, received, halves);
  CHECK(received == (rank == 0 ? Floats{1, 10} : Floats{2, 20}));

  values = {own};
  world.broadcast(values, 1);
  CHECK(values == Floats{10});
  world.barrier();
}

}  // namespace release_0_1_0
