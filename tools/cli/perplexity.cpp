#include <algorithm>
#include <cmath>

#include "cli/data.hpp"
#include "cli/models.hpp"
#include "cli/report.hpp"
#include "compiled/catalog.hpp"
#include "tensorshard/runtime/offload/memory_plan.hpp"

namespace cli {
namespace {

/// The negative log-likelihood of all but the first token.
double window_loss(ts::Engine& engine, std::span<const ts::TokenId> window, size_t rows_at_once) {
  const auto& rows = compiled::kernels(engine.info().dtype).rows;
  ts::Sequence sequence = engine.new_sequence();
  double loss = 0;
  for (size_t first = 0; first < window.size(); first += rows_at_once) {
    const auto logits =
        engine.forward(sequence, window.subspan(first, std::min(rows_at_once, window.size() - first)), ts::Rows::all);
    for (size_t row = 0; row < logits.rows && first + row + 1 < window.size(); ++row) {
      const auto next = static_cast<size_t>(window[first + row + 1]);
      loss += static_cast<double>(rows.log_sum_exp(logits[row])) - logits[row][next];
    }
  }
  return loss;
}

}  // namespace

void perplexity(const ModelArguments& model, const PerplexityArguments& arguments) {
  DataFile file(arguments.data);
  const std::filesystem::path folder = find_model(model, {.tokenizer = true});
  if (const auto architecture = check_model(model, folder); architecture.encoder_layers > 0) {
    ts::detail::fail<ts::Unsupported>("perplexity needs a decoder-only model, and ", architecture.name,
                                      " has an encoder");
  }
  const std::vector<Ids> sequences = file.read(model, folder).sequences;
  const size_t context = file.context();
  ts::Engine engine = open_model(model, folder);

  // All the logits of a long window would take gigabytes.
  const size_t rows_at_once = model.options.max_memory > 0 ? ts::detail::budgeted_result_rows : 256;
  size_t total = 0;
  for (const Ids& ids : sequences) total += ids.size() - 1;
  double loss = 0;
  size_t predicted = 0;
  const Stopwatch clock;
  double drawn = -1;
  for (const Ids& ids : sequences) {
    if (clock.seconds() > drawn + 0.1) {
      drawn = clock.seconds();
      show_bar("scoring", static_cast<double>(predicted) / static_cast<double>(total),
               ts::detail::concat(predicted, " of ", total, " tokens"));
    }
    loss += window_loss(engine, ids, rows_at_once);
    predicted += ids.size() - 1;
  }
  hide_bar();

  const double value = std::exp(loss / static_cast<double>(predicted));
  if (arguments.json) return print_json({{"perplexity", value}, {"tokens", predicted}, {"context", context}});
  print(ts::detail::concat("perplexity ", fixed(value, 4), " over ", predicted, " tokens, in windows of ", context,
                           "\n"));
}

}  // namespace cli
