#include "cli/job.hpp"

#include "cli/console.hpp"
#include "cli/host.hpp"
#include "cli/launcher.hpp"
#include "tensorshard/comm/single.hpp"

namespace cli {
namespace {

Group* running_job = nullptr;

struct Outcome {
  int status = 0;
  std::string cause;
};

Outcome attempt(Command command) {
  try {
    command();
    return {};
  } catch (const UsageError& error) {
    return {2, error.what()};
  } catch (const std::bad_alloc&) {
    return {1, "out of memory"};
  } catch (const std::exception& error) {
    return {1, with_flags(error.what())};
  }
}

}  // namespace

Group& job() { return Host::current() != nullptr ? Host::current()->job() : *running_job; }
bool launched() { return Host::current() != nullptr ? job().size() > 1 : find_launcher().processes > 0; }

void check_ranks(const char* option, std::size_t ranks) {
  if (!launched() || ranks == 0 || ranks == job().size()) return;
  throw UsageError(tensorshard::detail::concat(option, " ", ranks, " disagrees with the launcher's -n ", job().size(),
                                               ": the processes are the ranks, so leave out ", option));
}

void check_launcher(const Group& world) {
  using tensorshard::detail::fail;
  const Launch& launch = find_launcher();
  if (world.size() > 1 || launch.processes <= 1) return;
  const std::string processes = tensorshard::detail::concat(launch.exact ? "" : "at least ", launch.processes);
  if (mpi_library().empty()) {
    fail<tensorshard::Unsupported>("a launcher started ", processes,
                                   " processes, but this program was built without MPI: ",
                                   "install MPI and build it again, or start it directly with --tp ", launch.processes);
  }
  fail<tensorshard::Unsupported>("a launcher started ", processes, " processes, but ", mpi_library(),
                                 ", which this program was built for, sees only one: use that MPI's own launcher, ",
                                 "or under Slurm give srun the matching --mpi");
}

int run_job(Comm comm, Command command) {
  Outcome outcome;
  bool reported = false;
  const auto report = [&] {
    if (outcome.status != 0 && !std::exchange(reported, true)) note("error: " + outcome.cause);
  };
  const auto work = [&](Group& world) {
    running_job = &world;
    if (world.rank() != 0) mute();
    outcome = attempt([&] {
      check_launcher(world);
      command();
      world.barrier();  // So that rank 0 hears of every failure.
    });
    running_job = nullptr;
    if (outcome.status == 0) return true;
    world.abort(outcome.cause);
    const bool names_rank = outcome.cause.starts_with("rank ");
    if (world.size() > 1 && !names_rank && (outcome.status == 1 || world.rank() != 0)) {
      outcome.cause = tensorshard::detail::describe_failure(world.rank(), outcome.cause);
    }
    if (world.rank() == 0) report();
    return false;
  };

  const Outcome start = attempt([&] {
    if (launched()) {
      if (!with_mpi(comm, work)) report();  // Rank 0 may be too busy to have heard.
    } else {
      tensorshard::comm::Single alone;
      work(alone);
    }
  });
  if (start.status != 0) {
    outcome = start;
    report();
  }
  return outcome.status;
}

}  // namespace cli
