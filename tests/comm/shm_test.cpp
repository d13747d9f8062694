#include <doctest/doctest.h>

#include <cstdlib>
#include <new>
#include <vector>

#include "comm/least_collective.hpp"
#include "comm/scenarios.hpp"
#include "tensorshard/comm/single.hpp"
#include "tensorshard/core/thread_pool.hpp"

using namespace tensorshard;

namespace {

thread_local size_t allocations = 0;

void on_ranks(size_t ranks, detail::FunctionRef<void(comm::Shm&)> work) {
  std::vector<comm::Shm> ends = comm::Shm::create(ranks);
  detail::ThreadPool(std::vector<std::vector<int>>(ranks)).run([&](size_t rank) {
    comm::Shm end = std::move(ends[rank]);
    work(end);
  });
}

static_assert(comm::Collective<comm::Single> && comm::Collective<comm::Shm> && !comm::Collective<int>);
static_assert(detail::check_collective<scenarios::LeastCollective>());

}  // namespace

// Weak, so that a sanitizer's own allocator wins.
[[gnu::weak]] void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::weak]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::weak]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

TEST_CASE("a single rank's collectives") {
  comm::Single single;
  scenarios::check_everything(single);
  single.abort("tired");
  support::check_fails<CommunicationError>([&] { single.barrier(); }, {"rank 0 failed: tired"});
}

TEST_CASE("collectives between threads give what plain loops give") {
  for (const size_t ranks : {2, 3, 11}) on_ranks(ranks, [](comm::Shm& end) { scenarios::check_everything(end); });
}

TEST_CASE("100,000 all-reduces with changing sizes and random delays") {
  on_ranks(3, [](comm::Shm& end) { scenarios::check_many_sums(end, 100'000); });
}

TEST_CASE("two groups in one process do not meet") {
  std::thread other([] { on_ranks(2, [](comm::Shm& end) { scenarios::check_many_sums(end, 2000); }); });
  on_ranks(2, [](comm::Shm& end) { scenarios::check_sums<float>(end); });
  other.join();
}

TEST_CASE("a rank that strays is named to all") {
  for (size_t fault = 0; fault < scenarios::faults.size(); ++fault) {
    for (const size_t ranks : {2, 5}) on_ranks(ranks, [&](comm::Shm& end) { scenarios::check_fault(end, fault); });
  }
}

TEST_CASE("nobody waits for a rank that has left") {
  on_ranks(3, [](comm::Shm& end) {
    end.barrier();
    if (end.rank() != 1) support::check_fails<CommunicationError>([&] { end.barrier(); }, {"rank 1 left"});
  });
}

TEST_CASE("impossible arguments are refused") {
  std::vector<float> values(4);
  support::check_fails<InvalidArgument>([] { comm::Shm::create(0); }, {"at least one rank"});
  support::check_fails<InvalidArgument>([&] { comm::Single().broadcast(values, 1); }, {"rank 1", "group of 1"});
  support::check_fails<InvalidArgument>([&] { comm::Single().reduce_scatter(values, std::vector<Range>(2)); },
                                        {"not 2"});
}

TEST_CASE("threads share an exchange's buffer") {
  std::vector<std::shared_ptr<detail::Buffer>> buffers(3);
  on_ranks(3, [&](comm::Shm& end) {
    const auto exchange = detail::erase(end);
    CHECK(exchange->host_rank() == end.rank());
    CHECK(exchange->host_size() == 3);
    buffers[end.rank()] = exchange->allocate(100);
  });
  CHECK(std::ranges::count(buffers, buffers[0]) == 3);
  CHECK(buffers[0].use_count() == 3);
}

TEST_CASE("a user's own collective serves as an exchange") {
  on_ranks(3, [](comm::Shm& end) {
    scenarios::LeastCollective own{end};
    const auto exchange = detail::erase(own);
    CHECK(exchange->host_size() == 1);
    scenarios::check_exchange(*exchange);
  });
}

TEST_CASE("neither a region nor a collective allocates") {
  std::vector<comm::Shm> ends = comm::Shm::create(2);
  detail::ThreadPool pool({{}, {}});
  std::vector<std::vector<float>> values(4, std::vector<float>(100'000));
  const std::vector<Range> halves{{0, 50'000}, {50'000, 100'000}};
  if (allocations == 0) {
    MESSAGE("skipped: a sanitizer has replaced the counting allocator");
    return;
  }

  std::array<size_t, 2> made{};
  const size_t before_region = allocations;
  pool.run([&](size_t rank) {
    const size_t before = allocations;
    ends[rank].all_reduce(values[rank]);
    ends[rank].all_reduce(std::span(values[rank]).first(10));
    ends[rank].reduce_scatter(values[rank], halves);
    ends[rank].all_gather(values[rank], halves);
    ends[rank].all_to_all(values[rank], halves, values[rank + 2], halves);
    ends[rank].broadcast(values[rank], 1);
    ends[rank].barrier();
    made[rank] = allocations - before;
  });
  CHECK(allocations - before_region + made[1] == 0);
}
