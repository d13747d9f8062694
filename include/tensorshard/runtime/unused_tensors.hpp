// Reporting the tensors that a checkpoint has and its model does not use.
#pragma once

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/core/progress.hpp"
#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/runtime/tensor_source.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Whether two tensors of one shape have the same bits as float32. Stops at the first block that differs.
[[gnu::cold]] inline bool same_values(const Checkpoint& checkpoint, std::string_view first, std::string_view second) {
  constexpr size_t block_elements = size_t{1} << 16U;
  const size_t rows = checkpoint.info(first).rows(), width = checkpoint.info(first).columns();
  const size_t step = divide_up(block_elements, width);
  std::vector<float> ours(step * width), theirs(step * width);
  for (size_t row = 0; row < rows; row += step) {
    const size_t count = std::min(step, rows - row);
    checkpoint.read(first, {{row, row + count}, {0, width}}, {ours.data(), count, width, width});
    checkpoint.read(second, {{row, row + count}, {0, width}}, {theirs.data(), count, width, width});
    if (std::memcmp(ours.data(), theirs.data(), count * width * sizeof(float)) != 0) return false;
  }
  return true;
}

/// Buffers that follow from the config, which older code saved, the parts of a multimodal model that see or hear, and
/// the module that predicts further tokens.
[[gnu::cold]] inline bool is_harmless(std::string_view stored, const TensorInfo& info) {
  const std::string name = concat(".", stored);
  for (const char* end : {".inv_freq",
                          ".cos_cached",
                          ".sin_cached",
                          ".position_ids",
                          ".embed_positions",
                          ".embed_positions.weight",
                          ".embed_positions.weights",
                          ".embed_positions._float_tensor",
                          "coder.version",
                          ".e2e_query.weight",
                          ".e2e_query.bias",
                          ".e2w_query.weight",
                          ".e2w_query.bias",
                          ".w2e_query.weight",
                          ".w2e_query.bias",
                          ".masked_bias",
                          ".causal_mask",
                          ".future_mask",
                          "._extra_state",
                          ".EncDecAttention.relative_attention_bias.weight"}) {  // transformers drops the last too.
    if (name.ends_with(end)) return true;
  }
  for (const char* part : {".vision_tower.", ".vision_model.", ".visual.", ".vision_embedder.", ".embed_vision.",
                           ".audio_tower.", ".embed_audio.", ".multi_modal_projector.", ".mm_projector.", ".mtp."}) {
    if (name.find(part) != std::string::npos) return true;
  }
  return name.ends_with(".bias") && info.shape.size() == 4;  // A causal mask.
}

/// What the names start with of the tensors that the config itself leaves idle: those of the layers after the last,
/// which predict further tokens, and the keys and values of layers that read another's cache.
[[gnu::cold]] inline std::vector<std::string> idle_modules(const Architecture& model) {
  const size_t further = std::min(model.config.get<size_t>("num_nextn_predict_layers", 0), model.layers);
  const TensorNames& names = model.names;
  std::vector<std::string> modules;
  for (const std::string& start : name_starts(names.prefix)) {
    for (const size_t layer : indices(shifted({0, further}, model.layers)))
      modules.push_back(start + indexed(names.layer, layer));
    for (const LayerSpec& layer : model.decoder) {
      if (!layer.keys_of) continue;
      for (const std::string_view module : {names.key, names.value, names.key_norm})
        modules.push_back(concat(start, indexed(names.layer, layer.index), module, "."));
    }
  }
  return modules;
}

/// AutoGPTQ gave every module a bias, which is zero where the model has none.
[[gnu::cold]] inline bool is_zero_bias(const Checkpoint& checkpoint, const std::string& name, const TensorInfo& info) {
  if (!name.ends_with(".bias") || !misfit_of(info, {info.rows()}).empty()) return false;
  std::vector<float> values(info.rows());
  checkpoint.read(name, {{0, values.size()}, {0, 1}}, {values.data(), values.size(), 1, 1});
  return std::ranges::all_of(values, [](float value) { return value == 0; });
}

/// `used` has the stored name of each parameter of `model`, of which the first is the embedding.
[[gnu::cold]] inline void warn_of_unused(const Checkpoint& checkpoint, const Architecture& model,
                                         const std::vector<std::string>& used, const std::filesystem::path& folder,
                                         const WarningCallback& on_warning) {
  if (!on_warning || used.size() == checkpoint.tensors().size()) return;
  std::set<std::string> known;
  for (const std::string& name : used) known.insert(name);
  const std::string head = stored_name(checkpoint, model.names.prefix, concat(model.names.head, ".weight"));
  const auto copies_embedding = [&](const std::string& name, const TensorInfo& info) {
    if (!checkpoint.saved_dtype().empty() || !misfit_of(info, checkpoint.info(used[0]).shape).empty()) return false;
    return name == head || same_values(checkpoint, used[0], name);  // `ties_head` has compared the head.
  };

  const std::vector<std::string> idle = idle_modules(model);
  // Around an encoder's layers lie poolers, heads for other tasks, and perhaps a decoder.
  const std::string_view layers = model.encoder_names.layer.substr(0, model.encoder_names.layer.find('#'));
  const auto is_idle = [&](const std::string& name) {
    if (!model.has_decoder() && name.find(layers) == std::string::npos) return true;
    return std::ranges::any_of(idle, [&](const std::string& module) { return name.starts_with(module); });
  };

  constexpr size_t most_listed = 8;
  std::string listed;
  size_t count = 0;
  for (const auto& [name, info] : checkpoint.tensors()) {
    if (known.contains(name) || is_harmless(name, info) || is_idle(name) || copies_embedding(name, info) ||
        is_zero_bias(checkpoint, name, info))
      continue;
    if (++count <= most_listed) listed += concat(count > 1 ? ", " : "", name);
  }
  if (count > most_listed) listed += concat(", and ", count - most_listed, " more");
  if (count == 0) return;
  report(on_warning, concat(folder, " has tensors that this ", model.name, " does not use: ", listed,
                            "; check that config.json describes these weights"));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
