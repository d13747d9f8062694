// From the names in a saved state_dict() to those that a family's published checkpoints have.
#pragma once

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/checkpoint/renamed.hpp"
#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/runtime/tensor_source.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class PublishedNames {
 public:
  /// Learns from `stored` how the model was wrapped.
  [[gnu::cold]] PublishedNames(const Checkpoint& stored, const Architecture& model)
      : names_(model.names), experts_(names_.expert.substr(0, names_.expert.find('#'))) {
    if (find_wrapper(stored, concat(names_.embedding, ".weight"), names_.prefix)) return;
    // An encoder and its decoder each have a name of their own for the embedding that they share.
    for (const char* name : {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight"}) {
      if (model.encoder.empty() || !find_wrapper(stored, name, names_.prefix)) continue;
      embedding_ = name;
      return;
    }
    find_wrapper(stored, concat(names_.head, ".weight"), "");  // A tied pair may be stored as the head alone.
  }

  /// `stored` itself, unless it has the names of a wrapped model, or those that transformers 5 uses in memory.
  [[nodiscard, gnu::cold]] std::unique_ptr<Checkpoint> view(std::unique_ptr<Checkpoint> stored) const {
    if (!stored->saved_dtype().empty()) return stored;
    RenamedCheckpoint::Sources sources;
    for (const auto& entry : stored->tensors()) add(*stored, entry.first, sources);
    if (sources.empty()) return stored;
    std::set<std::string> renamed;
    for (const auto& entry : sources) renamed.insert(entry.second.name);
    for (const auto& entry : stored->tensors()) {
      if (!renamed.contains(entry.first)) sources[entry.first] = {entry.first};
    }
    return std::make_unique<RenamedCheckpoint>(std::move(stored), std::move(sources));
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

  /// Lists a stored tensor in `sources` if it has another name, or several. If that name is taken, it keeps its own,
  /// and shows as unused.
  [[gnu::cold]] void add(const Checkpoint& checkpoint, const std::string& stored,
                         RenamedCheckpoint::Sources& sources) const {
    const TensorInfo& info = checkpoint.info(stored);
    std::string name = unwrapped(stored);
    if (name.starts_with(wrapper_)) name.erase(0, wrapper_.size() - 1);
    // In memory, every block of experts is "mlp", and the head is "lm_head".
    if (names_.expert != TensorNames{}.expert) {
      replace(name, ".mlp.gate.", concat(".", names_.router, "."));
      replace(name, ".mlp.experts.", concat(".", experts_));
    }
    if (name == ".lm_head.weight" || name == ".lm_head.bias") replace(name, "lm_head", names_.head);
    name.erase(0, 1);
    if (name == embedding_) name = concat(names_.embedding, ".weight");

    const auto claim = [&](const std::string& published, RenamedCheckpoint::Source source) {
      if (!checkpoint.tensors().contains(published) && !sources.contains(published))
        sources[published] = std::move(source);
      require_at_most(sources.size(), max_tensors, info.file, "tensors");
    };
    // A layer's experts are stacked: [experts, gate's rows and then up's, hidden] and [experts, hidden, width].
    const bool gate_up = name.ends_with(concat(experts_, "gate_up_proj"));
    if (info.shape.size() != 3 || !(gate_up || name.ends_with(concat(experts_, "down_proj"))))
      return claim(name, {stored});
    require_at_most(info.shape[0], max_tensors, info.file, "tensors");
    const std::string layer = name.substr(0, name.rfind(experts_));
    const size_t rows = info.shape[1], half = rows / 2;
    for (size_t expert = 0; expert < info.shape[0]; ++expert) {
      const std::string own = layer + indexed(names_.expert, expert);
      if (gate_up) claim(concat(own, names_.expert_gate, ".weight"), {stored, expert, {0, half}});
      claim(concat(own, gate_up ? names_.expert_up : names_.expert_down, ".weight"),
            {stored, expert, {gate_up ? half : 0, rows}});
    }
  }

  const TensorNames& names_;
  std::string_view experts_;    ///< What precedes an expert's number.
  std::string wrapper_ = ".";   ///< With a dot at each end.
  std::string_view embedding_;  ///< The name under which it is stored, if that is not its own.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
