// Whisper: mBART's layers, with an encoder that hears.
#pragma once

#include "tensorshard/models/bart.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Whisper : MBart {
  static constexpr std::string_view name = "Whisper";
  using Position = LearnedPositions<>;
  static constexpr TensorNames names = [] {
    TensorNames own = without_embedding_norm(Bart::names);
    own.embedding = "decoder.embed_tokens";
    own.head = "proj_out";
    own.logit_offsets = {};
    return own;
  }();
  static constexpr TensorNames encoder_names = without_embedding_norm(Bart::encoder_names);

  static bool accepts(const Config& config) { return is_model_type(config, {"whisper"}); }

  static Dimensions read(const Config& config) {
    const auto size = [&](std::string_view key, size_t fallback, size_t most) {
      if (config.count(key, fallback) > most) config.refuse(key, detail::concat("the most is ", most));
      return config.count(key, fallback);
    };
    Dimensions model = read_common(config, /*final_norm=*/true, /*scales=*/false);
    model.positions = config.count("max_target_positions", 448);
    model.embedding_scale = 1;  // transformers never applies this family's "scale_embedding".
    model.biases.key = false;
    model.encoder_parts.audio_frames = detail::op::Frames::stride * size("max_source_positions", 1500, 16384);
    model.encoder_parts.mel_bins = size("num_mel_bins", 80, 1024);
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
