// Loads the library that has MPI. For the command line, this takes the place of cli/mpi.cpp.
#include <dlfcn.h>

#include <filesystem>

#include "cli/launcher.hpp"
#include "python/native/call.hpp"
#include "python/native/mpi.hpp"
#include "tensorshard/comm/single.hpp"

namespace python {
namespace {

namespace ts = tensorshard;

struct Library {
  const MpiPlugin* plugin = nullptr;
  std::string problem{};
  Owner owner{};
};

Library open_library() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&open_library), &own);
  const auto file = std::filesystem::path(own.dli_fname).replace_filename("lib/libtensorshard_mpi.so");
  if (!std::filesystem::exists(file))
    return {.problem = "tensorshard was built without MPI: install one (Debian: libopenmpi-dev), and build it again"};
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* plugin = handle != nullptr ? dlsym(handle, "tensorshard_mpi_plugin") : nullptr;
  if (plugin != nullptr) return {static_cast<const MpiPlugin*>(plugin)};
  return {.problem = ts::detail::concat("cannot load the MPI that tensorshard was built for: ", dlerror())};
}

const Library& library() {
  static const Library opened = open_library();
  return opened;
}

/// A launcher's only process can do without it.
const MpiPlugin* plugin_if(bool needed) {
  if (library().plugin == nullptr && needed) throw ts::Unsupported(library().problem);
  return library().plugin;
}

std::mutex start_mutex;
bool started = false;

}  // namespace

const MpiPlugin* start_mpi(bool has_communicator) {
  const cli::Launch& launch = cli::find_launcher();
  if (!has_communicator && (launch.processes == 0 || (launch.processes == 1 && launch.exact))) return nullptr;
  const MpiPlugin* plugin = plugin_if(has_communicator || launch.processes > 1);
  if (plugin == nullptr) return nullptr;
  if (!library().owner.is_this_process()) throw ts::Error("a forked child cannot use its parent's MPI");
  const std::scoped_lock lock(start_mutex);
  plugin->start(has_communicator);
  started = true;
  return plugin;
}

void end_mpi(bool failed) {
  if (started && library().owner.is_this_process()) library().plugin->end(failed);
}

}  // namespace python

std::string cli::mpi_library() {
  const python::MpiPlugin* plugin = python::plugin_if(false);
  return plugin != nullptr ? plugin->library() : "";
}

bool cli::with_mpi(Comm comm, tensorshard::detail::FunctionRef<bool(Group&)> work) {
  if (const python::MpiPlugin* plugin = python::plugin_if(find_launcher().processes > 1))
    return plugin->with_mpi(comm, work);
  tensorshard::comm::Single alone;
  work(alone);
  return true;
}
