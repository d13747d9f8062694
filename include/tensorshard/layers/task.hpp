// What a model is loaded for, and the parts that only models without a decoder have.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tensorshard/graph/text_operations.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

enum class Task : std::uint8_t {
  automatic,  ///< Generating if the model has a decoder; else classifying if it has a head; else embedding.
  generate,
  embed,     ///< The last states of a text. No head is loaded, nor a decoder that follows an encoder.
  classify,  ///< The logits of the head that the config's "architectures" names.
};

/// What a head gives a row of logits for.
enum class HeadKind : std::uint8_t {
  none,
  text,         ///< Each text, with a logit for each label.
  token,        ///< Each token, likewise.
  span,         ///< Each token: that an answer starts there, and that it ends there.
  masked_word,  ///< Each token, with a logit for each word of the vocabulary.
};

namespace detail {

/// Pooling, a dense layer with its activation, a norm, and the output. An empty name is a part that it lacks.
struct TaskHead {
  std::string_view dense{};
  Activation activation = Activation::identity;
  std::string_view norm{};
  std::string_view output = "classifier";  ///< For masked words, the whole name of the bias of `TensorNames::head`.
  Pooling pooling = Pooling::first;        ///< For a text.
  bool dense_bias = true;
  bool output_bias = true;
  HeadKind kind = HeadKind::none;
  size_t labels = 0;
  TokenId padding = -1;  ///< What `Pooling::last` passes over.
};

/// The Perceiver's.
struct LatentArray {
  struct Layer {
    size_t heads = 0;
    size_t keys = 0, values = 0;  ///< Features, of all heads together.
    size_t widening = 0;          ///< Of the MLP.
    bool residual = true;         ///< Whether attention is added to its queries' input.
  };

  size_t count = 0;  ///< 0 if the model has none.
  size_t width = 0;
  Layer reading{}, mixing{}, answering{};
  bool one_query = false;  ///< For the whole text, instead of one for each position.
};

struct EncoderParts {
  bool alone = false;            ///< The model's layers are an encoder's, and there is no decoder.
  bool embeds_apart = false;     ///< The encoder has its own positions and embedding norm, in `encoder_names`.
  bool projects_last = false;    ///< A narrow embedding is widened after its norm, with a bias.
  bool shares_layers = false;    ///< All have the first one's weights.
  size_t skipped_positions = 0;  ///< The rows before the first of the table.
  size_t types = 0;              ///< The rows of a table for the types of tokens.
  size_t tasks = 0;              ///< Those of a table whose first is always added.
  std::optional<TokenId> dropped_token{};  ///< ESM's mask, whose embedding is zero. The others are scaled to make up.
  TaskHead head{};
  size_t audio_frames = 0;  ///< If not 0, the encoder takes so many frames of a spectrogram instead of tokens.
  size_t mel_bins = 0;
  LatentArray latent_array{};
};

}  // namespace detail

}}  // namespace tensorshard::TENSORSHARD_TARGET
