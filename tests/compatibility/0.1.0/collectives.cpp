// The collectives of one process, and a user's own.
#include "helpers.hpp"
#include "tensorshard/comm/collective.hpp"
#include "tensorshard/comm/shm.hpp"
#include "tensorshard/comm/single.hpp"

namespace release_0_1_0 {

struct OwnCollectiveWithHosts : OwnCollective {
  [[nodiscard]] size_t host_rank() const { return group.host_rank(); }
  [[nodiscard]] size_t host_size() const { return group.host_size(); }
};

static_assert(ts::comm::Collective<OwnCollective> && ts::comm::Collective<ts::comm::Single>);
static_assert(!ts::comm::Collective<int>);

TEST_CASE("Single") {
  ts::comm::Single world;
  CHECK((world.rank() == 0 && world.size() == 1 && world.host_rank() == 0 && world.host_size() == 1));
  CHECK(error_of(ts::Model<OwnLlama, ts::f32>{sample_folder("llama"), world}, sample("llama")) < f32_error);
}

TEST_CASE("Shm") {
  on_threads(2, [](ts::comm::Shm& world) { check_operations(world); });
  std::vector<ts::comm::Shm> ends = ts::comm::Shm::create(2);
  ends[1].abort("a cause");
  check_fails<ts::CommunicationError>([&] { ends[0].barrier(); }, {"a cause"});
}

TEST_CASE("a Model runs on Shm and on a user's collective") {
  for (const std::string name : {"mixtral", "t5", "yuan"}) {
    const support::Sample& model = sample(name);
    const fs::path folder = sample_folder(name);
    for (const ts::Sharding sharding : {ts::Sharding::exact, ts::Sharding::megatron}) {
      const ts::Options options{.threads = 1, .sharding = sharding};
      on_threads(2, [&](ts::comm::Shm& world) {
        CAPTURE(name);
        OwnCollective own{world};
        OwnCollectiveWithHosts hosted{own};
        CHECK(error_of(ts::Model<OwnFamilies, ts::f32, ts::comm::Shm>{folder, world, options}, model) < f32_error);
        CHECK(error_of(ts::Model<OwnFamilies, ts::f32, OwnCollectiveWithHosts>{folder, hosted, options}, model) <
              f32_error);
        ts::Model<OwnFamilies, ts::f32, OwnCollective> rank{folder, own, options};
        CHECK((rank.info().rank == world.rank() && rank.info().ranks == 2));
        CHECK(continuation(rank, model.prompt) == model.greedy);
        CHECK(error_of(std::move(rank), model) < f32_error);
      });
    }
  }
}

}  // namespace release_0_1_0
