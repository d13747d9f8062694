// Which sequences a model can learn from.
#pragma once

#include <span>
#include <string>

#include "tensorshard/layers/architecture.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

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
