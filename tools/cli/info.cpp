#include "cli/commands.hpp"
#include "cli/job.hpp"
#include "cli/report.hpp"
#include "compiled/catalog.hpp"
#include "compiled/devices.hpp"
#include "compiled/families.hpp"
#include "tensorshard/core/machine.hpp"
#include "tensorshard/kernels/matrix_unit.hpp"

namespace cli {
namespace {

std::string device_in_words(const Json& device) {
  const auto text = [&](const char* key) { return device.at(key).get<std::string>(); };
  std::string dtypes;
  for (const Json& dtype : device.at("dtypes")) dtypes += (dtypes.empty() ? "runs " : ", ") + dtype.get<std::string>();
  return ts::detail::concat(text("name"), " (", text("kind"), ", ", device.at("compute_units").get<size_t>(),
                            " compute units, ", readable_bytes(device.at("memory_bytes").get<size_t>()), "; ",
                            text("version"), ") ", dtypes.empty() ? "lacks " + text("lacks") : dtypes);
}

}  // namespace

void info(bool json) {
  using ts::detail::concat;
  const auto machine = ts::detail::Machine::detect();
  const std::string_view instruction_set = compiled::all_kernels().front()->instruction_set;
  ts::detail::UnitStatus unit = ts::detail::start_matrix_unit(compiled::kernels("int8"));
  if (unit.state == ts::detail::UnitState::on) unit = ts::detail::start_matrix_unit(compiled::kernels("int4"));
  const std::string mpi = mpi_library();
  std::array<float, 1> firsts{job().host_rank() == 0 ? 1.0F : 0.0F};
  job().all_reduce(firsts);
  const auto hosts = static_cast<size_t>(firsts[0]);
  Json report{{"version", TENSORSHARD_VERSION},
              {"cpu", machine.cpu_name},
              {"numa_nodes", machine.nodes.size()},
              {"usable_cores", machine.usable_cores},
              {"available_memory_bytes", machine.available_memory},
              {"instruction_set", instruction_set},
              {"instruction_sets", compiled::usable_instruction_sets()},
              {"matrix_unit", unit.name.empty() ? Json() : Json{{"name", unit.name}, {"state", unit.state_name()}}},
              {"mpi", mpi.empty() ? Json() : Json(mpi)},
              {"processes", job().size()},
              {"hosts", hosts}};

  std::string dtypes, families;
  for (const auto* kernels : compiled::all_kernels()) {
    const char* support = kernels->native ? "native" : "emulated";
    report["dtypes"][std::string(kernels->dtype)] = support;
    dtypes += concat(dtypes.empty() ? "" : ", ", kernels->dtype, " ", support);
  }
  for (const auto& family : compiled::families()) {
    report["families"].push_back(family.name);
    families += concat(families.empty() ? "" : ", ", family.name);
  }

  std::string no_devices;
  try {
    report["devices"] = compiled::describe_devices();
  } catch (const ts::Error& error) {
    report["devices"] = Json::array();
    report["devices_error"] = no_devices = error.what();
  }

  if (json) return print_json(report);
  const auto line = [](std::string label, const auto& value) {
    label.resize(17, ' ');
    print(concat(label, value, "\n"));
  };
  line("tensorshard", TENSORSHARD_VERSION);
  line("CPU", machine.cpu_name);
  line("NUMA nodes", machine.nodes.size());
  line("usable cores", machine.usable_cores);
  line("free memory", readable_bytes(machine.available_memory));
  line("instruction set", instruction_set);
  line("matrix unit", unit.name.empty() ? "none" : concat(unit.name, " (", unit.state_name(), ")"));
  line("dtypes", dtypes);
  for (const Json& device : report["devices"]) line(device.at("device").get<std::string>(), device_in_words(device));
  if (!no_devices.empty()) line("devices", "none: " + no_devices);
  line("MPI", mpi.empty() ? "not built in" : mpi);
  if (launched()) {
    line("processes", job().size());
    line("hosts", hosts);
  }
  line("families", families);
}

}  // namespace cli
