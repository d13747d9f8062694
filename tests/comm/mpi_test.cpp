// Runs under an MPI launcher, on two or more processes. `mpi_test fault ...` stages a failure for mpi_faults.sh
// instead.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <set>
#include <string>

#include "comm/scenarios.hpp"
#include "comm/staged_faults.hpp"
#include "tensorshard/comm/hybrid.hpp"
#include "tensorshard/core/machine.hpp"

using namespace tensorshard;

namespace {

std::set<size_t> recipients;

using HostName = std::array<char, 256>;

std::vector<HostName> host_names(size_t ranks) {
  HostName own{};
  gethostname(own.data(), own.size() - 1);
  std::vector<HostName> names(ranks);
  MPI_Allgather(own.data(), sizeof own, MPI_CHAR, names.data(), sizeof own, MPI_CHAR, MPI_COMM_WORLD);
  return names;
}

/// By all processes of this network namespace.
std::uint64_t bytes_received(std::string_view interface) {
  namespace files = detail::system_files;
  const std::string table = files::read("/proc/net/dev");
  const size_t row = table.find(detail::concat(interface, ':'));
  REQUIRE(row != std::string::npos);
  return files::number(files::field(table.substr(row), interface)).value_or(0);
}

template <class Work>
void on_both(const Work& work) {
  {
    INFO("Mpi");
    comm::Mpi group(MPI_COMM_WORLD);
    work(group);
  }
  INFO("Hybrid");
  comm::Hybrid group(MPI_COMM_WORLD);
  work(group);
}

static_assert(comm::Collective<comm::Mpi> && comm::Collective<comm::Hybrid>);

}  // namespace

// MPI's profiling interface lets a program watch its own calls.
int MPI_Isend(const void* data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request* request) {
  recipients.insert(static_cast<size_t>(to));
  return PMPI_Isend(data, count, type, to, tag, comm, request);
}

TEST_CASE("collectives between processes give what plain loops give") { on_both(scenarios::check_everything); }

TEST_CASE("many all-reduces with changing sizes and random delays") {
  on_both([](detail::Group& group) { scenarios::check_many_sums(group, group.size() == 2 ? 2000 : 200); });
}

TEST_CASE("a rank that strays is named to all") {
  for (size_t fault = 0; fault < scenarios::faults.size(); ++fault) {
    on_both([&](detail::Group& group) { scenarios::check_fault(group, fault); });
  }
}

TEST_CASE("nobody waits for a rank that has left") {
  on_both([](detail::Group& group) {
    group.barrier();
    MPI_Barrier(MPI_COMM_WORLD);  // The failure would also end the first call of a neighbour that is still in it.
    if (group.rank() != 1) support::check_fails<CommunicationError>([&] { group.barrier(); }, {"rank 1 left"});
  });
}

TEST_CASE("waiting for an idle rank is no failure, and uses next to no CPU time") {
  on_both([](detail::Group& group) {
    group.barrier();
    const std::clock_t start = std::clock();
    if (group.rank() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1200));
    group.barrier();
    CHECK(std::clock() - start < CLOCKS_PER_SEC / 8);
  });
}

TEST_CASE("Hybrid sends MPI messages to the ranks on other hosts, and to no others") {
  comm::Hybrid group(MPI_COMM_WORLD);
  const auto names = host_names(group.size());
  std::set<size_t> distant;
  size_t before_here = 0;
  for (size_t rank = 0; rank < group.size(); ++rank) {
    if (names[rank] != names[group.rank()]) {
      distant.insert(rank);
    } else if (rank < group.rank()) {
      ++before_here;
    }
  }
  CHECK(group.host_rank() == before_here);
  CHECK(group.host_size() == group.size() - distant.size());
  recipients.clear();
  scenarios::check_gather_and_broadcast(group);
  CHECK(recipients == distant);
}

TEST_CASE("a group keeps to its communicator, and lets the program's own messages through") {
  comm::Hybrid world(MPI_COMM_WORLD);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, static_cast<int>(world.rank() % 2), 0, &half);
  comm::Hybrid group(half);
  MPI_Comm_free(&half);
  CHECK(group.rank() == world.rank() / 2);
  scenarios::check_sums<float>(group);

  // Rank 1 cannot reach the barrier unless MPI moves rank 0's message while rank 0 waits there.
  std::vector<float> message = scenarios::values_of(world.rank(), 1U << 20U);
  const auto count = static_cast<int>(message.size());
  MPI_Request sending = MPI_REQUEST_NULL;
  std::vector<float> sent = message;
  MPI_Isend(sent.data(), count, MPI_FLOAT, world.rank() == 0 ? 1 : MPI_PROC_NULL, 1, MPI_COMM_WORLD, &sending);
  if (world.rank() == 1) MPI_Recv(message.data(), count, MPI_FLOAT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  world.barrier();
  MPI_Wait(&sending, MPI_STATUS_IGNORE);
  if (world.rank() == 1) CHECK(message == scenarios::values_of(0, message.size()));
}

TEST_CASE("a second session leaves MPI to the first") {
  {
    const comm::MpiSession second;
  }
  CHECK(detail::mpi_is_running());
  support::check_fails<InvalidArgument>([] { comm::Mpi group(MPI_COMM_NULL); }, {"MPI_COMM_NULL"});
}

TEST_CASE("large: a message of more than 2^31 bytes" * doctest::skip()) {
  comm::Mpi group(MPI_COMM_WORLD);
  const size_t bytes = (size_t{1} << 31U) + 4099;
  // Up to 2^31 the message shows the same piece of memory over and over, because fresh pages cost more than the rest.
  const size_t piece_bytes = size_t{4} << 20U;
  const int piece = memfd_create("piece", 0);
  REQUIRE(ftruncate(piece, piece_bytes) == 0);
  constexpr int access = PROT_READ | PROT_WRITE;
  void* start = mmap(nullptr, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(start != MAP_FAILED);
  const std::span message(static_cast<char*>(start), bytes);
  for (size_t at = 0; at + piece_bytes < bytes; at += piece_bytes) {
    REQUIRE(mmap(&message[at], piece_bytes, access, MAP_SHARED | MAP_FIXED | MAP_POPULATE, piece, 0) != MAP_FAILED);
  }
  const std::array marks{size_t{0}, (size_t{1} << 31U) - 1, size_t{1} << 31U, bytes - 1};
  for (const size_t mark : marks) message[mark] = group.rank() == 0 ? 'x' : '-';
  group.broadcast(message, 0);
  for (const size_t mark : marks) CHECK(message[mark] == 'x');
  munmap(start, bytes);
  close(piece);
}

TEST_CASE("two hosts: only what goes to the other host crosses the wire" * doctest::skip()) {
  comm::Hybrid group(MPI_COMM_WORLD);
  REQUIRE(group.size() == 4);
  REQUIRE(group.host_size() == 2);
  const size_t part_bytes = size_t{4} << 20U;
  std::vector<char> whole(4 * part_bytes);
  std::vector<Range> parts(4);
  for (size_t rank = 0; rank < 4; ++rank) parts[rank] = detail::even_part(whole.size(), 4, rank);

  const std::uint64_t wire_before = bytes_received("wire");
  const std::uint64_t loopback_before = bytes_received("lo");
  group.barrier();
  group.all_gather(whole, parts);
  group.barrier();
  // Two ranks here each get two parts from there.
  CHECK((bytes_received("wire") - wire_before) / part_bytes == 4);
  CHECK(bytes_received("lo") - loopback_before < part_bytes / 100);
}

// NOLINTNEXTLINE(bugprone-exception-escape): a test that cannot start MPI should crash.
int main(int argc, char** argv) {
  if (argc == 4 && std::string_view(argv[1]) == "fault") return staged::run(argv[2], argv[3]);
  const comm::MpiSession session;
  return doctest::Context(argc, argv).run();
}
