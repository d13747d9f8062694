// Which sequences a model can learn from, and by which loss.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "tensorshard/layers/architecture.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

enum class Objective : std::uint8_t {
  classes,     ///< The cross-entropy of a softmax, over the vocabulary or a head's labels.
  sigmoids,    ///< That of each logit by itself.
  regression,  ///< The squared error.
};

/// It goes with the scores that `classify` gives.
inline Objective objective_of(const Architecture& model) {
  const TaskHead& head = model.encoder_parts.head;
  if (model.has_decoder() || head.kind != HeadKind::text) return Objective::classes;
  const auto problem = model.config.get<std::string>("problem_type", "");
  if (problem == "regression") return Objective::regression;
  return head.labels == 1 || problem == "multi_label_classification" ? Objective::sigmoids : Objective::classes;
}

/// What is wrong with a sequence, if anything.
inline std::string problem_with(std::span<const TokenId> ids, const Architecture& model) {
  for (const TokenId id : ids) {
    if (id >= 0 && static_cast<size_t>(id) < model.vocabulary) continue;
    return concat("has the token id ", id, ", which is outside the model's vocabulary of ", model.vocabulary);
  }
  const size_t limit = model.position_limit();
  if (limit == 0 || ids.size() <= limit) return {};
  return concat("has ", ids.size(), " tokens, but the model takes at most ", limit);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
