// Defines what convert/shard.hpp declares.
#pragma once

#include <filesystem>
#include <vector>

#include "tensorshard/checkpoint/output_folder.hpp"
#include "tensorshard/checkpoint/sharded/writer.hpp"
#include "tensorshard/convert/model_files.hpp"
#include "tensorshard/convert/model_folder.hpp"
#include "tensorshard/convert/shard.hpp"
#include "tensorshard/convert/shard_plan.hpp"
#include "tensorshard/core/cpu.hpp"
#include "tensorshard/core/placement.hpp"
#include "tensorshard/core/thread_pool.hpp"
#include "tensorshard/runtime/head_extras.hpp"
#include "tensorshard/runtime/idle_overrides.hpp"
#include "tensorshard/runtime/model_folder.hpp"
#include "tensorshard/runtime/packer.hpp"
#include "tensorshard/simd/denormals.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Rows go through the very code that loading uses, so the folder gives the bits of the model that it was made from.
inline void encode_matrix(const TensorSource& source, const ShardPlan::Origin& origin, Block block, std::byte* out) {
  const MatmulKernel& kernel = *origin.kernel;
  const size_t depth = block.columns.size(), row_bytes = encoding_of(kernel).bytes(depth);
  const MatrixLoad matrix{.kernel = &kernel,
                          .parts = {{{.weight = origin.tensor, .rows = block.rows}}},
                          .part_panels = divide_up(block.rows.size(), panel_rows),
                          .columns = block.columns};
  if (source.holds_encoded(matrix)) return source.read_encoded(origin.tensor, block, encoding_of(kernel), out);
  const Buffer panels(matrix.bytes());
  Packer(source).pack(matrix, {0, matrix.part_panels}, panels.data());
  std::vector<std::byte> rows(panel_rows * row_bytes);
  for_steps({0, block.rows.size()}, panel_rows, [&](Range few) {
    kernel.unpack_encoded(panels.data() + few.first / panel_rows * matrix.step_bytes(), depth, rows.data());
    std::copy_n(rows.begin(), few.size() * row_bytes, out + few.first * row_bytes);
  });
}

inline std::string shard_details(const Partition& partition, const Kernels& kernels, const Options& options) {
  std::string exceptions;
  for (const auto& [names, own] : options.matrix_dtypes) {
    exceptions +=
        concat(exceptions.empty() ? R"(,"matrix_dtypes":[)" : ",", json_quoted(concat(names, "=", own->dtype)));
  }
  return concat(R"({"dtype":")", kernels.dtype, R"(","ranks":)", partition.ranks(), R"(,"sharding":")",
                partition.sharding_name(), R"(","expert_groups":)", partition.expert_groups(), exceptions,
                exceptions.empty() ? "}" : "]}");
}

inline void encode_rows(const Checkpoint& checkpoint, const TensorSource& source, const ShardPlan& plan,
                        const Quantizer* quantizer, const std::string& name, Block block, std::byte* out) {
  const ShardPlan::Origin& origin = plan.origins.at(name);
  if (origin.kernel != nullptr && quantizer != nullptr)
    return quantizer->read(origin.tensor, origin.kernel->encoding(), block, out);
  if (origin.kernel != nullptr) return encode_matrix(source, origin, block, out);
  if (origin.role.empty()) return checkpoint.read_stored(name, block.rows, out);
  if (origin.role == order_role) {
    const auto order =
        checkpoint.packing(source.name(origin.tensor)).order.subspan(block.rows.first, block.rows.size());
    std::memcpy(out, order.data(), order.size_bytes());
    return;
  }
  const HeadExtras extras(source, plan.head);
  if (origin.role == outliers_role) return extras.read_outliers(block.rows, reinterpret_cast<Float16*>(out));
  if (origin.role == lengths_role) return extras.read_lengths(block.rows, reinterpret_cast<float*>(out));
  std::memcpy(out, &extras.features()[block.rows.first], block.rows.size() * sizeof(std::uint32_t));
}

inline void refuse_adapters_in_shards(const std::filesystem::path& folder, const Options& options) {
  if (options.adapters.empty()) warn_of_adapter_beside(folder, "sharding", options.on_warning);
  for (const Adapter& adapter : options.adapters) {
    if (adapter.folder.empty()) continue;
    fail<Unsupported>("sharding does not apply the adapter ", adapter.folder,
                      ": give it when you load the sharded folder, or fold it into the weights with merge first");
  }
}

TENSORSHARD_ENTRY ShardReport shard_model(const std::filesystem::path& folder, const std::filesystem::path& output,
                                          const std::vector<Family>& families, const Kernels& kernels,
                                          const Options& options, Quantizer* quantizer) {
  require_instructions();
  if (options.random_weights) fail<InvalidArgument>("random weights cannot be sharded");
  const Config config = read_model_config(folder, options);
  Architecture model = recognize(families, config);
  warn_of_idle_overrides(folder, config, model, options);
  const Machine machine = Machine::detect();
  const Partition partition(place(machine, {.ranks = options.ranks, .threads = 1}).ranks, options.sharding,
                            options.expert_groups, options.shares);
  const std::unique_ptr<Checkpoint> checkpoint = open_weights(folder, config, model, options.on_warning);
  refuse_adapters_in_shards(folder, options);
  Options for_files = options;
  for_files.plain_bf16 = true;
  Graph graph = graph_for_inference(model, checkpoint.get(), kernels, for_files);
  const TensorSource source(checkpoint.get(), graph.table.parameters, model.names.prefix, folder);
  warn_of_unused(*checkpoint, model, source.stored_names(), folder, options.on_warning);

  require_apart(output, folder, *checkpoint);
  OutputFolder staged(output);
  require_expendable(output);
  if (quantizer != nullptr) quantizer->prepare(model, graph, source, staged.path());

  ShardPlan plan(graph, partition, source, shard_details(partition, kernels, options));
  plan.manifest.save_id = new_save_id();
  Progress progress{"sharding", 0, encoded_bytes(plan.manifest), plan.manifest.files.size()};
  staged.require_space(progress.bytes_total);
  if (json_of(model.config) != json_of(config)) {
    report(options.on_warning, concat("only the text model is sharded: ", output,
                                      " will lack the other parts of this multimodal model, such as a vision tower"));
  }
  if (!options.overrides.empty()) write_config(staged.path(), json_of(config));
  copy_model_files(folder, staged.path());

  report(options.on_progress, progress);
  ThreadPool pool(place(machine, {.ranks = 1, .threads = options.threads}).cpus);
  write_sharded(plan.manifest, staged.path(), [&](const std::string& name, Block block, std::byte* out) {
    const size_t row_bytes = plan.manifest.tensors.at(name).encoding.bytes(block.columns.size());
    pool.run([&](size_t worker) {
      const FlushDenormals mode;
      const Range panels = even_part(divide_up(block.rows.size(), panel_rows), pool.size(), worker);
      const Range rows = intersect(scaled(panels, panel_rows), {0, block.rows.size()});
      if (rows.empty()) return;
      encode_rows(*checkpoint, source, plan, quantizer, name, {shifted(rows, block.rows.first), block.columns},
                  out + rows.first * row_bytes);
    });
    progress.bytes_done += block.rows.size() * row_bytes;
    report(options.on_progress, progress);
  });
  staged.commit();
  return {partition.ranks(), graph.table.parameters.size(), progress.bytes_total};
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
