// Code that is only handed an engine needs neither a family nor runtime/model.hpp.
#include "tensorshard/runtime/engine.hpp"

namespace release_0_1_0 {

std::size_t logits_per_row(tensorshard::Engine& engine, std::span<const tensorshard::TokenId> ids) {
  tensorshard::Sequence sequence = engine.new_sequence();
  return engine.forward(sequence, ids, tensorshard::Rows::last).columns;
}

}  // namespace release_0_1_0

#include "tensorshard/generate/generate.hpp"

namespace release_0_1_0 {

std::vector<tensorshard::TokenId> continuation(tensorshard::Engine& engine,
                                               const std::vector<tensorshard::TokenId>& prompt) {
  const std::vector<std::vector<tensorshard::TokenId>> prompts{prompt};
  const tensorshard::GenerateOptions options{
      .max_new_tokens = 12, .temperature = 0, .end_tokens = std::vector<tensorshard::TokenId>()};
  return tensorshard::generate(engine, prompts, options).at(0).ids;
}

}  // namespace release_0_1_0
