// Layer reduction: a shallower model, whose layers start as some of the original's.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/convert/published_form.hpp"
#include "tensorshard/runtime/unused_tensors.hpp"
#include "tensorshard/train/compress/config.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class LayerReduction {
 public:
  [[gnu::cold]] explicit LayerReduction(Config section)
      : section_(std::move(section)), kept_(section_.get<std::vector<size_t>>("teacher_layer")) {
    if (kept_.empty()) section_.refuse("teacher_layer", "at least one layer must stay");
    if (section_.get("keep_number_layer", kept_.size()) != kept_.size())
      section_.refuse("keep_number_layer", concat("\"teacher_layer\" lists ", kept_.size()));
  }

  /// Whether the model may be the result already, as a run's own folder is.
  [[nodiscard]] bool has_depth_of(const Architecture& model) const { return layers_of(model).size() == kept_.size(); }

  /// `config` with the new count, and with only the kept entries of each list that has one for each layer.
  [[nodiscard, gnu::cold]] Config restated(const Config& config, const std::vector<Family>& families) const {
    const Architecture model = recognize(families, config);
    const size_t layers = check(model);
    const bool nested = config.is_object("text_config");
    nlohmann::json whole = json_of(config);
    for (const auto& item : (nested ? whole["text_config"] : whole).items()) {
      nlohmann::json& value = item.value();
      if (is_listed(item.key(), "num_hidden_layers num_layers n_layer n_layers")) value = kept_.size();
      if (!value.is_array() || value.size() != layers || item.key().find("layer") == std::string::npos) continue;
      const nlohmann::json all = std::exchange(value, nlohmann::json::array());
      for (const size_t layer : kept_) value.push_back(all[layer]);
    }
    Config result = config_from(std::move(whole), config.name());
    const Architecture reduced = recognize(families, result);
    for (size_t index = 0; index < kept_.size(); ++index) {
      const LayerSpec& before = layers_of(model)[kept_[index]];
      if (has_depth_of(reduced) && is_alike(layers_of(reduced)[index], before)) continue;
      section_.refuse("teacher_layer", concat("the config of this ", model.name, " cannot say that layer ", index,
                                              " has the window, positions and experts of layer ", kept_[index]));
    }
    return result;
  }

  /// The original's tensors, with the kept layers renumbered and the others gone.
  [[nodiscard, gnu::cold]] std::shared_ptr<const Checkpoint> view(const std::shared_ptr<const Checkpoint>& original,
                                                                  const Architecture& model) const {
    if (model.encoder_parts.shares_layers) return original;
    const std::string stem = concat(".", stem_of(model), ".");
    NamedTensors tensors;
    for (const auto& entry : original->tensors()) {
      const std::string name = concat(".", entry.first);
      const size_t at = name.find(stem), digits = at + stem.size();
      const bool in_layer = at != std::string::npos && !is_harmless(entry.first, entry.second);
      const TensorPointer tensor = make_tensor<TensorOfCheckpoint>(original, entry.first);
      if (!in_layer) tensors[entry.first] = tensor;
      for (size_t index = 0; in_layer && index < kept_.size(); ++index) {
        const std::string number = concat(kept_[index], ".");
        if (name.compare(digits, number.size(), number) != 0) continue;
        tensors[concat(name.substr(1, digits - 1), index, ".", name.substr(digits + number.size()))] = tensor;
      }
    }
    return std::make_shared<TensorTable>(std::move(tensors), original->file_count());
  }

 private:
  static const std::vector<LayerSpec>& layers_of(const Architecture& model) {
    return model.has_decoder() ? model.decoder : model.encoder;
  }
  static std::string_view stem_of(const Architecture& model) {
    return model.names.layer.substr(0, model.names.layer.find(".#"));
  }
  static bool is_alike(const LayerSpec& a, const LayerSpec& b) {
    return a.window == b.window && a.rope == b.rope && a.has_experts() == b.has_experts() && a.keys_of == b.keys_of;
  }

  /// Returns the number of its layers.
  [[nodiscard]] size_t check(const Architecture& model) const {
    if (model.has_decoder() && !model.encoder.empty())
      section_.refuse("enabled", "a model with both an encoder and a decoder keeps its layers");
    const size_t layers = layers_of(model).size();
    if (std::ranges::max(kept_) >= layers)
      section_.refuse("teacher_layer", concat("the model has ", layers, " layers, counted from 0"));
    const std::string stem = concat(model.names.prefix, stem_of(model));
    if (!section_.get("module_name_prefix", stem).ends_with(stem_of(model)))
      section_.refuse("module_name_prefix", concat("the layers of this ", model.name, " are ", stem));
    return layers;
  }

  Config section_;
  std::vector<size_t> kept_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
