// The only tests of this folder that use the network.
#include "runtime/helpers.hpp"
#include "support/dequantized.hpp"
#include "support/download.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace runtime_test {

using LogProbabilities = std::vector<std::vector<double>>;

LogProbabilities log_probabilities(ts::Engine engine, IdSpan ids) {
  ts::Sequence sequence = engine.new_sequence();
  const ts::MatrixView<const float> logits = engine.forward(sequence, ids, Rows::all);
  LogProbabilities rows;
  for (size_t position = 0; position < logits.rows; ++position) {
    std::vector<double>& row = rows.emplace_back(logits[position].begin(), logits[position].end());
    double total = 0;
    for (const double logit : row) total += std::exp(logit);
    for (double& logit : row) logit -= std::log(total);
  }
  return rows;
}

/// Kullback-Leibler, in nats per position.
double mean_divergence(const LogProbabilities& reference, const LogProbabilities& other) {
  double sum = 0;
  for (size_t row = 0; row < reference.size(); ++row) {
    for (size_t id = 0; id < reference[row].size(); ++id) {
      sum += std::exp(reference[row][id]) * (reference[row][id] - other[row][id]);
    }
  }
  return sum / static_cast<double>(reference.size());
}

/// In nats.
struct Bounds {
  double int8_weights;  ///< From the original to the dequantised weights, both run in float32.
  double int4_weights;
  double arithmetic;  ///< From the dequantised weights in float32 to the integer kernels.
};

void check_quantized(const std::string& model, const Bounds& bounds) {
  const auto folder = support::download_or_skip(model);
  if (!folder) return;
  const Ids ids = ts::Tokenizer(*folder).encode(
      "A river begins as rain on high ground. Small streams join one another as they run downhill, and the water "
      "cuts a valley into the rock. Where the land is flat, the river slows down and drops the sand that it carries. "
      "People have always built their towns on its banks, because they need water to drink and to grow their food. "
      "In spring, when the snow melts in the mountains, the river may flood the fields before it reaches the sea.");
  const LogProbabilities original = log_probabilities(compiled::open_engine(*folder, "f32"), ids);
  for (const auto& [dtype, weights_bound] : {std::pair{"int8", bounds.int8_weights}, {"int4", bounds.int4_weights}}) {
    const LogProbabilities rounded = log_probabilities(support::open_dequantized(*folder, dtype), ids);
    const LogProbabilities quantized = log_probabilities(compiled::open_engine(*folder, dtype), ids);
    const double by_weights = mean_divergence(original, rounded), by_arithmetic = mean_divergence(rounded, quantized);
    MESSAGE(concat(dtype, " diverges by ", by_weights, " nats in its weights, and ", by_arithmetic, " in arithmetic"));
    CHECK(by_weights < weights_bound);
    CHECK(by_arithmetic < bounds.arithmetic);
  }
}

TEST_CASE("GPT-2, quantised, stays close to its float32 self" * doctest::test_suite("gpt2") * doctest::skip()) {
  // In PyTorch, plain min-max grids in the layers alone diverge by 0.081 with 4 bits and 0.0002 with 8. int4 must beat
  // that with its head quantised too. Activations keep 7 bits or more, which may cost four times what 8 do.
  check_quantized("openai-community/gpt2", {.int8_weights = 0.0008, .int4_weights = 0.081, .arithmetic = 0.0008});
}

TEST_CASE("SmolLM2, quantised, stays close to its float32 self" * doctest::test_suite("smollm2") * doctest::skip()) {
  // In PyTorch, plain min-max grids of int4's sizes diverge by 0.30. int4's arithmetic must be as good as int8's.
  check_quantized("HuggingFaceTB/SmolLM2-135M-Instruct",
                  {.int8_weights = 0.02, .int4_weights = 0.3, .arithmetic = 0.02});
}

}  // namespace runtime_test
