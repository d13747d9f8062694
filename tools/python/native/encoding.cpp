// Embedding, classifying and reranking.
#include <algorithm>
#include <utility>

#include "cli/encoding_json.hpp"
#include "python/native/model.hpp"
#include "python/native/options.hpp"
#include "tensorshard/text/encoder/shared_texts.hpp"

namespace python {
namespace {

using Rows = ts::MatrixView<const float>;

/// The texts of one call, on rank 0.
struct Texts {
  using Take = ts::detail::FunctionRef<void(const ts::Passage&, Rows)>;

  /// A batch at a time, so that it can be cancelled.
  void for_each(std::string_view task, const std::optional<std::string>& prompt, Take take) const {
    size_t truncated = 0;
    for (size_t next = 0; next < items.size();) {
      if (call.cancelled().stop_requested()) throw ts::Cancelled("the call was cancelled, or its model closed");
      if (next > 0) call.progress(task, next, items.size(), "it");
      std::vector<ts::Passage> passages;
      for (size_t tokens = 0; next < items.size() && tokens < encoder.batch_tokens(); ++next) {
        const ts::TokenUsage usage = passages.emplace_back(prepare(next, prompt)).usage();
        tokens += usage.tokens;
        truncated += usage.truncated_tokens > 0 ? 1 : 0;
      }
      encoder.run(passages, [&](size_t index, Rows rows) { take(passages[index], rows); });
    }
    if (truncated > 0)
      call.warn(concat("truncated to ", encoder.max_tokens(), " tokens: ", truncated, " of ", items.size(), " texts"));
  }

  [[nodiscard]] ts::Passage prepare(size_t index, const std::optional<std::string>& prompt) const {
    const Json& item = items[index];
    try {
      if (item.is_string()) return encoder.prepare({item.get<std::string>()}, prompt);
      return encoder.prepare({item.at(0).get<std::string>(), item.at(1).get<std::string>()}, prompt);
    } catch (const ts::InvalidArgument& error) {
      ts::detail::fail<ts::InvalidArgument>("text ", index, ": ", error.what());
    }
  }

  ts::TextEncoder& encoder;
  Call& call;
  const Json& items;
};

/// Pooling and the folder's modules decide it, so a word is embedded to find out.
size_t embedding_width(ts::TextEncoder& encoder, const ts::EmbedOptions& options) {
  const ts::Passage passage = encoder.prepare({"a"}, "");
  size_t width = 0;
  encoder.run({&passage, 1}, [&](size_t, Rows states) {
    const ts::Embedding embedding = encoder.embedding(passage, states, options);
    width = embedding.values.size() / std::max<size_t>(embedding.rows, 1);
  });
  return width;
}

Outcome embed(const Texts& texts, const Fields& fields) {
  ts::EmbedOptions options{fields.text("prompt"), fields.count("dimensions", 1).value_or(0),
                           fields.flag("normalize").value_or(false)};
  if (const auto name = fields.text("prompt_name")) {
    if (options.prompt) fields.refuse("prompt", "and prompt_name exclude each other");
    options.prompt = texts.encoder.prompt(*name);
  }
  texts.encoder.check_embeds(options);
  std::vector<float> values;
  size_t rows = 0;
  texts.for_each("embedding", options.prompt, [&](const ts::Passage& passage, Rows states) {
    const ts::Embedding embedding = texts.encoder.embedding(passage, states, options);
    values.insert(values.end(), embedding.values.begin(), embedding.values.end());
    rows += embedding.rows;
  });
  return {dump({rows, rows == 0 ? embedding_width(texts.encoder, options) : values.size() / rows}), std::move(values)};
}

/// Python counts characters.
void add_start(Json& span, std::string_view text) {
  span["start"] = std::ranges::count_if(text.substr(0, span["start_byte"].get<size_t>()),
                                        [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; });
}

Outcome classify(const Texts& texts, const Fields& fields) {
  const size_t top = fields.count("top", 1).value_or(0);
  texts.encoder.check_classifies();
  Json results = Json::array();
  texts.for_each("classifying", {}, [&](const ts::Passage& passage, Rows logits) {
    Json& result = results.emplace_back();
    cli::add_classification(result, texts.encoder.classification(passage, logits, top), texts.encoder.info().head);
    if (result.contains("answer") && result["answer"].is_object()) add_start(result["answer"], passage.text);
    if (!result.contains("entities")) return;
    for (Json& entity : result["entities"]) add_start(entity, passage.text);
  });
  return {dump(results)};
}

Outcome rerank(const Texts& texts, const Fields& /*fields*/) {
  texts.encoder.check_reranks();
  Json scores = Json::array();
  texts.for_each("reranking", {}, [&](const ts::Passage&, Rows logits) {
    scores.push_back(cli::float_json(texts.encoder.relevance(logits)));
  });
  return {dump(scores)};
}

}  // namespace

SharedCall encode(Model& model, const std::string& action, const std::string& texts, const std::string& options) {
  model.check_encodes();
  const auto work = action == "embed" ? embed : action == "classify" ? classify : rerank;
  auto call = std::make_shared<Call>();
  model.run(call, [work, items = Json::parse(texts), options = parse_options(options)](Parts& parts, Call& own) {
    if (!parts.encoder) ts::TextEncoder::follow(parts.engine);
    return from_first_rank(parts.engine, [&] {
      try {
        Outcome outcome = work({*parts.encoder, own, items}, Fields(options));
        ts::detail::sentence::announce(parts.engine, {});  // That ends the others' following.
        return outcome;
      } catch (...) {
        ts::detail::sentence::announce(parts.engine, {});
        throw;
      }
    });
  });
  return call;
}

}  // namespace python
