// The Perceiver's stack: learned latents read the text, attend to each other, and are read by learned queries.
// A text's latents take the rows after its tokens, and each has its index as its type.
#pragma once

#include <array>
#include <cmath>

#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/layers/plain_attention.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class LatentArrayStack {
 public:
  LatentArrayStack(Ops& ops, const Architecture& model)
      : ops_(ops), builder_(builder_of(ops)), model_(model), array_(model.encoder_parts.latent_array) {}

  /// What the queries find. `table` is the words'.
  [[gnu::cold]] Value wire(MatrixId table) {
    const size_t narrow = model_.embedding_width;
    const Value words = builder_.add(op::Embed{table}, {}, Split::whole(narrow));
    const Value text = ops_.add(words, rows_of(concat(model_.names.positions, ".weight"), model_.positions, narrow));
    Value x = rows_of("embeddings.latents", array_.count, array_.width, Index::type);
    x = layer("encoder.cross_attention.", {x, Side::latents}, Operand{text, Side::tokens}, array_.reading);
    for (size_t index = 0; index < model_.encoder.size(); ++index) {
      builder_.layer = index;
      x = layer(indexed(model_.names.layer, index), {x, Side::latents}, std::nullopt, array_.mixing);
    }
    builder_.layer.reset();

    const std::string decoder = array_.one_query ? "decoder.decoder." : "decoder.";
    const Value queries =
        rows_of(decoder + "output_position_encodings.position_embeddings", array_.one_query ? 1 : model_.positions,
                model_.hidden, array_.one_query ? Index::none : Index::position);
    return layer(decoder + "decoding_cross_attention.", {queries, Side::tokens}, Operand{x, Side::latents},
                 array_.answering);
  }

 private:
  using Index = op::Positions::Index;
  enum class Side : std::uint8_t { tokens, latents };

  /// Only the rows of its side mean anything.
  struct Operand {
    Value value;
    Side side;
  };

  [[gnu::cold]] Value rows_of(std::string_view name, size_t rows, size_t width, Index index = Index::position) {
    return builder_.add(op::Positions{builder_.parameter(name, "", {rows, width}), 0, index}, {}, Split::whole(width));
  }

  /// Without a `source`, `x` attends to itself.
  [[gnu::cold]] Value layer(std::string prefix, Operand x, std::optional<Operand> source,
                            const LatentArray::Layer& sizes) {
    builder_.prefix = std::move(prefix);
    const NormSpec norm = model_.norm_spec();
    const size_t width = x.value.width();
    const LinearOptions biased{.bias = true};
    const Split of_keys = Split::heads(sizes.heads, sizes.keys / sizes.heads);
    const Split of_values = Split::heads(sizes.heads, sizes.values / sizes.heads);

    const Value own = ops_.normalize(x.value, "attention.self.layernorm1", norm);
    const Value queries = ops_.linear(own, "attention.self.query", of_keys, biased);
    const Value seen = source ? ops_.normalize(source->value, "attention.self.layernorm2", norm) : own;
    const Value keys = ops_.linear(seen, "attention.self.key", of_keys, biased);
    const Value values = ops_.linear(seen, "attention.self.value", of_values, biased);
    const Value attended =
        builder_.relate("attention with a latent array", {queries, keys, values}, of_values,
                        [latents = array_.count, from = x.side, to = source.value_or(x).side](const TextHead& text) {
                          attend(text, rows_on(from, text, latents), rows_on(to, text, latents));
                        });
    Value sum = ops_.linear(attended, "attention.output.dense", Split::features(width), biased);
    if (sizes.residual) sum = ops_.add(x.value, sum);

    const Value inner = ops_.linear(ops_.normalize(sum, "layernorm", norm), "mlp.dense1",
                                    Split::features(sizes.widening * width), {true, model_.encoder[0].activation});
    sum = ops_.add(sum, ops_.linear(inner, "mlp.dense2", Split::features(width), biased));
    builder_.prefix.clear();
    return sum;
  }

  static Range rows_on(Side side, const TextHead& text, size_t latents) {
    const size_t tokens = text.output.rows - latents;
    return side == Side::tokens ? Range{0, tokens} : Range{tokens, text.output.rows};
  }

  static void attend(const TextHead& text, Range queries, Range keys) {
    const std::array seen{KeysAndValues{text.inputs[1], text.inputs[2]}.rows(keys)};
    const float scale = 1 / std::sqrt(static_cast<float>(text.inputs[0].columns));
    PlainAttention attention(text);
    for (const size_t query : indices(queries)) {
      text.kernel.scale(attention.products(query, seen), scale);
      attention.softmax();
      attention.mix(query, seen);
    }
  }

  Ops& ops_;
  GraphBuilder& builder_;
  const Architecture& model_;
  const LatentArray& array_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
