// Signals that ask a command to stop. Those that write get to save or to tidy up first.
#pragma once

#include "cli/job.hpp"
#include "tensorshard/core/progress.hpp"

namespace cli {

/// From now on SIGINT, SIGTERM, SIGHUP, SIGUSR1 and SIGXCPU only make `interrupted` true. A second SIGINT ends the
/// program at once. Under nohup, SIGHUP stays ignored.
void catch_interruptions();
bool interrupted();

/// Runs a command that throws `Cancelled` once it is `interrupted`, and then ends the program by that signal.
void run_interruptibly(Command command);

/// A progress bar that cancels its job once that is `interrupted`.
tensorshard::ProgressCallback interruptible_bar();

}  // namespace cli
