#include "cli/signals.hpp"

#include <atomic>
#include <csignal>

#include "cli/console.hpp"
#include "cli/host.hpp"

namespace cli {
namespace {

std::atomic<int> caught_signal = 0;

bool is_ignored(int signal) {
  struct sigaction action{};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

void catch_interruptions() {
  if (Host::current() != nullptr) return;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGXCPU}) {
    if (signal == SIGHUP && is_ignored(signal)) continue;
    struct sigaction action{};
    action.sa_handler = [](int number) { caught_signal = number; };
    // The others often come twice: from a closing terminal and its shell, or from `timeout` to a process and its group.
    action.sa_flags = static_cast<int>(signal == SIGINT ? SA_RESTART | SA_RESETHAND : SA_RESTART);
    sigaction(signal, &action, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C also ends whatever reads our output.
}

bool interrupted() { return Host::current() != nullptr ? Host::current()->interrupted() : caught_signal != 0; }

void run_interruptibly(Command command) {
  if (Host::current() != nullptr) return command();
  const bool in_background = is_ignored(SIGINT);  // Of a script, whose Ctrl-C is not meant for us.
  catch_interruptions();
  if (in_background) std::signal(SIGINT, SIG_IGN);
  try {
    command();
  } catch (const tensorshard::Cancelled&) {
    if (!interrupted()) throw;
  }
  if (!interrupted()) return;
  hide_bar();
  std::signal(caught_signal, SIG_DFL);
  std::raise(caught_signal);  // So that a shell's loop ends too.
}

tensorshard::ProgressCallback interruptible_bar() {
  return [bar = progress_bar()](const tensorshard::Progress& progress) {
    return !interrupted() && (!bar || bar(progress));
  };
}

}  // namespace cli
