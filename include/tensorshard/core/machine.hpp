// The cores and memory that this process may use, as Linux describes them in /proc and /sys.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A physical core.
struct Core {
  size_t node = 0;        ///< An index into `Machine::nodes`.
  std::vector<int> cpus;  ///< Its usable SMT siblings.
};

struct Machine {
  static constexpr size_t unlimited = std::numeric_limits<size_t>::max();

  std::string cpu_name;
  std::vector<std::vector<int>> nodes;  ///< Usable CPUs by NUMA node; nodes with none are left out.
  size_t usable_cores = 1;              ///< Physical cores in the affinity mask, at most `quota_cores`.
  std::uint64_t available_memory = 0;   ///< Bytes to be had without swapping or passing a cgroup's limit.
  std::vector<Core> cores;              ///< Those in the affinity mask, node by node.
  size_t quota_cores = unlimited;       ///< The cgroup's quota, rounded down: a throttled thread stalls all others.
  size_t launcher_cores = 0;            ///< Cores in the masks of this process and its parent, which may have bound it.
  bool launched = false;                ///< Whether mpirun or srun started this process.

  /// Never fails: what the files under `root` do not tell is taken to be plain, one node with no limits.
  static Machine detect(const std::filesystem::path& root = "/");
};

namespace system_files {

/// Empty if the file cannot be read.
inline std::string read(const std::string& path) {
  std::string text;
  std::FILE* file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return text;
  std::array<char, 4096> piece{};
  while (std::feof(file) == 0 && std::ferror(file) == 0) {
    text.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file));
  }
  std::fclose(file);
  return text;
}

/// Removes the text up to the next `separator` and returns it.
inline std::string_view take(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

/// The value on the first line that reads "key: value" or "key value".
inline std::string_view field(std::string_view text, std::string_view key) {
  while (!text.empty()) {
    const std::string_view line = take(text, '\n');
    const size_t value = line.find_first_not_of(": \t", key.size());
    if (line.starts_with(key) && value > key.size() && value < line.size()) return line.substr(value);
  }
  return {};
}

/// The number with which `text` starts. Both spellings of "no limit", "max" and "-1", give none.
inline std::optional<std::uint64_t> number(std::string_view text) {
  std::uint64_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc{}) return std::nullopt;
  return value;
}

/// "0-2,8" is 0, 1, 2 and 8.
inline std::vector<int> list(std::string_view text) {
  constexpr std::uint64_t largest = 1U << 16U;
  std::vector<int> items;
  while (!text.empty()) {
    std::string_view run = take(text, ',');
    const auto first = number(take(run, '-'));
    if (!first) continue;
    const std::uint64_t last = std::min(number(run).value_or(*first), largest);
    for (std::uint64_t item = *first; item <= last; ++item) items.push_back(static_cast<int>(item));
  }
  return items;
}

/// The folders of this process's cgroup and its ancestors: those of version 2, and of `controller` in version 1.
[[gnu::cold]] inline std::vector<std::string> cgroups(const std::string& root, std::string_view controller) {
  std::vector<std::string> folders;
  const std::string memberships = read(root + "/proc/self/cgroup");
  for (std::string_view lines = memberships; !lines.empty();) {
    std::string_view path = take(lines, '\n');  // "4:cpu,cpuacct:/a/b", or "0::/a/b" in version 2.
    take(path, ':');
    const std::string_view names = take(path, ':');
    if (!names.empty() && concat(',', names, ',').find(concat(',', controller, ',')) == std::string::npos) continue;
    for (;; path = path.substr(0, path.rfind('/'))) {
      folders.push_back(concat(root, "/sys/fs/cgroup/", names.empty() ? names : controller, path, '/'));
      if (!path.starts_with('/')) break;
    }
  }
  return folders;
}

[[gnu::cold]] inline size_t quota_cores(const std::string& root) {
  size_t cores = Machine::unlimited;
  for (const std::string& folder : cgroups(root, "cpu")) {
    std::string text = read(folder + "cpu.max");
    if (text.empty()) text = read(folder + "cpu.cfs_quota_us") + ' ' + read(folder + "cpu.cfs_period_us");
    std::string_view words = text;
    const auto quota = number(take(words, ' '));
    const std::uint64_t period = number(words).value_or(0);
    if (quota && period > 0) cores = std::min(cores, std::max<size_t>(1, *quota / period));
  }
  return cores;
}

[[gnu::cold]] inline std::uint64_t available_memory(const std::string& root) {
  const auto kibibytes = number(field(read(root + "/proc/meminfo"), "MemAvailable"));
  std::uint64_t bytes = kibibytes ? *kibibytes * 1024 : Machine::unlimited;
  const auto obey = [&](const std::string& folder, const char* limit_file, const char* usage_file, const char* total) {
    const auto limit = number(read(folder + limit_file));
    if (!limit) return;
    // Cached files count as used, but the kernel drops them on demand.
    const std::string statistics = read(folder + "memory.stat");
    std::uint64_t used = number(read(folder + usage_file)).value_or(0);
    for (const char* cache : {"active_file", "inactive_file"}) {
      used -= std::min(used, number(field(statistics, concat(total, cache))).value_or(0));
    }
    bytes = std::min(bytes, *limit - std::min(*limit, used));
  };
  for (const std::string& folder : cgroups(root, "memory")) {
    obey(folder, "memory.max", "memory.current", "");
    obey(folder, "memory.high", "memory.current", "");  // Above it, the kernel throttles every allocation.
    obey(folder, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_");
  }
  return bytes;
}

/// How many more bytes this process may map, touched or not: under `ulimit -v` and `ulimit -d`, and as one of the
/// `processes` that share the commit limit of a host that does not overcommit.
[[gnu::cold]] inline std::uint64_t address_room(const std::string& root, size_t processes) {
  const auto left = [](std::optional<std::uint64_t> limit, std::uint64_t used) -> std::uint64_t {
    return limit ? *limit - std::min(*limit, used) : Machine::unlimited;
  };
  const std::string limits = read(root + "/proc/self/limits");
  const std::string sizes = read(root + "/proc/self/status") + read(root + "/proc/meminfo");
  const auto bytes = [&](std::string_view key) { return number(field(sizes, key)).value_or(0) * 1024; };
  const std::uint64_t room = std::min(left(number(field(limits, "Max address space")), bytes("VmSize")),
                                      left(number(field(limits, "Max data size")), bytes("VmData")));
  if (number(read(root + "/proc/sys/vm/overcommit_memory")) != 2U) return room;
  return std::min(room, left(bytes("CommitLimit"), bytes("Committed_AS")) / processes);
}

/// `cpus` grouped by physical core.
[[gnu::cold]] inline std::vector<std::vector<int>> by_core(const std::string& root, const std::vector<int>& cpus) {
  std::vector<std::vector<int>> cores;
  std::vector<int> first_siblings;
  for (const int cpu : cpus) {
    const auto siblings =
        list(read(concat(root, "/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list")));
    const int first = siblings.empty() ? cpu : siblings[0];
    const auto core = static_cast<size_t>(std::ranges::find(first_siblings, first) - first_siblings.begin());
    if (core == cores.size()) {
      first_siblings.push_back(first);
      cores.emplace_back();
    }
    cores[core].push_back(cpu);
  }
  return cores;
}

/// The online CPUs in the affinity masks of the processes whose status files are given.
[[gnu::cold]] inline std::vector<int> allowed_cpus(const std::string& root, std::string_view status,
                                                   std::string_view other = {}) {
  std::vector<int> cpus = list(read(root + "/sys/devices/system/cpu/online"));
  if (cpus.empty()) cpus = list(concat("0-", std::max(1U, std::thread::hardware_concurrency()) - 1));
  const auto mask = list(concat(field(status, "Cpus_allowed_list"), ',', field(other, "Cpus_allowed_list")));
  std::vector<int> allowed = cpus;
  std::erase_if(allowed, [&](int cpu) { return std::ranges::find(mask, cpu) == mask.end(); });
  return allowed.empty() ? cpus : allowed;
}

[[gnu::cold]] inline std::vector<std::vector<int>> by_node(const std::string& root, std::vector<int> cpus) {
  std::vector<std::vector<int>> nodes;
  for (const int node : list(read(root + "/sys/devices/system/node/online"))) {
    std::vector<int> members;
    for (const int cpu : list(read(concat(root, "/sys/devices/system/node/node", node, "/cpulist")))) {
      if (std::erase(cpus, cpu) > 0) members.push_back(cpu);
    }
    if (!members.empty()) nodes.push_back(std::move(members));
  }
  if (!cpus.empty()) nodes.push_back(std::move(cpus));
  return nodes;
}

inline bool launched(const std::string& root) {
  const std::string environment = '\0' + read(root + "/proc/self/environ");
  return std::ranges::any_of(
      std::array{"OMPI_COMM_WORLD_RANK=", "PMIX_RANK=", "PMI_RANK=", "SLURM_STEP_ID="},
      [&](const char* name) { return environment.find(concat('\0', name)) != std::string::npos; });
}

}  // namespace system_files

[[gnu::cold]] inline Machine Machine::detect(const std::filesystem::path& root) {
  namespace files = system_files;
  const std::string& top = root.native();
  const std::string status = files::read(top + "/proc/self/status");
  const std::string parent_status = files::read(concat(top, "/proc/", files::field(status, "PPid"), "/status"));

  Machine machine;
  machine.cpu_name = files::field(files::read(top + "/proc/cpuinfo"), "model name");
  if (machine.cpu_name.empty()) machine.cpu_name = "unknown";
  machine.nodes = files::by_node(top, files::allowed_cpus(top, status));
  for (size_t node = 0; node < machine.nodes.size(); ++node) {
    for (auto& cpus : files::by_core(top, machine.nodes[node])) machine.cores.push_back({node, std::move(cpus)});
  }
  machine.launcher_cores = files::by_core(top, files::allowed_cpus(top, status, parent_status)).size();
  machine.launched = files::launched(top);
  machine.quota_cores = files::quota_cores(top);
  machine.usable_cores = std::min(machine.cores.size(), machine.quota_cores);
  machine.available_memory = files::available_memory(top);
  return machine;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
