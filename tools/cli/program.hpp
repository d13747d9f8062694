// The whole command line, as a function.
#pragma once

namespace cli {

/// Returns the exit status: 0, 1 for a failure, or 2 for usage.
int run_program(int argument_count, const char* const* arguments);

/// Runs a command for the `Host` of this thread, and throws if it fails.
void run_hosted(int argument_count, const char* const* arguments);

}  // namespace cli
