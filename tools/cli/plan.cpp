#include "cli/estimate.hpp"
#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/report.hpp"
#include "compiled/catalog.hpp"
#include "compiled/families.hpp"
#include "tensorshard/core/placement.hpp"
#include "tensorshard/runtime/adapters/planning.hpp"
#include "tensorshard/runtime/announced_formats.hpp"
#include "tensorshard/runtime/execute/accelerator.hpp"
#include "tensorshard/runtime/idle_overrides.hpp"
#include "tensorshard/runtime/matrix_units.hpp"
#include "tensorshard/runtime/model_folder.hpp"
#include "tensorshard/runtime/offload/memory_plan.hpp"

namespace cli {
namespace {

Json listed(ts::Range range) {
  Json list = Json::array();
  for (const size_t index : ts::detail::indices(range)) list.push_back(index);
  return list;
}

std::string spelled(ts::Range range) {
  if (range.empty()) return "-";
  return range.size() == 1 ? ts::detail::concat(range.first) : ts::detail::concat(range.first, "-", range.last - 1);
}

std::string table_row(std::initializer_list<std::string> cells) {
  std::string row;
  for (const std::string& cell : cells) row += std::string(12 - std::min<size_t>(cell.size(), 11), ' ') + cell;
  return row + "\n";
}

/// Fills `report`, and returns the same as text.
std::string describe(const ts::detail::DevicePlan& device, Json& report) {
  using ts::detail::concat;
  report = {{"name", device.name},     {"memory_bytes", device.memory},
            {"layers", device.layers}, {"expert_layers", device.expert_layers},
            {"head", device.head},     {"cache_positions", device.cache_positions},
            {"notes", device.notes}};
  std::string text = concat(device.name, " runs ", device.summary, ", in up to ", readable_bytes(device.memory),
                            " for each rank:\n", table_row({"rank", "weights", "activations", "cache"}));
  for (size_t rank = 0; rank < device.ranks.size(); ++rank) {
    const ts::detail::DevicePlan::Share& own = device.ranks[rank];
    report["ranks"].push_back({{"weight_bytes", own.weight_bytes},
                               {"activation_bytes", own.activation_bytes},
                               {"cache_bytes", own.cache_bytes}});
    text += table_row({concat(rank), readable_bytes(own.weight_bytes), readable_bytes(own.activation_bytes),
                       readable_bytes(own.cache_bytes)});
  }
  if (device.cache_positions > 0) text += concat("Its cache holds up to ", device.cache_positions, " positions.\n");
  for (const std::string& note : device.notes) text += concat("Note: ", note, ".\n");
  return text;
}

}  // namespace

void plan(const ModelArguments& model, const PlanArguments& arguments) {
  namespace td = ts::detail;
  const std::filesystem::path folder = find_model(model, {.weights = false});
  const ts::Options options = options_for(model, folder);
  const ts::Config config = td::read_model_config(folder, options);
  td::Architecture architecture = td::recognize(compiled::families(), config);
  td::warn_of_idle_overrides(folder, config, architecture, options);
  const td::Kernels& kernels = compiled::kernels(choose_dtype(model, folder));
  const td::Placement placement = td::place(
      td::Machine::detect(), launched() ? td::PlacementRequest{1, options.threads, job().host_rank(), job().host_size()}
                                        : td::PlacementRequest{options.ranks, options.threads});
  const size_t ranks = launched() ? job().size() : placement.ranks;
  const bool reads_formats = td::formats_follow_weights(folder, kernels, options);
  const auto weights = reads_formats ? td::open_weights(folder, config, architecture, options.on_warning) : nullptr;
  const auto quantization = kernels.packed_tiles != nullptr && !weights ? td::quantization_of(config) : std::nullopt;
  const bool assumes = quantization && td::announces_formats(*quantization);
  td::Graph graph =
      td::graph_for_inference(architecture, weights.get(), assumes ? compiled::kernels("bf16") : kernels, options);
  if (assumes) {
    td::assume_formats(graph.table, *quantization, kernels);
    warn("the weights are not here, so the sizes assume that they are quantised as such models usually are");
  }
  std::vector<td::AdapterPlan> adapters =
      td::plan_adapters({folder, architecture, graph.table, options}, architecture, graph, kernels, options);
  td::ModelPlan plan(std::move(graph), {ranks, options.sharding, options.expert_groups, options.shares}, kernels,
                     options.cache_dtype, std::move(adapters));
  const td::Partition& partition = plan.partition;
  const td::DevicePlan device =
      td::place_on_device(plan, architecture, options, launched() ? job().host_size() : ranks);
  if (arguments.estimate && !device.name.empty()) throw UsageError("--estimate is for the CPU: leave out --device");
  std::vector<td::Residency> residencies;
  td::for_steps({0, ranks}, placement.ranks, [&](ts::Range of_process) {
    const td::MemoryPlan memory(plan, options, of_process, placement.threads);
    residencies.insert(residencies.end(), memory.ranks.begin(), memory.ranks.end());
  });

  Json report{{"family", architecture.name}, {"dtype", kernels.dtype}, {"ranks", Json::array()}};
  std::string text =
      td::concat(architecture.name, " as ", kernels.dtype, model.int8_cache ? ", with an int8 cache\n" : "\n",
                 table_row({"rank", "heads", "kv heads", "experts", "weights", "resident", "cache/token"}));
  bool streams = false;
  for (size_t rank = 0; rank < ranks; ++rank) {
    const ts::Range heads = partition.heads(architecture.heads, rank);
    const ts::Range kv_heads = td::Partition::kv_heads(heads, architecture.heads / architecture.kv_heads);
    const ts::Range experts = partition.experts(architecture.mixture.experts, rank);
    const size_t host_bytes = td::LoadList(plan.graph, partition, rank).bytes + td::adapter_bytes(plan, rank);
    const size_t bytes = host_bytes + (device.ranks.empty() ? 0 : device.ranks[rank].weight_bytes);
    streams = streams || residencies[rank].resident_bytes < host_bytes;
    size_t token_bytes = 0, late_token_bytes = 0, state_bytes = 0;
    for (size_t index = 0; index < plan.graph.cache_kinds.size(); ++index) {
      const td::CacheKind& kind = plan.graph.cache_kinds[index];
      const size_t page = plan.cache.layouts[rank].page_bytes[index],
                   own = kind.grows() ? page / td::page_positions : 0;
      state_bytes += kind.recurrent ? page : 0;
      token_bytes += own;
      late_token_bytes += kind.lookback ? 0 : own;
    }
    report["ranks"].push_back({{"heads", listed(heads)},
                               {"kv_heads", listed(kv_heads)},
                               {"experts", listed(experts)},
                               {"weight_bytes", bytes},
                               {"resident_bytes", residencies[rank].resident_bytes},
                               {"cache_bytes_per_token", token_bytes},
                               {"cache_bytes_per_token_past_windows", late_token_bytes},
                               {"state_bytes", state_bytes}});
    text += table_row({td::concat(rank), spelled(heads), spelled(kv_heads), spelled(experts), readable_bytes(bytes),
                       readable_bytes(residencies[rank].resident_bytes), readable_bytes(token_bytes)});
  }
  if (plan.cache.state_bytes > 0) {
    text += td::concat("A sequence's state takes up to ", readable_bytes(plan.cache.state_bytes),
                       " of a rank's cache, and so does each snapshot of it.\n");
  }
  if (!device.name.empty()) text += describe(device, report["device"]);
  if (arguments.estimate) {
    if (!architecture.has_decoder()) throw UsageError("--estimate is for models that generate");
    const size_t limit = architecture.position_limit();
    if (limit > 0 && std::max(arguments.prompt_tokens, arguments.depth + 1) > limit) {
      throw UsageError(td::concat("the model has only ", limit, " positions: lower --prompt-tokens or --depth"));
    }
    td::start_matrix_units(plan.kernels, options);
    const EstimateReport estimated = estimate(plan, placement, arguments, options.chunk, streams);
    report["estimate"] = estimated.json;
    text += estimated.text;
  }
  arguments.json ? print_json(report) : print(text);
}

}  // namespace cli
