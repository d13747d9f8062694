// Packs whole texts into passes, for a model with no decoder. Each pass has the cache to itself.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/runtime/step_plan.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class TextPlanner {
 public:
  TextPlanner(const Architecture& model, const Graph& graph, PagePool& pool)
      : model_(model), graph_(graph), pool_(pool) {}

  void check(const EncoderInput& text) const {
    if (text.ids.empty()) fail<InvalidArgument>("a text needs at least one token");
    if (!text.type_ids.empty() && text.type_ids.size() != text.ids.size())
      fail<InvalidArgument>("a text has ", text.ids.size(), " ids but ", text.type_ids.size(), " type ids");
    const size_t types = model_.encoder_parts.types;
    for (const TokenId type : text.type_ids) {
      if (type < 0 || static_cast<size_t>(type) >= std::max<size_t>(types, 1))
        fail<InvalidArgument>("type id ", type, " is not among the model's ", types, " types");
    }
  }

  /// The pool is locked, and has room for each text by itself.
  void pack(std::span<const EncoderInput> texts, size_t pass_tokens, StepPlan& plan) {
    tables_.resize(texts.size());
    for (Range packed; packed.last < texts.size();) {
      Pass& pass = plan.new_pass();
      pass.encodes = true;
      for (packed.first = packed.last; packed.last < texts.size(); ++packed.last) {
        const size_t tokens = texts[packed.last].ids.size();
        const size_t rows = tokens + model_.encoder_parts.latent_array.count;
        const bool fits = pass.tokens.size() + rows <= pass_tokens && bytes_for(tokens) <= pool_.available();
        if (!fits && !packed.empty()) break;
        add_text(texts[packed.last], tables_[packed.last], pass, plan);
      }
      for (const size_t text : indices(packed)) {
        for (const PageId page : tables_[text].pages) pool_.release(0, page);
      }
    }
  }

 private:
  /// The only kind of cache is the source's, if there is any.
  [[nodiscard]] bool caches() const { return !graph_.cache_kinds.empty(); }
  [[nodiscard]] std::uint64_t bytes_for(size_t tokens) const {
    return caches() ? divide_up(tokens, page_positions) * pool_.page_bytes(0) : 0;
  }

  void add_text(const EncoderInput& text, PageTable& table, Pass& pass, StepPlan& plan) {
    const size_t tokens = text.ids.size(), latents = model_.encoder_parts.latent_array.count,
                 first = pass.tokens.size();
    table.pages.clear();
    for (size_t position = 0; caches() && position < tokens; position += page_positions) {
      table.pages.push_back(pool_.acquire(0, pass.moves));
      plan.text_pages = std::max(plan.text_pages, size_t{table.pages.back()} + 1);
    }
    pass.runs.push_back({shifted({0, tokens + latents}, first), tokens});
    for (size_t position = 0; position < tokens; ++position) {
      const auto type = static_cast<size_t>(text.type_ids.empty() ? 0 : text.type_ids[position]);
      pass.tokens.push_back(
          {text.ids[position], position, 0, &table, graph_.uses_long_rope(tokens), default_adapter, type});
    }
    for (size_t latent = 0; latent < latents; ++latent) pass.tokens.push_back({.tables = &table, .type = latent});
    const HeadKind head = model_.encoder_parts.head.kind;
    std::vector<std::uint32_t>& rows = (head == HeadKind::none ? pass.hidden : pass.logits).rows;
    const size_t results = head == HeadKind::text ? 1 : tokens;
    for (size_t result = 0; result < results; ++result)
      rows.push_back(static_cast<std::uint32_t>(head == HeadKind::text ? rows.size() : first + result));
    (head == HeadKind::none ? plan.hidden_rows : plan.logit_rows) += results;
  }

  const Architecture& model_;
  const Graph& graph_;
  PagePool& pool_;
  std::vector<PageTable> tables_;  // One for each text.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
