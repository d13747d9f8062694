#include "cli/job.hpp"

#include <cstdlib>

#include "cli/console.hpp"
#include "tensorshard/comm/single.hpp"

namespace cli {
namespace {

Group* running_job = nullptr;

/// How many processes the launcher says it started, or 0 if there is none.
std::size_t launched_processes() {
  const auto number = [](const char* name) -> std::size_t {
    const char* text = std::getenv(name);
    return text == nullptr ? 0 : std::strtoul(text, nullptr, 10);
  };
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (number(name) > 0) return number(name);
  }
  const std::size_t tasks = number("SLURM_STEP_NUM_TASKS");  // One task is also what an interactive shell has.
  return tasks > 1 ? tasks : 0;
}

/// Detects another MPI's launcher, under which each process would run as a job of one rank.
void check_launcher(const Group& world) {
  using tensorshard::detail::fail;
  const std::size_t processes = launched_processes();
  if (world.size() > 1 || processes <= 1) return;
  if (mpi_library().empty()) {
    fail<tensorshard::Unsupported>("a launcher started ", processes,
                                   " processes, but this program was built without MPI: ",
                                   "install MPI and build it again, or start it directly with --tp ", processes);
  }
  fail<tensorshard::Unsupported>("a launcher started ", processes, " processes, but ", mpi_library(),
                                 ", which this program was built for, sees only one: use that MPI's own launcher, ",
                                 "or under Slurm give srun the matching --mpi");
}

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

Group& job() { return *running_job; }
bool launched() { return launched_processes() > 0; }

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
