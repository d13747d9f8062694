#include "cli/estimate.hpp"

#include <algorithm>
#include <optional>

#include "cli/gauge.hpp"
#include "cli/job.hpp"
#include "tensorshard/runtime/estimate.hpp"

namespace cli {
namespace {

namespace td = tensorshard::detail;

std::vector<double> for_each_rank(const char* flag, std::vector<double> given, size_t ranks) {
  if (given.size() == 1) given.resize(ranks, given[0]);
  if (given.empty() || given.size() == ranks) return given;
  throw UsageError(
      td::concat(flag, " has ", given.size(), " figures for ", ranks, " ranks: give one, or one for each"));
}

/// Those that are missing are empty, or 0.
td::Speeds given_speeds(const PlanArguments& arguments, size_t ranks) {
  td::Speeds speeds{for_each_rank("--bandwidth", arguments.bandwidth, ranks),
                    for_each_rank("--peak", arguments.peak, ranks),
                    for_each_rank("--attention-peak", arguments.attention_peak, ranks), arguments.link_latency,
                    arguments.link_bandwidth};
  // A peak that is given may be another machine's, so this one's attention would say nothing.
  if (speeds.attention_peak.empty()) {
    for (const double peak : speeds.peak) speeds.attention_peak.push_back(peak / 2);
  }
  return speeds;
}

/// Fills in what is missing, and returns the flags that it stands for.
std::vector<std::string> measure_missing(td::Speeds& speeds, const td::ModelPlan& plan,
                                         const td::Placement& placement) {
  std::vector<std::string> measured;
  std::optional<Gauge> gauge;
  const auto gauge_for = [&](const char* flag) -> Gauge& {
    const td::Machine machine = td::Machine::detect();
    const size_t workers = placement.cpus.size() * job().host_size();
    const size_t cores = launched() ? std::min(machine.launcher_cores, machine.quota_cores) : machine.usable_cores;
    if (workers > std::max(cores, machine.usable_cores)) {
      throw UsageError(td::concat("this host has too few cores to measure ", workers, " threads: give ", flag,
                                  ", which --estimate shows for a smaller layout"));
    }
    measured.emplace_back(flag);
    return gauge ? *gauge : gauge.emplace(plan, placement);
  };
  if (speeds.bandwidth.empty()) speeds.bandwidth = gauge_for("--bandwidth").bandwidth();
  if (speeds.peak.empty()) speeds.peak = gauge_for("--peak").peak();
  if (speeds.attention_peak.empty()) speeds.attention_peak = gauge_for("--attention-peak").attention_peak();
  if (plan.partition.ranks() == 1) return measured;
  if (speeds.link_latency == 0) speeds.link_latency = gauge_for("--link-latency").link_latency();
  if (speeds.link_bandwidth == 0) speeds.link_bandwidth = gauge_for("--link-bandwidth").link_bandwidth();
  return measured;
}

/// A line for each speed, in the form in which it can be given.
std::string speeds_text(const td::Speeds& speeds, const std::vector<std::string>& measured) {
  std::string text;
  const auto line = [&](const std::string& flag, std::vector<double> values, double unit, const char* unit_name) {
    if (std::ranges::min(values) == std::ranges::max(values)) values.resize(1);
    text += "  " + flag;
    for (const double& value : values)
      text += td::concat(&value == values.data() ? " " : ",", fixed(value / unit, 1), unit_name);
    text += std::ranges::count(measured, flag) > 0 ? " (measured here)\n" : "\n";
  };
  line("--bandwidth", speeds.bandwidth, 1e9, "GB/s");
  line("--peak", speeds.peak, 1e9, "GFLOPS");
  line("--attention-peak", speeds.attention_peak, 1e9, "GFLOPS");
  if (speeds.bandwidth.size() == 1) return text;
  line("--link-latency", {speeds.link_latency}, 1e-6, "us");
  line("--link-bandwidth", {speeds.link_bandwidth}, 1e6, "MB/s");
  return text;
}

void add_phase(EstimateReport& report, const std::string& phase, const std::string& workload, size_t tokens,
               const td::Cost& cost) {
  const double speed = static_cast<double>(tokens) / cost.seconds;
  report.json[phase + "_tokens_per_s"] = speed;
  report.json[phase] = {{"seconds", cost.seconds},
                        {"link_seconds", cost.link_seconds},
                        {"weight_bytes", cost.weight_bytes},
                        {"cache_bytes", cost.cache_bytes},
                        {"operations", cost.product_operations + cost.attention_operations},
                        {"rounds", cost.rounds},
                        {"link_bytes", cost.link_bytes}};
  report.text +=
      td::concat(phase, std::string(9 - phase.size(), ' '), "about ", fixed(speed, 1), " tokens/s for ", workload);
  if (cost.rounds > 0) {
    report.text += td::concat(", with ", fixed(100 * cost.link_seconds / cost.seconds, 0), "% of the time in ",
                              fixed(cost.rounds, 0), " rounds");
  }
  report.text += "\n";
}

}  // namespace

EstimateReport estimate(const td::ModelPlan& plan, const td::Placement& placement, const PlanArguments& arguments,
                        size_t chunk, bool streams) {
  const size_t ranks = plan.partition.ranks();
  td::Speeds speeds = given_speeds(arguments, ranks);
  if (ranks == 1 && (speeds.link_latency > 0 || speeds.link_bandwidth > 0)) warn("one rank uses no link");
  const std::vector<std::string> measured = measure_missing(speeds, plan, placement);

  EstimateReport report{{{"bandwidth", speeds.bandwidth},
                         {"peak", speeds.peak},
                         {"attention_peak", speeds.attention_peak},
                         {"measured", measured},
                         {"leaves_out_disk", streams}},
                        "\nAn estimate, not a benchmark, for ranks with\n" + speeds_text(speeds, measured)};
  if (ranks > 1) report.json.update({{"link_latency", speeds.link_latency}, {"link_bandwidth", speeds.link_bandwidth}});
  td::Estimator estimator(plan, speeds);
  add_phase(report, "prefill", td::concat("a prompt of ", arguments.prompt_tokens), arguments.prompt_tokens,
            estimator.prefill(arguments.prompt_tokens, chunk));
  add_phase(report, "decode", td::concat("a batch of ", arguments.batch, " at a depth of ", arguments.depth),
            arguments.batch, estimator.decode(arguments.batch, arguments.depth));
  if (streams) report.text += "Some weights stream from disk. The estimate leaves that out, so expect less.\n";
  return report;
}

}  // namespace cli
