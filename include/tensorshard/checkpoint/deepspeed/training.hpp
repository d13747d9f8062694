// A DeepSpeed training checkpoint as one whole model. Each model-parallel rank's tensors are first put together from
// its data-parallel ranks; then tensor ranks are joined, and pipeline stages laid side by side.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/deepspeed/save_folder.hpp"
#include "tensorshard/checkpoint/deepspeed/split_by_name.hpp"
#include "tensorshard/checkpoint/deepspeed/split_by_pattern.hpp"
#include "tensorshard/checkpoint/deepspeed/zero.hpp"
#include "tensorshard/core/progress.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A checkpoint, and what to call it.
struct DescribedCheckpoint {
  std::unique_ptr<Checkpoint> weights;
  std::string kind;
  std::string version;  ///< Of the program or format that wrote it; empty if none is recorded.
};

class DeepSpeedReader {
 public:
  /// `model` may be empty: it is needed only for tensor ranks whose split the checkpoint does not describe.
  static DescribedCheckpoint open(const SaveFolder& save, const Config& model, const WarningCallback& warn) {
    return DeepSpeedReader(save, model, warn).read();
  }

  /// Adam's "exp_avg" or "exp_avg_sq" under the names of the parameters that were trained. Null if the save has none.
  static std::unique_ptr<Checkpoint> open_moment(const SaveFolder& save, const Config& model, std::string_view moment) {
    return DeepSpeedReader(save, model, {}, moment).read().weights;
  }

  /// How many updates the moments have seen.
  static size_t optimizer_steps(const SaveFolder& save) {
    const TorchFile file(save.model_states(0));
    const size_t steps = file.root()["global_steps"].size_or(0);
    return steps - std::min(steps, file.root()["skipped_steps"].size_or(0));
  }

 private:
  DeepSpeedReader(const SaveFolder& save, const Config& model, const WarningCallback& warn,
                  std::string_view moment = "")
      : save_(save),
        model_(model),
        warn_(warn),
        moment_(moment),
        first_(save.model_states(0)),
        layers_(find_layers()) {}

  DescribedCheckpoint read() {
    const PythonValue state = first_.root();
    count_model_ranks();
    if (!save_.is_universal() && (state["ds_autoep_layers"].at(0) || (has_experts() && model_ranks_ > 1))) {
      fail<Unsupported>(first_.path(),
                        ": experts can be merged only from deepspeed.moe with no tensor or pipeline ranks");
    }

    // A layer that several stages share is the same on all of them, and the first is kept.
    std::vector<NamedTensors> tensor_ranks(tensor_ranks_);
    for (size_t rank = 0; rank < model_ranks_; ++rank) tensor_ranks[rank % tensor_ranks_].merge(read_rank(rank));
    if (moment_.empty()) {
      add_layer_files(tensor_ranks);
      add_expert_files(tensor_ranks.front());
    }

    NamedTensors tensors = std::move(universal_);
    SplitPatterns patterns(state["universal_checkpoint_info"]);
    for (const auto& [name, pieces] : pieces_by_name(tensor_ranks)) {
      if (!tensors.contains(name) && !aliases_.contains(name)) tensors[name] = join_ranks(name, pieces, patterns);
    }
    for (const auto& [alias, owner] : aliases_) {
      if (tensors.contains(owner)) tensors.emplace(alias, tensors[owner]);
    }
    for (const std::string& name : placeholders_) {
      if (!tensors.contains(name)) warn(concat("no values are saved for ", name, ", which is right if it is tied"));
    }
    if (!state["module"]) warn("a pipeline's tensors are named by layer number; rename them for the model's own code");
    if (tensors.empty() && !moment_.empty()) return {};
    if (tensors.empty()) fail<FileError>(save_.path(), " holds no weights: are its layer_* files missing?");
    return {std::make_unique<TensorTable>(std::move(tensors), files_), kind(),
            state["ds_version"] ? state["ds_version"].text() : ""};
  }

  void warn(const std::string& message) const { report(warn_, message); }

  [[nodiscard]] bool has_experts() const { return static_cast<bool>(first_.root()["num_experts"]); }

  [[nodiscard]] std::string kind() const {
    if (save_.is_universal()) return "DeepSpeed universal";
    std::string text = !save_.has_optimizer_files() ? "DeepSpeed stage 0"
                       : stage_ == 0                ? "DeepSpeed bf16 optimizer"
                                                    : concat("DeepSpeed ZeRO stage ", stage_);
    if (has_experts()) text += ", mixture of experts";
    if (tensor_ranks_ > 1) text += concat(", ", tensor_ranks_, " tensor ranks");
    if (model_ranks_ > tensor_ranks_) text += concat(", ", model_ranks_ / tensor_ranks_, " pipeline stages");
    return text;
  }

  /// The numbers are the layer and the tensor rank.
  [[nodiscard]] std::vector<SaveFolder::Match> find_layers() const {
    std::vector<SaveFolder::Match> layers = save_.find("layer_#-model_#-model_states.pt");
    for (SaveFolder::Match& layer : save_.find("layer_#-model_states.pt")) {
      layers.push_back({std::move(layer.path), {layer.numbers[0], 0}});
    }
    return layers;
  }

  void count_model_ranks() {
    const PythonValue degrees = first_.root()["checkpoint_parallel_dimensions"];
    model_ranks_ = std::max({first_.root()["mp_world_size"].size_or(1), save_.find("mp_rank_#_model_states.pt").size(),
                             degrees["tp_degree"].size_or(1) * degrees["pp_degree"].size_or(1), size_t{1}});
    for (size_t rank = 0; rank < model_ranks_; ++rank) std::ignore = save_.model_states(rank);

    size_t apparent = first_.root()["module"] ? model_ranks_ : 1;
    for (const SaveFolder::Match& layer : layers_) apparent = std::max(apparent, layer.numbers[1] + 1);
    tensor_ranks_ = degrees["tp_degree"].size_or(apparent);
    if (tensor_ranks_ == 0 || model_ranks_ % tensor_ranks_ != 0 || (!layers_.empty() && apparent > tensor_ranks_)) {
      fail<FileError>(save_.path(), " has files of ", model_ranks_, " model-parallel ranks that do not form stages of ",
                      tensor_ranks_, " tensor ranks: one is missing or from another save");
    }
  }

  /// The best copy of every tensor: the master if there is one, or else the one that the model computed with.
  NamedTensors read_rank(size_t rank) {
    const TorchFile file(save_.model_states(rank));
    ++files_;
    const PythonValue state = file.root();
    if (state["global_steps"].size_or(0) != first_.root()["global_steps"].size_or(0)) {
      fail<FileError>(file.path(), " and ", first_.path(), " are from different saves");
    }
    const ParameterGroups groups = parameter_groups(state["param_shapes"]);
    NamedTensors tensors;
    if (save_.is_universal()) {
      read_universal(groups);
    } else if (save_.has_optimizer_files() || save_.is_stage3()) {
      tensors = read_masters(groups, rank);
    } else if (!groups.empty() && rank == 0) {
      warn(concat(save_.path(),
                  " has no *_optim_states.pt, so the weights are the model's own, not the float32 masters"));
    }
    for (const auto& [alias, owner] : state["shared_params"].entries()) aliases_.emplace(alias, owner.text());
    if (!moment_.empty()) return tensors;

    tensors.merge(read_frozen(file, rank));
    for (const PythonValue& name : state["buffer_names"].items()) buffers_.insert(name.text());
    add_module(file, tensors);
    return tensors;
  }

  /// Adds what has no master. Stage 0 and older checkpoints show a tie only by a shared storage.
  void add_module(const TorchFile& file, NamedTensors& tensors) {
    std::map<std::string, std::string> owners;  // Of each view.
    for (const auto& [key, value] : file.root()["module"].entries()) {
      const std::optional<TensorLayout> layout = file.find_layout(value);
      if (!layout) continue;
      const std::string name(key);
      if (save_.is_stage3() && layout->checked_span(name) == 0) {
        placeholders_.insert(name);
        continue;
      }
      const std::string view = concat(layout->offset, shape_text(layout->shape), shape_text(layout->strides));
      const std::string& owner = owners.emplace(view, name).first->second;
      if (tensors.emplace(name, stored_tensor(*layout)).second && owner != name) aliases_.emplace(name, owner);
    }
  }

  NamedTensors read_masters(const ParameterGroups& groups, size_t rank) {
    std::vector<ZeroPartition> partitions;
    do {
      partitions.emplace_back(save_.optimizer_states(rank, partitions.size()), moment_);
      if (partitions.back().vectors.empty()) return {};
      if (partitions.back().rank_counts != partitions.front().rank_counts) {
        fail<FileError>(partitions.back().path, " and ", partitions.front().path, " are from different saves");
      }
    } while (partitions.size() < partitions.front().rank_count());
    files_ += partitions.size();
    stage_ = partitions.front().stage;
    if (stage_ == 3) return stage3_masters(groups, partitions);
    return grouped_masters(groups, partitions,
                           first_.root()["ds_config"]["use_data_before_expert_parallelism"].size_or(0) != 0);
  }

  /// Stage 3 cuts frozen parameters like the others, but keeps the pieces with the model states.
  NamedTensors read_frozen(const TorchFile& file, size_t rank) {
    const auto shapes = file.root()["frozen_param_shapes"].entries();
    if (!save_.is_stage3() || shapes.empty()) return file.state_dict(file.root()["frozen_param_fragments"]);
    RankPieces pieces;
    for (size_t data_rank = 0; data_rank < std::max<size_t>(file.root()["dp_world_size"].size(), 1); ++data_rank) {
      const TorchFile states(save_.model_states(rank, data_rank));
      const PythonValue fragments = states.root()["frozen_param_fragments"];
      const NamedTensors saved = states.state_dict(fragments);
      for (const auto& [name, shape] : shapes) {
        const auto piece = saved.find(name);
        if (piece == saved.end()) fragments.expected(concat("a piece of ", name));
        pieces[piece->first].push_back(piece->second);
      }
    }
    NamedTensors tensors;
    for (const auto& [name, shape] : shapes) {
      tensors[std::string(name)] = unflatten({name, shape}, pieces[std::string(name)]);
    }
    return tensors;
  }

  /// A folder for each parameter, which is whole already. Stage 3 leaves it flat.
  void read_universal(const ParameterGroups& groups) {
    if (groups.empty()) first_.root()["param_shapes"].expected("the list of parameters");
    for (const std::vector<ZeroParameter>& group : groups) {
      for (const ZeroParameter& parameter : group) {
        if (universal_.contains(parameter.name)) continue;
        const std::filesystem::path path =
            listed_file(first_.path(), concat("zero/", parameter.name, "/", moment_.empty() ? "fp32" : moment_, ".pt"));
        if (!moment_.empty() && universal_.empty() && !is_present(path)) return;
        const TorchFile file(path);
        ++files_;
        const PythonValue whole = file.root()["param"];
        universal_[parameter.name] = whole ? file.tensor(whole) : unflatten(parameter, {file.tensor(file.root())});
      }
    }
  }

  /// A pipeline keeps its 16-bit weights and its buffers in a file for each layer. A tied layer is there under its
  /// number, but among the masters as "tied_modules.<tie>.<key>".
  void add_layer_files(std::vector<NamedTensors>& tensor_ranks) {
    for (const SaveFolder::Match& layer : layers_) {
      if (tensor_ranks_ > 1) {  // Each file vouches for the next rank's.
        save_.require(concat("layer_", zero_padded(layer.numbers[0], 2), "-model_",
                             zero_padded((layer.numbers[1] + 1) % tensor_ranks_, 2), "-model_states.pt"));
      }
      NamedTensors& tensors = tensor_ranks[layer.numbers[1]];
      const auto is_tied = [&](const std::string& key, const TensorInfo& info) {
        for (auto at = tensors.lower_bound("tied_modules."); at != tensors.lower_bound("tied_modules/"); ++at) {
          if (at->first.ends_with("." + key) && at->second->info().shape == info.shape) return true;
        }
        return false;
      };
      const TorchFile file(layer.path);
      ++files_;
      for (const auto& [key, tensor] : file.state_dict(file.root())) {
        const std::string name = concat(layer.numbers[0], ".", key);
        if (!is_tied(key, tensor->info()) && tensors.emplace(name, tensor).second) from_layer_files_.insert(name);
      }
    }
  }

  /// Each expert has a file, in which it bears its global number.
  void add_expert_files(NamedTensors& tensors) {
    if (save_.is_universal()) return;
    const PythonValue counts = first_.root()["num_experts"];
    const bool per_layer = counts.is(PythonValue::Kind::sequence);  // At first, one file held an expert of every layer.
    const std::vector<size_t> experts = per_layer ? counts.sizes() : std::vector{counts.size_or(0)};
    for (size_t layer = 0; layer < experts.size(); ++layer) {
      for (size_t expert = 0; expert < experts[layer]; ++expert) {
        const TorchFile file(save_.required(
            concat(per_layer ? concat("layer_", layer, "_") : "", "expert_", expert, "_mp_rank_00_model_states.pt")));
        ++files_;
        tensors.merge(file.state_dict(file.root()));
      }
    }
  }

  [[nodiscard]] TensorPointer join_ranks(const std::string& name, const TensorList& pieces,
                                         SplitPatterns& patterns) const {
    if (pieces.size() == 1) return patterns.unpadded(name, pieces.front());
    if (TensorPointer whole = patterns.join_if_named(name, pieces)) return patterns.unpadded(name, whole);
    if (buffers_.contains(name)) return make_tensor<ReplicatedTensor>(name, pieces);
    // The patterns know a tied layer only by its name among the masters.
    if (patterns.empty() || (from_layer_files_.contains(name) && split_of(name) != Slicing::unknown)) {
      return join_by_name(name, pieces, model_);
    }
    return patterns.unpadded(name, join(name, pieces, 0));
  }

  const SaveFolder& save_;
  const Config& model_;
  const WarningCallback& warn_;
  std::string_view moment_;  ///< Empty for the weights.
  TorchFile first_;          ///< The model states of rank 0.
  std::vector<SaveFolder::Match> layers_;

  size_t model_ranks_ = 1;  ///< Tensor ranks times pipeline stages.
  size_t tensor_ranks_ = 1;
  size_t stage_ = 0;
  size_t files_ = 0;
  NamedTensors universal_;
  std::map<std::string, std::string> aliases_;  ///< From a tied parameter to the one that is stored.
  std::set<std::string> buffers_;
  std::set<std::string> placeholders_;
  std::set<std::string> from_layer_files_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
