// `embed`, `classify` and `rerank`: texts stream through the model a batch at a time, and their results leave in order.
#include "cli/encoding.hpp"

#include <map>

#include "cli/console.hpp"
#include "cli/encoding_json.hpp"
#include "cli/models.hpp"
#include "cli/npy_file.hpp"
#include "cli/passages.hpp"
#include "cli/signals.hpp"

namespace cli {
namespace {

using ts::detail::concat;
using ResultRows = ts::MatrixView<const float>;

/// What the three commands share, on rank 0.
class EncodingRun {
 public:
  struct Item {
    size_t index;
    const nlohmann::json& id;
    const ts::Passage& passage;
    ResultRows rows;
  };
  using Take = ts::detail::FunctionRef<void(const Item&)>;

  EncodingRun(const EncodingArguments& arguments, PassageReader& reader, ts::TextEncoder& encoder)
      : encoder(encoder), arguments_(arguments), reader_(reader) {
    if (!arguments.output.empty()) matrix_.emplace(arguments.output);
  }

  void for_each(std::string_view task, Take take) {
    const size_t batch_tokens = std::max<size_t>(8192, encoder.batch_tokens());
    size_t tokens = 0;
    try {
      reader_.read(encoder, [&](ts::Passage passage, const nlohmann::json& id, const std::string& place) {
        if (passage.tokens.truncated_tokens > 0 && truncated_++ == 0) first_truncated_ = place;
        if (tokens + passage.tokens.ids.size() > batch_tokens) {
          tokens = 0;
          run_batch(take);
          show_bar(task, reader_.share_read(), concat(done_, " texts"));
        }
        tokens += passage.tokens.ids.size();
        passages_.push_back(std::move(passage));
        ids_.push_back(id);
      });
    } catch (const ts::Error&) {
      run_batch(take);  // The texts before a bad one still get their results.
      throw;
    }
    run_batch(take);
    if (done_ == 0) ts::detail::fail<ts::FileError>(arguments_.input.file, " has no texts");
    if (matrix_) matrix_->commit();
    if (truncated_ == 0) return;
    warn(concat(truncated_, " of ", done_, " texts ", truncated_ == 1 ? "was" : "were", " truncated to ",
                encoder.max_tokens(), " tokens; first, ", first_truncated_));
  }

  void write(std::span<const float> values, size_t rows = 1) {
    if (matrix_) matrix_->append(values, rows);
  }
  void write(ResultRows rows) {
    for (size_t row = 0; row < rows.rows; ++row) write(rows[row]);
  }

  [[nodiscard]] bool prints() const { return arguments_.json || !matrix_; }
  void say(std::string_view text) { unprinted_ += text; }
  void say(OrderedJson result, const nlohmann::json& id, ts::TokenUsage usage) {
    if (!id.is_null()) result["id"] = id;
    add_usage(result, usage);
    say(result.dump(-1, ' ', false, OrderedJson::error_handler_t::replace) + "\n");
  }
  void flush() {
    hide_bar();
    print(std::exchange(unprinted_, {}));
  }

  ts::TextEncoder& encoder;

 private:
  void run_batch(Take take) {
    const std::vector<ts::Passage> passages = std::exchange(passages_, {});
    const std::vector<nlohmann::json> ids = std::exchange(ids_, {});
    encoder.run(passages, [&](size_t index, ResultRows rows) {
      if (interrupted()) ts::detail::fail<ts::Cancelled>("writing ", arguments_.output, " was cancelled");
      take({done_++, ids[index], passages[index], rows});
    });
    flush();
  }

  const EncodingArguments& arguments_;
  PassageReader& reader_;
  std::optional<GrowingNpyFile> matrix_;
  std::vector<ts::Passage> passages_;
  std::vector<nlohmann::json> ids_;
  std::string unprinted_, first_truncated_;
  size_t done_ = 0, truncated_ = 0;
};

void run_encoder(ModelArguments model, ts::Task task, const EncodingArguments& arguments, bool ranks,
                 ts::detail::FunctionRef<void(EncodingRun&)> command) {
  model.options.task = task;
  model.draft = "none";
  PassageReader reader(arguments, ranks);
  const bool replaces = job().rank() == 0 && !arguments.output.empty() && !ResultFile::is_stream(arguments.output);
  if (replaces) ResultFile trial(arguments.output);  // So that a wrong name does not cost the loading.
  const std::filesystem::path folder = find_model(model, {.tokenizer = true});
  ts::Engine engine = open_model(model, folder);
  if (job().rank() != 0) return ts::TextEncoder::follow(engine);
  ts::TextEncoder encoder(engine, folder, {arguments.pooling, arguments.max_tokens, warn});
  const auto work = [&] {
    EncodingRun run(arguments, reader, encoder);
    command(run);
    run.flush();
  };
  replaces ? run_interruptibly(work) : work();
}

std::string labels_line(const std::vector<ts::ScoredLabel>& labels) {
  std::string line;
  for (const ts::ScoredLabel& each : labels)
    line += concat(line.empty() ? "" : ", ", ts::detail::printable(each.label), " ", fixed(each.score, 4));
  return line;
}

/// Entities, and the words for several masks, have tabs between them.
std::string classification_line(const ts::Classification& found) {
  std::string line = labels_line(found.labels);
  const auto add = [&](const std::string& part) { line += concat(line.empty() ? "" : "\t", part); };
  const auto add_span = [&](const ts::TextSpan& span) {
    add(concat(ts::detail::printable(span.label.empty() ? span.text : concat(span.label, ": ", span.text)), " ",
               fixed(span.score, 4)));
  };
  std::ranges::for_each(found.entities, add_span);
  if (found.answer) add_span(*found.answer);
  for (const auto& words : found.masks) add(labels_line(words));
  return line + "\n";
}

struct RankedDocument {
  ts::Relevance relevance;
  nlohmann::json id;
};

}  // namespace

void embed(ModelArguments model, const EncodingArguments& arguments) {
  run_encoder(std::move(model), ts::Task::embed, arguments, false, [&](EncodingRun& run) {
    const ts::EmbedOptions options{.dimensions = arguments.dimensions, .normalize = arguments.normalize};
    run.encoder.check_embeds(options);
    run.for_each("embedding", [&](const EncodingRun::Item& item) {
      const auto [values, rows, usage] = run.encoder.embedding(item.passage, item.rows, options);
      const size_t columns = values.size() / rows;
      run.write(values, rows);
      if (arguments.json) {
        OrderedJson vectors;
        for (size_t row = 0; row < rows; ++row)
          vectors.push_back(vector_json(std::span(values).subspan(row * columns, columns)));
        run.say({{"embedding", std::move(arguments.pooling == "none" ? vectors : vectors[0])}}, item.id, usage);
      } else if (run.prints()) {
        for (size_t at = 0; at < values.size(); ++at)
          run.say(shortest(values[at]) + ((at + 1) % columns == 0 ? '\n' : ' '));
      }
    });
  });
}

void classify(ModelArguments model, const EncodingArguments& arguments) {
  run_encoder(std::move(model), ts::Task::classify, arguments, false, [&](EncodingRun& run) {
    const ts::HeadKind head = run.encoder.info().head;
    run.for_each("classifying", [&](const EncodingRun::Item& item) {
      run.write(item.rows);
      if (!run.prints()) return;
      const ts::Classification found = run.encoder.classification(item.passage, item.rows, arguments.top);
      if (head == ts::HeadKind::masked_word && found.masks.empty())
        warn(concat("text ", item.index + 1, " has no mask token"));
      if (!arguments.json) return run.say(classification_line(found));
      OrderedJson result;
      add_classification(result, found, head);
      run.say(std::move(result), item.id, found.usage);
    });
  });
}

void rerank(ModelArguments model, const EncodingArguments& arguments) {
  run_encoder(std::move(model), ts::Task::classify, arguments, true, [&](EncodingRun& run) {
    run.encoder.check_reranks();
    const auto say = [&](const RankedDocument& document) {
      const auto& [index, score, usage] = document.relevance;
      if (!arguments.json) return run.say(concat(index, "\t", shortest(score), "\n"));
      run.say({{"index", index}, {"score", float_json(score)}}, document.id, usage);
    };
    const bool sorts = arguments.top != 0 || arguments.input.file.empty();
    std::multimap<float, RankedDocument, std::greater<>> best;
    run.for_each("reranking", [&](const EncodingRun::Item& item) {
      run.write(item.rows);
      if (!run.prints()) return;
      const RankedDocument document{{item.index, run.encoder.relevance(item.rows), item.passage.usage()}, item.id};
      if (!sorts) return say(document);
      best.emplace(document.relevance.score, document);
      if (arguments.top != 0 && best.size() > arguments.top) best.erase(std::prev(best.end()));
    });
    for (const auto& entry : best) say(entry.second);
  });
}

}  // namespace cli
