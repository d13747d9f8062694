// The only test of this folder that uses the network.
#include "runtime/helpers.hpp"
#include "tensorshard/text/hub.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace runtime_test {

using LogProbabilities = std::vector<std::vector<double>>;

LogProbabilities log_probabilities(const std::filesystem::path& folder, std::string_view dtype, IdSpan ids) {
  ts::Engine engine = compiled::open_engine(folder, dtype);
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

TEST_CASE("a trained model, quantised, stays close to its bfloat16 self") {
  std::filesystem::path folder;
  try {
    folder = ts::download("HuggingFaceTB/SmolLM2-135M-Instruct");
  } catch (const ts::CommunicationError& error) {
    MESSAGE("skipped: ", std::string(error.what()));
    return;
  }
  const Ids ids = ts::Tokenizer(folder).encode(
      "A river begins as rain on high ground. Small streams join one another as they run downhill, and the water "
      "cuts a valley into the rock. Where the land is flat, the river slows down and drops the sand that it carries. "
      "People have always built their towns on its banks, because they need water to drink and to grow their food. "
      "In spring, when the snow melts in the mountains, the river may flood the fields before it reaches the sea.");
  const LogProbabilities reference = log_probabilities(folder, "bf16", ids);
  // In PyTorch, plain min-max grids of int4's sizes diverge by 0.30 on this text.
  for (const auto& [dtype, bound] : {std::pair{"int8", 0.02}, {"int4", 0.3}}) {
    const double divergence = mean_divergence(reference, log_probabilities(folder, dtype, ids));
    MESSAGE(concat(dtype, " diverges by ", divergence, " nats"));
    CHECK(divergence < bound);
  }
}

}  // namespace runtime_test
