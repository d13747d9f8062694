// From a spectrogram to what the first layer takes: two convolutions of width 3, with strides of 1 and 2.
#pragma once

#include "tensorshard/layers/architecture.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// What the second convolution sees at row p: frames 2p - 1, 2p and 2p + 1, from the even frames and the odd ones.
inline void strided_taps(const TextHead& audio) {
  const MatrixView<const float> even = audio.inputs[0], odd = audio.inputs[1];
  for (size_t row = 0; row < even.rows; ++row) {
    float* taps = audio.output[row].data();
    for (size_t feature = 0; feature < even.columns; ++feature, taps += op::Frames::taps) {
      if (row > 0) taps[0] = odd[row - 1][feature];
      taps[1] = even[row][feature];
      taps[2] = odd[row][feature];
    }
  }
}

/// A row stands for two frames. The first convolution runs once for each, so both are products on the encoder's rows.
[[gnu::cold]] inline Value embed_frames(Ops& ops, const Architecture& model, const TensorNames& names) {
  constexpr size_t taps = op::Frames::taps;
  GraphBuilder& builder = builder_of(ops);
  const size_t hidden = model.hidden, bins = model.encoder_parts.mel_bins;
  const auto frames = [&](size_t phase) { return builder.add(op::Frames{phase}, {}, Split::whole(taps * bins)); };

  const Value even =
      ops.linear(frames(0), "encoder.conv1", Split::whole(hidden), {true, Activation::gelu_erf, {hidden, bins, taps}});
  const Range first_convolution{builder.graph.nodes.size() - 1, builder.graph.nodes.size()};
  const Value odd = builder.repeat(first_convolution, frames(1));
  const Value x =
      ops.linear(builder.relate("a convolution", {even, odd}, Split::whole(taps * hidden), strided_taps),
                 "encoder.conv2", Split::features(hidden), {true, Activation::gelu_erf, {hidden, hidden, taps}});

  const size_t rows = model.encoder_parts.audio_frames / op::Frames::stride;
  const op::Positions positions{builder.parameter(names.positions, ".weight", {rows, hidden}), 0};
  return ops.add(x, builder.add(positions, {}, Split::whole(hidden)));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
