// The options of `plan`.
#pragma once

#include <array>
#include <span>

#include "cli/grammar.hpp"

namespace cli {

struct Unit {
  std::string_view name;
  double size;
};

inline constexpr auto rate_units =
    std::to_array<Unit>({{"MB/s", 1e6}, {"GB/s", 1e9}, {"TB/s", 1e12}, {"Mbit/s", 1e6 / 8}, {"Gbit/s", 1e9 / 8}});
inline constexpr auto peak_units = std::to_array<Unit>({{"GFLOPS", 1e9}, {"TFLOPS", 1e12}});
inline constexpr auto time_units = std::to_array<Unit>({{"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}});

/// "12.5GB/s". The unit is required, and so is its case, which tells bytes from bits.
inline double parse_quantity(const std::string& option, std::string_view text, std::span<const Unit> units) {
  double value = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), value).ptr;
  std::string_view name = text.substr(static_cast<size_t>(end - text.data()));
  if (name.starts_with(' ')) name.remove_prefix(1);
  std::string names;
  for (const Unit& unit : units) {
    if (unit.name == name && value >= 1e-6 && value <= 1e9) return value * unit.size;
    names += ts::detail::concat(names.empty() ? "" : &unit == &units.back() ? " or " : ", ", unit.name);
  }
  throw CLI::ValidationError(option, ts::detail::concat("\"", text, "\" is not a positive number of ", names));
}

inline void add_plan_options(CLI::App& app, PlanArguments& arguments) {
  const Heading heading(app, "Estimate");
  CLI::Option* estimate =
      app.add_flag("--estimate", arguments.estimate, "Also estimate tokens/s, measuring the speeds that are not given");
  count(app, "--prompt-tokens", "Tokens of a prompt", arguments.prompt_tokens, 1, size_t{1} << 20U)->needs(estimate);
  count(app, "--batch", "Sequences that decode together", arguments.batch, 1)->needs(estimate);
  count(app, "--depth", "Tokens that each has cached [0]", arguments.depth, 0)->needs(estimate);

  const auto by_rank = [&](const std::string& name, const std::string& form, const std::string& help,
                           std::span<const Unit> units, std::vector<double>& values) {
    option(app, name, form, help, [name, units, &values](const std::string& text) {
      for (size_t first = 0, last = 0; last != std::string::npos; first = last + 1) {
        last = text.find(',', first);
        values.push_back(parse_quantity(name, std::string_view(text).substr(first, last - first), units));
      }
    })->needs(estimate);
  };
  by_rank("--bandwidth", "100GB/s", "Of each rank's memory; a list for unequal ranks", rate_units, arguments.bandwidth);
  by_rank("--peak", "2TFLOPS", "Of each rank's products in this dtype, or a list", peak_units, arguments.peak);
  by_rank("--attention-peak", "1TFLOPS", "The same for attention [half of a given --peak]", peak_units,
          arguments.attention_peak);
  option(app, "--link-latency", "3us", "Of a round of messages", [&](const std::string& text) {
    arguments.link_latency = parse_quantity("--link-latency", text, time_units);
  })->needs(estimate);
  option(app, "--link-bandwidth", "100Gbit/s", "What a rank can receive", [&](const std::string& text) {
    arguments.link_bandwidth = parse_quantity("--link-bandwidth", text, rate_units);
  })->needs(estimate);
}

}  // namespace cli
