// Runs the command line's code on a thread of its own, with a `Call` in place of the terminal.
#pragma once

#include <functional>

#include "python/native/api.hpp"

namespace python {

/// Who takes part: this process alone, or the ranks of MPI.
struct Ranks {
  bool alone = false;
  Communicator communicator{};
};

/// `call` ends after `work` and all that it holds are gone.
void start_hosted(const SharedCall& call, Ranks ranks, std::function<Outcome()> work);

}  // namespace python
