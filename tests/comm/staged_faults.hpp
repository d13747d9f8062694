// Jobs in which rank 1 comes to grief, written as a user would write them.
#pragma once

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "tensorshard/comm/hybrid.hpp"

namespace staged {

template <class World>
void work(std::string_view fault) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const bool victim = rank == 1;
  std::fprintf(stderr, "started as process %d\n", getpid());
  MPI_Barrier(MPI_COMM_WORLD);
  if (victim && fault == "killed-at-start") std::raise(SIGKILL);
  if (victim && fault == "throws-at-start") throw std::runtime_error("no such model");

  World world(MPI_COMM_WORLD);
  std::vector<float> values(100'000);
  world.all_reduce(values);
  std::fprintf(stderr, "running\n");
  if (fault == "all-throw") throw std::runtime_error("no such model");
  if (victim && fault == "killed") std::raise(SIGKILL);
  if (victim && fault == "strays") world.barrier();
  if (victim && fault.starts_with("aborts")) world.abort("the disk is full");
  if (victim && fault == "throws") throw std::runtime_error("the disk is full");
  if (rank == 0 && fault.ends_with("idle")) sleep(60);
  while (true) world.all_reduce(values);
}

inline int run(std::string_view collective, std::string_view fault) {
  tensorshard::comm::MpiSession session;
  try {
    collective == "mpi" ? work<tensorshard::comm::Mpi>(fault) : work<tensorshard::comm::Hybrid>(fault);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    session.mark_failed();
  }
  return 1;
}

}  // namespace staged
