// From ids to what the first layer takes.
#pragma once

#include <algorithm>
#include <string_view>

#include "tensorshard/layers/architecture.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// In training, ESM dropped 12% of the tokens. A text is scaled as if it had lost as many.
[[gnu::cold]] inline Value drop_token(GraphBuilder& builder, Value x, TokenId dropped) {
  return builder.relate("token dropout", {x}, Split::whole(x.width()), [dropped](const TextHead& text) {
    const size_t tokens = text.output.rows;
    size_t kept = 0;
    for (size_t row = 0; row < tokens; ++row) kept += text.id_at(row) != dropped ? 1 : 0;
    const float factor = 0.88F * static_cast<float>(tokens) / static_cast<float>(std::max<size_t>(kept, 1));
    for (size_t row = 0; row < tokens; ++row) {
      if (text.id_at(row) != dropped) text.kernel.add(text.output[row], text.inputs[0][row].data(), factor);
    }
  });
}

/// `names` are those of the stack, and `table` is the words'.
[[gnu::cold]] inline Value embed_tokens(Ops& ops, MatrixId table, const Architecture& model, const TensorNames& names) {
  using Index = op::Positions::Index;
  GraphBuilder& builder = builder_of(ops);
  const EncoderParts& parts = model.encoder_parts;
  Value x = ops.scale(builder.add(op::Embed{table}, {}, Split::whole(model.embedding_width)), model.embedding_scale);
  const auto widen = [&](bool bias) {
    if (x.width() != model.hidden) x = ops.linear(x, names.project_in, Split::whole(model.hidden), {.bias = bias});
  };
  const auto add = [&](op::Operation rows) { x = ops.add(x, builder.add(rows, {}, Split::whole(x.width()))); };
  const auto add_row = [&](std::string_view name, size_t rows, size_t offset, Index index) {
    add(op::Positions{builder.parameter(name, ".weight", {rows + offset, x.width()}), offset, index});
  };

  if (parts.dropped_token) x = drop_token(builder, x, *parts.dropped_token);
  if (!parts.projects_last) widen(false);
  const size_t offset = model.position_offset + parts.skipped_positions, half = x.width() / 2;
  if (model.position == PositionKind::learned) add_row(names.positions, model.positions, offset, Index::position);
  if (model.position == PositionKind::sinusoids) add(op::Sinusoids{offset, static_cast<double>(half)});
  if (model.position == PositionKind::fairseq_sinusoids) add(op::Sinusoids{offset, static_cast<double>(half - 1)});
  if (parts.types > 0) add_row(names.types, parts.types, 0, Index::type);
  if (parts.tasks > 0) add_row(names.tasks, parts.tasks, 0, Index::none);
  if (!names.embedding_norm.empty()) x = ops.normalize(x, names.embedding_norm, model.norm_spec());
  widen(true);
  return x;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
