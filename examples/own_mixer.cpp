// A token mixer with a state, defined in the program that uses it. See docs/adding-a-layer.md.
// Usage: own_mixer own_mixer.json     runs it with random weights on 1, 2 and 3 ranks, and compares the bits
#include <cstring>
#include <iostream>
#include <numeric>
#include <vector>

#include "tensorshard/models/family.hpp"
#include "tensorshard/runtime/model.hpp"

namespace ts = tensorshard;

// Linear attention with a forget gate. Each head keeps a matrix S: S = forget * S + key x value, output = query S.
struct Retention {
  static ts::Value mix(ts::Ops& ops, ts::Value x, const ts::LayerSpec& layer) {
    const ts::Split heads = ts::Split::heads(layer.heads, layer.head_size);
    const ts::Value query = ops.linear(x, "retention.q_proj", heads);
    const ts::Value key = ops.linear(x, "retention.k_proj", heads);
    const ts::Value value = ops.linear(x, "retention.v_proj", heads);
    const ts::Value forget =
        ops.sigmoid(ops.linear(x, "retention.forget", ts::Split::heads(layer.heads, 1), {.bias = true}));
    const ts::Value retained = ops.scan({query, key, value, forget}, heads, layer.head_size * layer.head_size, step);
    const ts::Value normed = ops.normalize(retained, "retention.norm", layer.norm, layer.head_size);
    return ops.linear(normed, "retention.o_proj", ts::Split::features(layer.hidden));
  }

  static void step(const ts::ScanStep& head) {
    const auto query = head.inputs[0], key = head.inputs[1], value = head.inputs[2];
    const float forget = head.inputs[3][0];
    for (size_t row = 0; row < key.size(); ++row) {
      for (size_t column = 0; column < value.size(); ++column) {
        float& state = head.state[row * value.size() + column];
        state = forget * state + key[row] * value[column];
        head.output[column] += query[row] * state;
      }
    }
  }
};

// A hybrid: every few layers, one has plain attention instead.
struct Retentive : ts::DecoderDefaults {
  static constexpr std::string_view name = "Retentive";
  using Mixer = Retention;

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"retentive"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::Dimensions model = ts::read_sizes(config);
    model.rope = ts::read_rope(config, model);
    return model;
  }

  static void describe_layer(const ts::Config& config, const ts::Dimensions& /*model*/, ts::LayerSpec& layer) {
    if ((layer.index + 1) % config.count("attention_interval") == 0) layer.mixer = ts::SelfAttention::mix;
  }
};

// The logits after a prompt, a detour that is taken back, and one more token.
std::vector<float> last_logits(const char* config, size_t ranks) {
  ts::Engine engine = ts::load<ts::f32, Retentive>(config, {.ranks = ranks, .threads = 1, .random_weights = true});
  std::vector<ts::TokenId> prompt(100);
  std::iota(prompt.begin(), prompt.end(), 0);
  ts::Sequence sequence = engine.new_sequence();
  engine.forward(sequence, prompt);
  engine.forward(sequence, std::span(prompt).first(10 * ranks));
  sequence.truncate(prompt.size());
  const auto logits = engine.forward(sequence, std::span(prompt).first(1))[0];
  return {logits.begin(), logits.end()};
}

int main(int count, char** arguments) try {
  if (count != 2) throw std::invalid_argument("give a config, such as examples/own_mixer.json");
  const std::vector<float> alone = last_logits(arguments[1], 1);
  for (const size_t ranks : {2, 3}) {
    const bool same =
        std::memcmp(last_logits(arguments[1], ranks).data(), alone.data(), alone.size() * sizeof(float)) == 0;
    std::cout << ranks << " ranks give " << (same ? "the same bits as" : "other bits than") << " one\n";
    if (!same) return 1;
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
