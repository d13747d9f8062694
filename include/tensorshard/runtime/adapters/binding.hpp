// Which parameter of a model each tensor of an adapter changes. Both loading and `merge` start here.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/adapter/adapter_file.hpp"
#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/runtime/options.hpp"
#include "tensorshard/runtime/unused_tensors.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class BoundAdapter {
 public:
  /// Fails unless every tensor fits a parameter. Those for the parts of a model that see images stay in `file.changes`.
  [[gnu::cold]] BoundAdapter(const std::filesystem::path& folder, const Architecture& model,
                             const ParameterTable& table)
      : file(folder), embedding_(table.matrices[0].parts[0][0].weight), tied_(model.tied) {
    const TensorNames& names = model.names;
    for (const Parameter& parameter : table.parameters) {
      TensorChange change = take(names.prefix, parameter.name);
      // In memory, transformers calls every head "lm_head".
      if (!change.any() && parameter.name == concat(names.head, ".weight"))
        change = take(names.prefix, "lm_head.weight");
      check(change, parameter);
      changes_.push_back(std::move(change));
    }
    TensorChange& embedding = changes_[embedding_];
    if (embedding.any() && !model.encoder.empty()) {
      fail<Unsupported>(folder, " changes the embedding (", embedding.example(), "), which is not supported in ",
                        model.name, ", whose encoder and decoder share it");
    }
    if (tied_) {
      tied_head_ = take(names.prefix, concat(names.head, ".weight"));
      if (!tied_head_.any()) tied_head_ = take(names.prefix, "lm_head.weight");
      check(tied_head_, table.parameters[embedding_]);
      if (tied_head_.saved.empty() && embedding.saved_in_place) tied_head_.saved = embedding.saved;
      if (embedding.saved.empty() && tied_head_.saved_in_place) embedding.saved = tied_head_.saved;
    }
    for (const auto& [name, change] : file.changes) {
      if (is_harmless(name, file.weights->info(change.example()))) continue;
      if (name.find("kv_b_proj") != std::string::npos || name.find(".experts.") != std::string::npos) {
        fail<Unsupported>(folder, " changes ", change.example(),
                          ", but neither latent attention's kv_b_proj nor routed experts take an adapter");
      }
      fail<FileError>(folder, " has the tensor ", change.example(), ", which fits no module of this ", model.name,
                      ": check that the adapter was made for this model, and for generating text");
    }
  }

  /// For a tied pair, this is the embedding's.
  [[nodiscard]] const TensorChange& of(ParameterId parameter) const { return changes_[parameter]; }
  /// For a tied pair, this is the head's.
  [[nodiscard]] const TensorChange& of_multiplied(ParameterId parameter) const {
    return parameter == embedding_ ? tied_head_ : changes_[parameter];
  }

  AdapterFile file;

 private:
  [[gnu::cold]] TensorChange take(std::string_view prefix, std::string_view name) {
    for (const std::string& start : name_starts(prefix)) {
      if (auto found = file.changes.extract(concat(start, name))) return std::move(found.mapped());
    }
    return {};
  }

  [[gnu::cold]] void check(const TensorChange& change, const Parameter& parameter) const {
    const auto refuse = [&](const std::string& tensor, const std::vector<size_t>& shape) {
      fail<FileError>(file.folder, ": tensor ", tensor, " is for a weight of the shape ", shape_text(shape),
                      ", but the model's ", parameter.name, " has ", shape_text(parameter.shape),
                      ": the adapter was made for another model, or for one with a resized vocabulary");
    };
    if (!change.saved.empty() && file.weights->info(change.saved).shape != parameter.shape)
      refuse(change.saved, file.weights->info(change.saved).shape);
    if (!change.lora) return;
    const Lora& lora = *change.lora;
    std::vector<size_t> shape{lora.outputs, lora.inputs};
    if (lora.of_embedding || parameter.transposed) std::swap(shape[0], shape[1]);
    if (shape != parameter.shape) refuse(lora.a, shape);
  }

  ParameterId embedding_;
  bool tied_;
  std::vector<TensorChange> changes_;
  TensorChange tied_head_;  // No change, unless the head is tied.
};

/// The adapters of one engine.
struct BoundAdapters {
  /// `folder` is the model's.
  [[gnu::cold]] BoundAdapters(const std::filesystem::path& folder, const Architecture& model,
                              const ParameterTable& table, const Options& options) {
    std::optional<std::filesystem::path> unnamed;
    list.emplace_back();
    for (const Adapter& adapter : options.adapters) {
      if (adapter.name.empty() ? unnamed.has_value() : std::ranges::count(names, adapter.name) > 0) {
        fail<InvalidArgument>(adapter.name.empty() ? "two adapters have no name"
                                                   : concat("two adapters are named \"", adapter.name, "\""),
                              ": a sequence has one adapter, so each needs a name of its own");
      }
      if (adapter.name.empty()) {
        unnamed = adapter.folder;
        continue;
      }
      names.push_back(adapter.name);
      list.emplace_back();
      if (!adapter.folder.empty()) list.back().emplace(adapter.folder, model, table);
    }
    if (has_adapter(folder) && !unnamed) unnamed = folder;
    if (unnamed && !unnamed->empty()) {
      list[0].emplace(*unnamed, model, table);
      if (std::error_code ignored; has_adapter(folder) && !std::filesystem::equivalent(folder, *unnamed, ignored))
        report(options.on_warning, concat(*unnamed, " applies in place of the adapter in ", folder));
    }
    if (names.empty() && !list[0]) list.clear();
  }

  std::vector<std::optional<BoundAdapter>> list;  ///< Empty, or the default and then one for each name.
  std::vector<std::string> names;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
