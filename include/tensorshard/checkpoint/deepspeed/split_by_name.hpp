// Joining the pieces of tensor ranks where a checkpoint does not say how it was split. The names tell, because AutoTP
// and Megatron agree: the matrix that ends a sublayer is split by input, the others by output.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/assembled.hpp"
#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/checkpoint/folder.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The pieces of each tensor, in order of rank.
using RankPieces = std::map<std::string, TensorList, std::less<>>;

[[gnu::cold]] inline RankPieces pieces_by_name(const std::vector<NamedTensors>& ranks) {
  RankPieces all;
  for (const NamedTensors& rank : ranks) {
    for (const auto& [name, tensor] : rank) all[name].push_back(tensor);
  }
  for (const auto& [name, pieces] : all) {
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      if (ranks[rank].contains(name)) continue;
      fail<FileError>("tensor ", name, " is in ", pieces.front()->info().file, ", but tensor rank ", rank,
                      " lacks it: a file of that rank is missing or from another save");
    }
  }
  return all;
}

/// The config.json in a folder, or an empty one.
[[gnu::cold]] inline Config config_if_any(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "config.json";
  return is_present(path) ? Config(path) : Config::parse("{}", path.string());
}

enum class Slicing : std::uint8_t {
  unknown,
  copied,
  vocabulary,
  by_input,
  by_output,
  halves_by_output,
  thirds_by_output
};

inline Slicing split_of(std::string_view tensor_name) {
  struct Rule {
    Slicing split;
    std::string_view modules;
  };
  static constexpr std::array<Rule, 6> rules{{
      {Slicing::copied, " gate shared_expert_gate wg position_embeddings embed_positions wpe "},
      {Slicing::vocabulary, " word_embeddings embed_tokens embed_in wte lm_head embed_out "},
      {Slicing::by_input, " o_proj out_proj dense down_proj dense_4h_to_h fc2 fc_out w2 "},
      {Slicing::by_output, " q_proj k_proj v_proj query_key_value gate_proj up_proj dense_h_to_4h fc1 fc_in w1 w3 "},
      {Slicing::halves_by_output, " gate_up_proj "},
      {Slicing::thirds_by_output, " Wqkv W_pack "},
  }};
  const std::string_view path = tensor_name.substr(0, tensor_name.rfind('.'));
  const std::string module = concat(" ", path.substr(path.rfind('.') + 1), " ");
  for (const Rule& rule : rules) {
    if (rule.modules.find(module) != std::string_view::npos) return rule.split;
  }
  return Slicing::unknown;
}

/// An embedding or a head may be whole, or split either way; only the config can tell.
[[gnu::cold]] inline TensorPointer join_vocabulary(std::string_view name, const TensorList& pieces,
                                                   const Config& config) {
  const TensorInfo& first = pieces.front()->info();
  const size_t vocabulary = config.count("vocab_size");
  const size_t hidden = config.count(config.first_of({"hidden_size", "n_embed", "n_embd", "d_model"}));
  if (first.shape.size() > 1 && first.columns() < hidden) return first_rows(join(name, pieces, 1), vocabulary);
  return first_rows(first.rows() < vocabulary ? join(name, pieces, 0) : pieces.front(), vocabulary);
}

[[gnu::cold]] inline TensorPointer join_by_name(std::string_view name, const TensorList& pieces, const Config& config) {
  if (pieces.size() == 1) return pieces.front();
  // These use the common names for other layouts.
  const auto family = config.get<std::string>("model_type", "");
  if (family == "chatglm" || family == "yuan" || family.starts_with("RefinedWeb")) {
    config.refuse("model_type", "DeepSpeed's split of this family cannot be undone; use the original checkpoint");
  }

  const TensorInfo& first = pieces.front()->info();
  const bool matrix = first.shape.size() == 2;
  switch (split_of(name)) {
    case Slicing::vocabulary:
      return join_vocabulary(name, pieces, config);
    case Slicing::by_output:
      return join(name, pieces, 0);
    case Slicing::halves_by_output:
      return join(name, pieces, 0, 2);
    case Slicing::thirds_by_output:
      return join(name, pieces, 0, 3);
    case Slicing::by_input:
      if (matrix) return join(name, pieces, 1);
      break;  // The bias is added once, after the sum, so every rank has all of it.
    case Slicing::unknown:
      if (!matrix) break;
      fail<Unsupported>(first.file, " does not say how tensor ", name,
                        " was split, and its name does not tell; use the original checkpoint");
    case Slicing::copied:
      break;
  }
  return make_tensor<ReplicatedTensor>(name, pieces);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
