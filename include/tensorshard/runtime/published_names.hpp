// From the names in a saved state_dict() to those that the graph asks for.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/runtime/expert_stacks.hpp"
#include "tensorshard/runtime/latent_matrices.hpp"
#include "tensorshard/runtime/tensor_source.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class Zeros final : public ComputedTensor {
 public:
  explicit Zeros(std::vector<size_t> shape) : ComputedTensor({.type = ScalarType::f32, .shape = std::move(shape)}) {}

 private:
  void compute(Block /*slice*/, MatrixView<float> out) const override {
    for (size_t row = 0; row < out.rows; ++row) std::ranges::fill(out[row], 0.0F);
  }
};

class PublishedNames {
 public:
  /// Learns from `stored` how the model was wrapped.
  [[gnu::cold]] PublishedNames(const Checkpoint& stored, const Architecture& model)
      : names_(model.names), vocabulary_(model.vocabulary), stacks_(model), latent_(model) {
    if (find_wrapper(stored, concat(names_.embedding, ".weight"), names_.prefix)) return;
    // An encoder and its decoder each have a name of their own for the embedding that they share.
    for (const char* name : {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight"}) {
      if (model.encoder.empty() || !find_wrapper(stored, name, names_.prefix)) continue;
      embedding_ = name;
      return;
    }
    find_wrapper(stored, concat(names_.head, ".weight"), "");  // A tied pair may be stored as the head alone.
  }

  /// Without the words of wrappers, and with stacked experts and latent attention's matrix taken apart. Our own folders
  /// are so already.
  [[nodiscard, gnu::cold]] std::unique_ptr<Checkpoint> view(std::unique_ptr<Checkpoint> stored) const {
    const auto* table = dynamic_cast<const TensorTable*>(stored.get());
    if (table == nullptr) return stored;
    NamedTensors tensors;
    for (const auto& [name, tensor] : table->named()) {
      // If the other name is taken, it keeps its own, and shows as unused.
      const std::string other = published(name);
      tensors[table->named().contains(other) || tensors.contains(other) ? name : other] = tensor;
    }
    if (const std::string offsets(names_.logit_offsets); !offsets.empty() && !tensors.contains(offsets))
      tensors[offsets] = make_tensor<Zeros>(std::vector<size_t>{1, vocabulary_});
    stacks_.take_apart(tensors);
    latent_.take_apart(tensors);
    return std::make_unique<TensorTable>(std::move(tensors), table->file_count());
  }

 private:
  [[gnu::cold]] static void replace(std::string& name, std::string_view from, std::string_view to) {
    if (const size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
  }

  /// PyTorch's wrappers for compiling, recomputing and sharding may enclose any module. The result starts with a dot,
  /// so that every word follows one.
  [[gnu::cold]] static std::string unwrapped(std::string_view stored) {
    std::string name = concat(".", stored);
    for (size_t before = 0; std::exchange(before, name.size()) != name.size();) {
      for (const char* word : {"._orig_mod.", "._checkpoint_wrapped_module.", "._fsdp_wrapped_module."})
        replace(name, word, ".");
    }
    return name;
  }

  /// A module that holds the whole model puts its own words, such as "module.", before every name. They are read off a
  /// tensor that every model has. Returns whether it is stored. Of two models in one file, neither is chosen.
  [[gnu::cold]] bool find_wrapper(const Checkpoint& stored, std::string_view anchor, std::string_view prefix) {
    if (!stored_name(stored, prefix, anchor).empty()) return true;
    size_t found = 0;
    for (const auto& entry : stored.tensors()) {
      const std::string name = unwrapped(entry.first);
      size_t longest = 0;
      for (const std::string& start : name_starts(prefix)) {
        const std::string end = concat(".", start, anchor);
        if (name.ends_with(end)) longest = std::max(longest, end.size());
      }
      if (longest > 0) wrapper_ = ++found == 1 ? name.substr(0, name.size() - longest + 1) : ".";
    }
    return found > 0;
  }

  [[nodiscard, gnu::cold]] std::string published(const std::string& stored) const {
    std::string name = unwrapped(stored);
    if (name.starts_with(wrapper_)) name.erase(0, wrapper_.size() - 1);
    // In memory, every block of experts is "mlp", and the head is "lm_head".
    if (names_.expert != TensorNames{}.expert) {
      replace(name, ".mlp.gate.", concat(".", names_.router, "."));
      replace(name, ".mlp.experts.", concat(".", names_.expert.substr(0, names_.expert.find('#'))));
      if (names_.router.ends_with(".router.layer")) replace(name, ".router.weight", ".router.layer.weight");  // Granite
    }
    if (name == ".lm_head.weight" || name == ".lm_head.bias") replace(name, "lm_head", names_.head);
    name.erase(0, 1);
    const bool embeds = !embedding_.empty() && (name == embedding_ || name == concat(names_.prefix, embedding_));
    return embeds ? name.substr(0, name.size() - embedding_.size()) + concat(names_.embedding, ".weight") : name;
  }

  const TensorNames& names_;
  size_t vocabulary_;
  ExpertStacks stacks_;
  LatentMatrices latent_;
  std::string wrapper_ = ".";   ///< With a dot at each end.
  std::string_view embedding_;  ///< The name under which it is stored, if that is not its own.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
