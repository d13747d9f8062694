#include "cli/launcher.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

namespace cli {
namespace {

std::string variable_text(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? "" : text;
}

bool is_set(const char* name) { return !variable_text(name).empty(); }
std::size_t variable_number(const char* name) { return std::strtoul(variable_text(name).c_str(), nullptr, 10); }

/// The shell of `srun -n 4 --pty bash` is one of four tasks, but a command typed into it runs alone.
bool typed_into_slurm_shell() {
  if (!is_set("SLURM_PTY_PORT")) return false;
  const std::size_t task = variable_number("SLURM_TASK_PID");
  if (task == static_cast<std::size_t>(getpid())) return false;
  // The tasks of a further srun inherit that variable, but their input is no terminal.
  std::error_code unknown;
  const std::string input = std::filesystem::read_symlink("/proc/" + std::to_string(task) + "/fd/0", unknown);
  return unknown || input.starts_with("/dev/pts/");
}

Launch read_launch() {
  if (variable_number("OMPI_COMM_WORLD_SIZE") > 0) return {variable_number("OMPI_COMM_WORLD_SIZE")};
  // srun sets the variables of PMI or PMIx for a shell too. MPI_LOCALNRANKS is from MPICH's or Intel's mpiexec.
  const bool other_pmix = is_set("PMIX_RANK") && !variable_text("PMIX_NAMESPACE").starts_with("slurm.");
  if (!other_pmix && !is_set("MPI_LOCALNRANKS") && typed_into_slurm_shell()) return {};
  if (variable_number("PMI_SIZE") > 0) return {variable_number("PMI_SIZE")};
  if (other_pmix) return {variable_number("PMIX_RANK") + 1, false};
  if (variable_number("SLURM_STEP_NUM_TASKS") > 1) return {variable_number("SLURM_STEP_NUM_TASKS")};
  if (is_set("PMI_RANK")) return {variable_number("PMI_RANK") + 1, false};
  return {};
}

}  // namespace

const Launch& find_launcher() {
  static const Launch launch = read_launch();  // Once, since starting MPI changes the environment.
  return launch;
}

}  // namespace cli
