#include "tensorshard/core/placement.hpp"

#include <doctest/doctest.h>
#include <sched.h>

#include <set>
#include <string>
#include <vector>

#include "support/errors.hpp"
#include "support/files.hpp"

using namespace tensorshard;
using namespace tensorshard::detail;

namespace {

using CpuLists = std::vector<std::vector<int>>;

/// Two sockets of four cores. CPUs n and n + 8 are siblings, and node 2 is memory alone.
class TwoSockets {
 public:
  TwoSockets() {
    write("proc/cpuinfo", "processor\t: 0\nmodel\t\t: 85\nmodel name\t: Made-up CPU @ 2.0GHz\n");
    write("proc/meminfo", "MemTotal:       9000 kB\nMemAvailable:   8000 kB\n");
    write("sys/devices/system/cpu/online", "0-15\n");
    write("sys/devices/system/node/online", "0-2\n");
    write("sys/devices/system/node/node0/cpulist", "0-3,8-11\n");
    write("sys/devices/system/node/node1/cpulist", "4-7,12-15\n");
    write("sys/devices/system/node/node2/cpulist", "\n");
    for (int cpu = 0; cpu < 16; ++cpu) {
      write(concat("sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"),
            concat(cpu % 8, ',', cpu % 8 + 8, '\n'));
    }
    bind("0-15");
  }

  void write(const std::string& name, std::string_view text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    support::write_file(root_ / name, text);
  }

  void bind(std::string_view mask, std::string_view parents = "0-15") const {
    write("proc/self/status", concat("Pid:\t8\nPPid:\t7\nCpus_allowed:\tff\nCpus_allowed_list:\t", mask, '\n'));
    write("proc/7/status", concat("Cpus_allowed_list:\t", parents, '\n'));
  }

  void set_quota(std::string_view cpu_max) const {
    write("proc/self/cgroup", "0::/\n");
    write("sys/fs/cgroup/cpu.max", cpu_max);
  }

  [[nodiscard]] Machine detect() const { return Machine::detect(root_.path()); }
  [[nodiscard]] std::uint64_t address_room() const { return system_files::address_room(root_.path(), 2); }
  [[nodiscard]] Placement place(const PlacementRequest& request) const { return detail::place(detect(), request); }

  const std::vector<int> node0{0, 1, 2, 3, 8, 9, 10, 11};
  const std::vector<int> node1{4, 5, 6, 7, 12, 13, 14, 15};

 private:
  support::ScratchFolder root_;
};

}  // namespace

TEST_CASE_FIXTURE(TwoSockets, "a machine's cores are those of the mask, with siblings counted once") {
  CHECK(detect().cpu_name == "Made-up CPU @ 2.0GHz");
  CHECK(detect().nodes == CpuLists{node0, node1});
  CHECK(detect().usable_cores == 8);
  CHECK(detect().available_memory == 8000 * 1024);
  bind("5,6,13,200");
  CHECK(detect().nodes == CpuLists{{5, 6, 13}});
  CHECK(detect().usable_cores == 2);
}

TEST_CASE_FIXTURE(TwoSockets, "the tightest limits of a version 2 cgroup and its ancestors hold") {
  write("proc/self/cgroup", "0::/pod/box\n");
  write("sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/pod/box/memory.max", "max\n");
  CHECK(detect().usable_cores == 8);
  write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  write("sys/fs/cgroup/pod/memory.max", "5000\n");
  write("sys/fs/cgroup/pod/memory.current", "4000\n");
  write("sys/fs/cgroup/pod/memory.stat", "anon 3300\ninactive_file 500\nactive_file 200\n");
  CHECK(detect().usable_cores == 1);
  CHECK(detect().available_memory == 1700);
  CHECK(place({}).cpus.size() == 1);
  write("sys/fs/cgroup/pod/memory.high", "max\n");
  CHECK(detect().available_memory == 1700);
  write("sys/fs/cgroup/pod/memory.high", "4500\n");
  CHECK(detect().available_memory == 1200);
}

TEST_CASE_FIXTURE(TwoSockets, "address space ends at the soft limits, and at the commit limit where that is strict") {
  CHECK(address_room() == Machine::unlimited);
  write("proc/self/status", "VmSize:\t       3 kB\nVmData:\t       1 kB\n");
  write("proc/self/limits",
        "Max data size             unlimited            unlimited            bytes\n"
        "Max address space         10000                20000                bytes\n");
  CHECK(address_room() == 10000 - 3072);
  write("proc/meminfo", "CommitLimit:     9 kB\nCommitted_AS:    5 kB\n");
  write("proc/sys/vm/overcommit_memory", "0\n");
  CHECK(address_room() == 10000 - 3072);
  write("proc/sys/vm/overcommit_memory", "2\n");
  CHECK(address_room() == 2048);
}

TEST_CASE_FIXTURE(TwoSockets, "a version 1 cgroup counts, also where a container sees it as the root") {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1\n3:memory:/docker/1\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  CHECK(detect().usable_cores == 8);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "2000\n");
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n");
  CHECK(detect().usable_cores == 3);
  CHECK(detect().available_memory == 3500);
}

TEST_CASE("a machine that tells nothing is one node, and the real one matches the kernel's mask") {
  const support::ScratchFolder nothing;
  const Machine unknown = Machine::detect(nothing.path());
  CHECK(unknown.nodes.size() == 1);
  CHECK(unknown.usable_cores >= 1);

  cpu_set_t mask;
  REQUIRE(sched_getaffinity(0, sizeof mask, &mask) == 0);
  for (const auto& node : Machine::detect().nodes) {
    for (const int cpu : node) {
      CHECK(CPU_ISSET(cpu, &mask));
      CPU_CLR(cpu, &mask);
    }
  }
  CHECK(CPU_COUNT(&mask) == 0);
}

TEST_CASE_FIXTURE(TwoSockets, "by default each node has a rank and each core a thread") {
  const Placement placement = place({});
  CHECK(placement.ranks == 2);
  CHECK(placement.threads == 4);
  CHECK(placement.cpus == CpuLists{{0, 8}, {1, 9}, {2, 10}, {3, 11}, {4, 12}, {5, 13}, {6, 14}, {7, 15}});
  CHECK(placement.warning.empty());
}

TEST_CASE_FIXTURE(TwoSockets, "a job that leaves cores free claims none for itself, but stays on its nodes") {
  CHECK(place({.threads = 1}).cpus == CpuLists{node0, node1});
  set_quota("400000 100000\n");
  CHECK(place({}).cpus == CpuLists{node0, node0, node1, node1});
  bind("0-3", "0-3");
  CHECK(place({.threads = 2}).cpus == CpuLists(2));
}

TEST_CASE_FIXTURE(TwoSockets, "more ranks than cores get a thread each, unpinned") {
  bind("0-1", "0-1");
  const Placement placement = place({.ranks = 4});
  CHECK(placement.threads == 1);
  CHECK(placement.cpus == CpuLists(4));
}

TEST_CASE_FIXTURE(TwoSockets, "the processes of a job divide the host's cores and its quota") {
  CHECK(place({.host_rank = 2, .host_ranks = 4}).cpus == CpuLists{{4, 12}, {5, 13}});
  SUBCASE("under a quota") {
    set_quota("400000 100000\n");
    CHECK(place({.host_rank = 1, .host_ranks = 2}).cpus == CpuLists{node1, node1});
  }
  SUBCASE("when the whole job is confined") {
    bind("0-3", "0-3");
    CHECK(place({.host_rank = 1, .host_ranks = 2}).cpus == CpuLists{{2}, {3}});
  }
  SUBCASE("when the launcher gave each a socket") {
    bind("4-7,12-15");
    const Placement placement = place({.host_rank = 1, .host_ranks = 2});
    CHECK(placement.cpus == CpuLists{{4, 12}, {5, 13}, {6, 14}, {7, 15}});
    CHECK(placement.warning.empty());
  }
  SUBCASE("when the launcher put two on each socket") {
    bind("4-7,12-15");
    CHECK(place({.host_rank = 1, .host_ranks = 4}).cpus == CpuLists(2));
  }
  support::check_fails<InvalidArgument>([&] { return place({.host_rank = 2, .host_ranks = 2}); }, {"process 2"});
}

TEST_CASE_FIXTURE(TwoSockets, "a binding that leaves cores unused draws a warning") {
  bind("1,9");
  CHECK(place({}).warning.empty());  // As under taskset.
  write("proc/self/environ", concat("HOME=/", '\0', "PMIX_RANK=1", '\0'));
  CHECK(place({}).warning.find("1 core where it could have 8") != std::string::npos);
  for (const size_t threads : {0, 4}) {
    const Placement placement = place({.threads = threads, .host_rank = 1, .host_ranks = 2});
    CHECK(placement.threads == std::max<size_t>(threads, 1));
    CHECK(placement.warning.find("--bind-to none") != std::string::npos);
    CHECK(placement.warning.find("--cpus-per-task=4") != std::string::npos);
  }
  CHECK(place({.threads = 1, .host_ranks = 2}).warning.empty());
  CHECK(place({.host_ranks = 8}).warning.empty());
}

TEST_CASE_FIXTURE(TwoSockets, "default thread counts fit, and no two workers are pinned to one core") {
  for (const char* mask : {"0-15", "0-6", "2-5,10", "3"}) {
    bind(mask, mask);
    const Machine machine = detect();
    for (size_t processes = 1; processes <= 9; ++processes) {
      for (size_t ranks = 0; ranks <= 9; ++ranks) {
        size_t all_ranks = 0;
        size_t workers = 0;
        std::set<std::vector<int>> claimed;
        for (size_t process = 0; process < processes; ++process) {
          const Placement placement = detail::place(machine, {ranks, 0, process, processes});
          REQUIRE(placement.cpus.size() == placement.ranks * placement.threads);
          all_ranks += placement.ranks;
          workers += placement.cpus.size();
          for (const auto& cpus : placement.cpus) {
            if (!cpus.empty() && std::ranges::count(machine.nodes, cpus) == 0) CHECK(claimed.insert(cpus).second);
          }
        }
        CHECK(workers <= std::max(all_ranks, machine.usable_cores));
      }
    }
  }
}
