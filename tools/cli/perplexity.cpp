#include <algorithm>
#include <cmath>
#include <optional>

#include "cli/data.hpp"
#include "cli/models.hpp"
#include "cli/report.hpp"
#include "compiled/catalog.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/gguf/file_names.hpp"
#include "tensorshard/runtime/offload/memory_plan.hpp"
#include "tensorshard/text/tokenizer.hpp"
#include "tensorshard/train/batch.hpp"

namespace cli {
namespace {

/// Sums over the predicted tokens.
struct Scores {
  size_t tokens = 0;
  double loss = 0;  ///< The negative log-likelihood.
  double reference_loss = 0;
  double divergence = 0;
  double agreements = 0;

  [[nodiscard]] double mean(double sum) const { return sum / static_cast<double>(tokens); }
};

/// The logits at one position.
struct Prediction {
  Prediction(std::span<const float> row, const ts::detail::RowKernel& rows)
      : logits(row.data()), size(row.size()), log_total(rows.log_sum_exp(row)) {}

  [[nodiscard]] double loss(ts::TokenId next) const { return static_cast<double>(log_total) - logits[next]; }

  const float* logits;
  size_t size;
  float log_total;
};

void add_comparison(const Prediction& own, const Prediction& reference, Scores& scores) {
  size_t own_best = 0, reference_best = 0;
  for (size_t id = 0; id < own.size; ++id) {
    const float wanted = reference.logits[id] - reference.log_total;
    scores.divergence += std::exp(wanted) * (wanted - (own.logits[id] - own.log_total));
    if (own.logits[id] > own.logits[own_best]) own_best = id;
    if (reference.logits[id] > reference.logits[reference_best]) reference_best = id;
  }
  scores.agreements += own_best == reference_best ? 1 : 0;
}

/// Scores what training would predict. `reference` may be null.
void add_window(ts::Engine& engine, ts::Engine* reference, const ts::detail::training::Example& example,
                size_t rows_at_once, Scores& scores) {
  const std::span<const ts::TokenId> window = example.ids;
  const auto& rows = compiled::kernels(engine.info().dtype).rows;
  ts::Sequence sequence = engine.new_sequence();
  std::optional<ts::Sequence> twin;
  if (reference != nullptr) twin = reference->new_sequence();
  for (size_t first = 0; first < window.size(); first += rows_at_once) {
    const auto ids = window.subspan(first, std::min(rows_at_once, window.size() - first));
    const auto logits = engine.forward(sequence, ids, ts::Rows::all);
    const auto wanted = twin ? reference->forward(*twin, ids, ts::Rows::all) : logits;
    for (size_t row = 0; row < logits.rows && first + row + 1 < window.size(); ++row) {
      const ts::TokenId next = example.targets()[first + row];
      if (next == ts::ignored_label) continue;
      ++scores.tokens;
      const Prediction own(logits[row], rows);
      scores.loss += own.loss(next);
      if (!twin) continue;
      const Prediction other(wanted[row], rows);
      scores.reference_loss += other.loss(next);
      add_comparison(own, other, scores);
    }
  }
}

/// What --against names. It runs on the same ranks, but takes none of the options that change the weights or the cache.
struct Reference {
  Reference(const ModelArguments& model, const std::filesystem::path& model_folder, const std::string& name)
      : arguments(model), folder(model_folder) {
    arguments.options.device = {};  // So that a device can be measured against the CPU.
    arguments.matrix_dtypes.clear();
    arguments.int8_cache = false;
    if (name == "stored" || std::ranges::count(compiled::all_kernels(), name, &ts::detail::Kernels::dtype) > 0) {
      arguments.dtype.clear();
      if (const std::string stored = choose_dtype(arguments, folder); !stored.ends_with("16") && stored != "f32") {
        warn(ts::detail::concat(folder, " holds only quantised weights, so --against ", name,
                                " uses those too: name the original model to see what they have lost"));
      }
      arguments.dtype = name;
      return;
    }
    if (name.find('/') == std::string::npos && !ts::detail::gguf::FileName::of(name) && !ts::detail::is_present(name))
      throw UsageError("--against: \"" + name + "\" is not a dtype, a folder, a GGUF file, or OWNER/NAME on the hub");
    arguments.model = name;
    arguments.dtype.clear();
    arguments.revision.clear();
    arguments.options.overrides.clear();
    arguments.options.adapters.clear();
    folder = find_model(arguments, {.tokenizer = true});
  }

  /// Fails unless both models mean the same by `sample`, and by each logit.
  void require_like(const ts::detail::Architecture& own, const std::filesystem::path& own_folder,
                    const Ids& sample) const {
    const auto refuse = [&](const auto&... cause) {
      ts::detail::fail<ts::InvalidArgument>("--against: ", folder, " has ", cause...);
    };
    const ts::detail::Architecture other = check_model(arguments, folder);
    if (other.encoder_layers > 0) refuse("an encoder");
    if (other.vocabulary != own.vocabulary) refuse("a vocabulary of ", other.vocabulary, ", not ", own.vocabulary);
    if (folder == own_folder || !ts::Tokenizer::exists_in(folder) || !ts::Tokenizer::exists_in(own_folder)) return;
    if (ts::Tokenizer(folder).decode(sample) != ts::Tokenizer(own_folder).decode(sample)) refuse("another tokenizer");
  }

  ModelArguments arguments;
  std::filesystem::path folder;
};

void print_scores(const Scores& scores, size_t context, const PerplexityArguments& arguments) {
  using ts::detail::concat;
  const double value = std::exp(scores.mean(scores.loss));
  Json report{{"perplexity", value}, {"tokens", scores.tokens}, {"context", context}};
  std::string text =
      concat("perplexity ", fixed(value, 4), " over ", scores.tokens, " tokens, in windows of ", context, "\n");
  if (arguments.against) {
    const double theirs = std::exp(scores.mean(scores.reference_loss));
    const double divergence = std::max(scores.mean(scores.divergence), 0.0), agreement = scores.mean(scores.agreements);
    report.update({{"against_perplexity", theirs}, {"kl_divergence", divergence}, {"top1_agreement", agreement}});
    text += concat("against ", *arguments.against, ": perplexity ", fixed(theirs, 4), ", KL divergence ",
                   fixed(divergence, 4), ", top-1 agreement ", fixed(100 * agreement, 1), "%\n");
  }
  arguments.json ? print_json(report) : print(text);
}

}  // namespace

void perplexity(const ModelArguments& model, const PerplexityArguments& arguments) {
  if (arguments.against && model.options.max_memory > 0)
    throw UsageError("--against loads two models, and --max-memory is the budget of one: use --resident instead");
  DataFile file(arguments.data);
  const std::filesystem::path folder = find_model(model, {.tokenizer = true});
  const ts::detail::Architecture architecture = check_model(model, folder);
  if (architecture.encoder_layers > 0) {
    ts::detail::fail<ts::Unsupported>("perplexity needs a decoder-only model, and ", architecture.name,
                                      " has an encoder");
  }
  const Dataset data = file.read(model, folder);
  std::vector<ts::detail::training::Example> examples;
  examples.reserve(data.sequences.size());
  for (const Ids& ids : data.sequences) examples.push_back({ids});
  for (size_t index = 0; index < data.labels.size(); ++index) examples[index].labels = data.labels[index];
  std::optional<ts::Engine> reference;
  if (arguments.against) {
    const Reference other(model, folder, *arguments.against);
    other.require_like(architecture, folder, data.sequences.front());
    reference.emplace(open_model(other.arguments, other.folder));
  }
  ts::Engine engine = open_model(model, folder);

  // All the logits of a long window would take gigabytes.
  const size_t rows_at_once = model.options.max_memory > 0 ? ts::detail::budgeted_result_rows : 256;
  size_t total = 0;
  for (const auto& example : examples) total += example.predictions();
  Scores scores;
  const Stopwatch clock;
  double drawn = -1;
  for (const auto& example : examples) {
    if (clock.seconds() > drawn + 0.1) {
      drawn = clock.seconds();
      show_bar("scoring", static_cast<double>(scores.tokens) / static_cast<double>(total),
               ts::detail::concat(scores.tokens, " of ", total, " tokens"));
    }
    add_window(engine, reference ? &*reference : nullptr, example, rows_at_once, scores);
  }
  hide_bar();
  print_scores(scores, file.context(), arguments);
}

}  // namespace cli
