#include <algorithm>
#include <cmath>

#include "cli/models.hpp"
#include "cli/report.hpp"
#include "compiled/catalog.hpp"
#include "tensorshard/runtime/offload/memory_plan.hpp"
#include "tensorshard/text/tokenizer.hpp"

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
      if (next >= logits.columns)
        ts::detail::fail<ts::InvalidArgument>("token id ", next, " is outside the model's vocabulary");
      loss += static_cast<double>(rows.log_sum_exp(logits[row])) - logits[row][next];
    }
  }
  return loss;
}

}  // namespace

void perplexity(const ModelArguments& model, const PerplexityArguments& arguments) {
  const std::string text = read_text(arguments.file);
  const std::filesystem::path folder = find_model(model, {.tokenizer = true});
  const Ids ids = ts::Tokenizer(folder).encode(text);
  if (ids.size() < 2) ts::detail::fail<ts::InvalidArgument>(arguments.file, " has fewer than two tokens");

  ts::Engine engine = open_model(model, folder);
  const ts::ModelInfo& info = engine.info();
  if (info.has_encoder)
    ts::detail::fail<ts::Unsupported>("perplexity needs a decoder-only model, and ", info.family, " has an encoder");
  const size_t context =
      arguments.context > 0 ? arguments.context : std::clamp<size_t>(info.context > 0 ? info.context : 1024, 2, 1024);

  // All the logits of a long window would take gigabytes.
  const size_t rows_at_once = model.options.max_memory > 0 ? ts::detail::budgeted_result_rows : 256;
  const ts::ProgressCallback bar = progress_bar();
  double loss = 0;
  size_t predicted = 0;
  for (size_t first = 0; first + 1 < ids.size(); first += context) {
    ts::detail::report(bar, {"scoring", text.size() * first / ids.size(), text.size()});
    const auto window = std::span(ids).subspan(first, std::min(context, ids.size() - first));
    loss += window_loss(engine, window, rows_at_once);
    predicted += window.size() - 1;
  }
  ts::detail::report(bar, {"scoring", text.size(), text.size()});

  const double value = std::exp(loss / static_cast<double>(predicted));
  if (arguments.json) return print_json({{"perplexity", value}, {"tokens", predicted}, {"context", context}});
  print(ts::detail::concat("perplexity ", fixed(value, 4), " over ", predicted, " tokens, in windows of ", context,
                           "\n"));
}

}  // namespace cli
