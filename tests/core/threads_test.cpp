#include <doctest/doctest.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <thread>
#include <vector>

#include "support/errors.hpp"
#include "tensorshard/core/thread_pool.hpp"

using namespace tensorshard;
using namespace tensorshard::detail;

namespace {

std::vector<std::vector<int>> unpinned(size_t workers) { return std::vector<std::vector<int>>(workers); }

std::vector<int> own_cpus() {
  cpu_set_t mask;
  sched_getaffinity(0, sizeof mask, &mask);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
  }
  return cpus;
}

void doze(int milliseconds) { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); }

}  // namespace

TEST_CASE("after a barrier each party sees what all wrote before it") {
  for (const size_t parties : {1, 2, 4, 5, 11}) {
    ThreadPool pool(unpinned(parties));
    Barrier barrier(parties);
    std::vector<size_t> written(parties);
    std::atomic<int> stale = 0;
    pool.run([&](size_t worker) {
      for (size_t round = 1; round <= 1000; ++round) {
        if (round % 100 == worker) doze(2);  // Long enough to put the others to sleep.
        written[worker] = round;
        barrier.wait();
        if (static_cast<size_t>(std::ranges::count(written, round)) != parties) ++stale;
        barrier.wait();
      }
    });
    CHECK(stale == 0);
  }
}

TEST_CASE("an aborted barrier wakes its waiters, the cause is rethrown, and a reset repairs it") {
  for (const size_t parties : {1, 3, 7}) {
    ThreadPool pool(unpinned(parties));
    Barrier barrier(parties);
    const auto last_one_fails = [&](size_t worker) {
      if (worker + 1 < parties) return barrier.wait();
      doze(10);
      barrier.abort();
      doze(10);  // The echoes come first.
      fail<FileError>("the cause");
    };
    support::check_fails<FileError>([&] { pool.run(last_one_fails); }, {"the cause"});
    CHECK_THROWS_AS(barrier.wait(), BarrierAborted);

    barrier.reset();
    std::atomic<size_t> arrived = 0;
    pool.run([&](size_t) {
      ++arrived;
      barrier.wait();
      CHECK(arrived == parties);
    });
  }
}

TEST_CASE("a worker's own error is preferred to news of it from another rank") {
  ThreadPool pool(unpinned(2));
  const auto work = [](size_t worker) {
    if (worker == 0) fail<CommunicationError>("rank 1 failed");
    doze(10);
    fail<OutOfMemory>("the cause");
  };
  support::check_fails<OutOfMemory>([&] { pool.run(work); }, {"the cause"});
}

TEST_CASE("a region runs once on each worker, the caller being worker 0") {
  ThreadPool pool(unpinned(4));
  CHECK(pool.size() == 4);
  const auto caller = std::this_thread::get_id();
  std::vector<int> runs(4);
  for (int region = 0; region < 500; ++region) {
    if (region % 100 == 0) doze(3);
    pool.run([&](size_t worker) { runs[worker] += (std::this_thread::get_id() == caller) == (worker == 0) ? 1 : 0; });
  }
  CHECK(runs == std::vector<int>(4, 500));
  support::check_fails<InvalidArgument>([] { ThreadPool none({}); }, {"at least one"});
}

TEST_CASE("workers are pinned where the system allows, and the caller only during a region") {
  const std::vector<int> all = own_cpus();
  ThreadPool pool({{all.back()}, {all.front()}, {}, {4000}, {1 << 20}});
  std::vector<std::vector<int>> seen(pool.size());
  pool.run([&](size_t worker) { seen[worker] = own_cpus(); });
  CHECK(seen == std::vector<std::vector<int>>{{all.back()}, {all.front()}, all, all, all});
  CHECK(own_cpus() == all);
  CHECK_THROWS_AS(pool.run([](size_t) { fail<FileError>("anything"); }), FileError);
  CHECK(own_cpus() == all);
}

TEST_CASE("idle workers and long waits use next to no CPU time") {
  ThreadPool pool(unpinned(3));
  Barrier barrier(3);
  const std::clock_t start = std::clock();
  pool.run([&](size_t worker) {
    if (worker == 0) doze(300);
    barrier.wait();
  });
  doze(300);
  CHECK(std::clock() - start < CLOCKS_PER_SEC / 20);
}
