// What a model's folder says about it, short of its weights.
#pragma once

#include <filesystem>
#include <limits>
#include <vector>

#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/runtime/engine.hpp"
#include "tensorshard/runtime/options.hpp"
#include "tensorshard/runtime/tensor_source.hpp"
#include "tensorshard/runtime/weight_map.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// `path` may also be a config file itself.
inline Config read_model_config(const std::filesystem::path& path, const Options& options) {
  if (!is_present(path)) fail<FileError>("the model folder ", path, " does not exist");
  Config config(is_folder(path) ? path / "config.json" : path);
  for (const auto& [key, value] : options.overrides) config = config.with(key, value);
  return config;
}

/// The model's tensors, once the checkpoint, if there is one, has had its say on whether the head is tied.
inline std::vector<TensorSpec> settle_tensors(Architecture& model, const Kernels& kernels, const Checkpoint* checkpoint,
                                              const std::filesystem::path& folder) {
  const Partition alone(1, Sharding::exact, 1, {});
  const auto list = [&] { return WeightMap(model, alone, 0, kernels, nullptr).list.tensors; };
  std::vector<TensorSpec> tensors = list();
  if (checkpoint == nullptr || !model.tied) return tensors;
  const TensorSource validated(checkpoint, tensors, model.names.prefix, folder);
  model.tied = !stores_own_head(*checkpoint, model.names.prefix, tensors[0]);
  return model.tied ? tensors : list();
}

/// generation_config.json comes before config.json, and what neither says is as in transformers.
inline ModelInfo describe_model(const std::filesystem::path& folder, const Config& config, const Architecture& model) {
  const std::filesystem::path own_file = folder / "generation_config.json";
  const Config generation = is_folder(folder) && is_present(own_file) ? Config(own_file) : config;
  const auto tokens = [&](std::string_view key) {
    std::vector<TokenId> ids;
    for (const std::int64_t id : (generation.has(key) ? generation : config).get<std::vector<std::int64_t>>(key, {})) {
      if (id >= 0 && id <= std::numeric_limits<TokenId>::max()) ids.push_back(static_cast<TokenId>(id));
    }
    return ids;
  };

  ModelInfo info{.family = std::string(model.name),
                 .vocabulary = model.vocabulary,
                 .context = model.positions,
                 .position_limit = model.position_limit(),
                 .has_encoder = model.encoder_layers > 0};
  const std::vector<TokenId> start = tokens("decoder_start_token_id"), padding = tokens("pad_token_id");
  info.decoder_start = !start.empty() ? start[0] : !padding.empty() ? padding[0] : 0;
  info.sampling = {.temperature = generation.get("do_sample", false) ? generation.get("temperature", 1.0F) : 0.0F,
                   .top_k = static_cast<size_t>(std::max<std::int64_t>(generation.get<std::int64_t>("top_k", 50), 0)),
                   .top_p = generation.get("top_p", 1.0F),
                   .repetition_penalty = generation.get("repetition_penalty", 1.0F),
                   .end_tokens = tokens("eos_token_id")};
  return info;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
