// A checkpoint with a PEFT adapter folded into its weights as they are read.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/adapter/low_rank.hpp"
#include "tensorshard/runtime/adapters/binding.hpp"
#include "tensorshard/runtime/model_folder.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Tensors keep their types. It holds the low-rank matrices of one tensor at a time, so it is for one thread.
class FoldedCheckpoint final : public Checkpoint {
 public:
  /// `weights` are those of `model`, from `folder`.
  [[gnu::cold]] FoldedCheckpoint(std::unique_ptr<Checkpoint> weights, Architecture model,
                                 const std::filesystem::path& folder, const std::filesystem::path& adapter) {
    const PublishedNames published(*weights, model);
    base_ = published.view(std::move(weights));
    infos_ = base_->tensors();
    model.tied = ties_head(model, *base_);
    const ParameterTable table = Transformer::graph_of(model).table;
    const std::vector<std::string> names = find_tensors(*base_, table.parameters, model.names.prefix, folder);
    adapter_ = std::make_unique<BoundAdapter>(adapter, model, table);
    const BoundAdapter& bound = *adapter_;
    if (!bound.file.changes.empty()) {
      fail<Unsupported>(adapter, " has the tensor ", bound.file.changes.begin()->second.example(),
                        ", and only the changes to a text model can be folded in");
    }
    for (ParameterId id = 0; id < names.size(); ++id) {
      if (bound.of(id).any()) origins_[names[id]] = {names[id], &bound.of(id), table.parameters[id].transposed};
    }
    const ParameterId embedding = table.matrices[0].parts[0][0].weight;
    if (!model.tied || (!bound.of(embedding).any() && !bound.of_multiplied(embedding).any())) return;
    unties_ = model.encoder.empty();  // In T5 the key also scales the head's input, and a head that differs is enough.

    // The pair may have been stored under either name, or both.
    const std::string& stored = names[embedding];
    const auto separate = [&](std::string_view module, std::string_view start, const TensorChange& change) {
      std::string name = stored_name(*base_, model.names.prefix, concat(module, ".weight"));
      if (name.empty())
        name = concat(stored.starts_with("language_model.") ? "language_model." : "", start, module, ".weight");
      infos_[name] = base_->info(stored);
      origins_[name] = {stored, &change};
    };
    separate(model.names.embedding, model.names.prefix, bound.of(embedding));
    separate(model.names.head, "", bound.of_multiplied(embedding));
  }

  /// The model's config, as it must be for these weights.
  [[nodiscard]] Config restated(const Config& config) const {
    if (!unties_) return config;
    Config untied = config.with("tie_word_embeddings", "false");
    if (!config.is_object("text_config")) return untied;
    return with_child(untied, "text_config", config.child("text_config").with("tie_word_embeddings", "false"));
  }

  [[nodiscard]] const Tensors& tensors() const override { return infos_; }
  [[nodiscard]] size_t file_count() const override { return base_->file_count() + 1; }

  void read(std::string_view name, Block slice, MatrixView<float> out) const override {
    const auto found = origins_.find(name);
    if (found == origins_.end()) return base_->read(name, slice, out);
    const Origin& origin = found->second;
    const TensorChange& change = *origin.change;
    const Checkpoint& adapter = *adapter_->file.weights;
    const auto weights = [&](Range rows, MatrixView<float> values) {
      const Block block{rows, {0, values.columns}};
      change.saved.empty() ? base_->read(origin.name, block, values) : adapter.read(change.saved, block, values);
    };
    const size_t width = info(name).columns();
    std::vector<float> values(out.rows * width);
    const MatrixView<float> rows{values.data(), out.rows, width, width};
    weights(slice.rows, rows);
    if (change.lora) {
      if (current_ != &origin) {
        folded_ = std::make_unique<FoldedMatrix>(adapter, *change.lora, origin.transposed || change.lora->of_embedding,
                                                 weights);
        current_ = &origin;
      }
      folded_->apply(slice.rows, rows);
    }
    for (size_t row = 0; row < out.rows; ++row)
      std::copy_n(&rows[row][slice.columns.first], out.columns, out[row].begin());
  }

  void read_stored(std::string_view name, Range rows, std::byte* out) const override {
    origins_.contains(name) ? Checkpoint::read_stored(name, rows, out) : base_->read_stored(name, rows, out);
  }

 private:
  struct Origin {
    std::string name;  // In `base_`.
    const TensorChange* change = nullptr;
    bool transposed = false;
  };

  std::unique_ptr<Checkpoint> base_;
  std::unique_ptr<const BoundAdapter> adapter_;
  Tensors infos_;
  std::map<std::string, Origin, std::less<>> origins_;
  bool unties_ = false;
  mutable const Origin* current_ = nullptr;
  mutable std::unique_ptr<FoldedMatrix> folded_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
