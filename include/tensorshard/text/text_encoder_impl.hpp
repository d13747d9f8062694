// Defines what text/text_encoder.hpp declares.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/text/encoder/folder.hpp"
#include "tensorshard/text/encoder/heads.hpp"
#include "tensorshard/text/encoder/shared_texts.hpp"
#include "tensorshard/text/text_encoder.hpp"
#include "tensorshard/text/token_bytes.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

TENSORSHARD_ENTRY TextEncoder::TextEncoder(Engine& engine, const std::filesystem::path& folder,
                                           const TextEncoderOptions& options) try
    : engine_(engine) {
  const ModelInfo& model = info();
  if (model.task == Task::generate)
    detail::fail<InvalidArgument>("this ", model.family, " was loaded to generate: set Options::task");
  if (model.rank != 0) detail::fail<InvalidArgument>("only rank 0 takes texts: rank ", model.rank, " must call follow");
  if (model.position_limit != 0 && options.max_tokens > model.position_limit) {
    detail::fail<InvalidArgument>("a limit of ", options.max_tokens, " tokens is beyond the model's ",
                                  model.position_limit, " positions");
  }
  folder_ = std::make_shared<const detail::sentence::Folder>(folder, model.task, options.pooling, options.on_warning);
  try {
    tokenizer_.emplace(folder);
  } catch (const Error& error) {
    why_no_tokenizer_ = error.what();  // Ids need none.
  }
  const auto least = [](size_t a, size_t b) { return a == 0 || b == 0 ? a + b : std::min(a, b); };
  max_tokens_ = options.max_tokens != 0 ? options.max_tokens : folder_->max_tokens;
  if (max_tokens_ == 0) max_tokens_ = least(tokenizer_ ? tokenizer_->longest_input() : 0, model.context);
  max_tokens_ = least(max_tokens_, model.position_limit);
} catch (...) {
  backend_of(engine).abandon(detail::current_cause());  // Or the others would follow for ever.
}

TENSORSHARD_ENTRY TextEncoder::~TextEncoder() {
  try {
    detail::sentence::announce(engine_, {});
  } catch (...) {
    backend_of(engine_).abandon(detail::current_cause());
  }
}

TENSORSHARD_ENTRY void TextEncoder::follow(Engine& engine) {
  if (engine.info().rank == 0) detail::fail<InvalidArgument>("rank 0 does not follow: it constructs the TextEncoder");
  for (std::vector<TokenId> message;;) {
    const std::vector<EncoderInput> texts = detail::sentence::await_texts(engine, message);
    if (texts.empty()) return;
    try {
      engine.encode(texts);
    } catch (const CommunicationError&) {
      throw;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): rank 0 has it too, and may go on.
    }
  }
}

TENSORSHARD_ENTRY const Tokenizer& TextEncoder::tokenizer() const {
  if (!tokenizer_) throw Unsupported(why_no_tokenizer_);
  return *tokenizer_;
}

TENSORSHARD_ENTRY const std::string& TextEncoder::prompt(std::string_view name) const {
  if (const auto found = folder_->prompts.find(name); found != folder_->prompts.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& entry : folder_->prompts) names.push_back(entry.first);
  detail::fail<InvalidArgument>("the model has no prompt named \"", name, names.empty() ? "\"" : "\": choose from ",
                                detail::comma_list(names));
}

TENSORSHARD_ENTRY void TextEncoder::check_embeds(const EmbedOptions& options) const {
  if (info().task != Task::embed)
    detail::fail<InvalidArgument>("this ", info().family, " was loaded to classify, so it gives no embeddings");
  if (folder_->pooling.empty() && (options.dimensions != 0 || options.normalize))
    detail::fail<InvalidArgument>("the states of tokens cannot be shortened or normalised: choose a pooling");
}

TENSORSHARD_ENTRY void TextEncoder::check_classifies() const {
  if (info().task != Task::classify)
    detail::fail<InvalidArgument>("this ", info().family, " was loaded without a head, so it can only embed");
}

TENSORSHARD_ENTRY void TextEncoder::check_reranks() const {
  check_classifies();
  if (info().head != HeadKind::text || info().labels.size() != 1) {
    detail::fail<InvalidArgument>("reranking needs a head that gives one score to a pair of texts, which this ",
                                  info().family, " lacks");
  }
}

TENSORSHARD_ENTRY Passage TextEncoder::prepare(TextPair text, const std::optional<std::string>& prompt) const {
  const HeadKind head = info().head;
  if (head == HeadKind::span && !text.pair) detail::fail<InvalidArgument>("a question needs its context as its pair");
  const TokenizeOptions options{max_tokens_, head == HeadKind::token || head == HeadKind::span, folder_->lowercase};
  const std::string& before = prompt ? *prompt : folder_->default_prompt;
  text.text.insert(0, before);
  Passage passage{tokenizer().tokenize(text.text, text.pair, options)};
  if (info().token_types < 2) passage.tokens.type_ids.clear();
  if (passage.tokens.ids.empty()) detail::fail<InvalidArgument>("the text has no tokens");
  backend_of(engine_).check_prompt(passage.tokens.ids);
  if (options.places) passage.text = std::move(head == HeadKind::span && text.pair ? *text.pair : text.text);
  if (!before.empty() && !folder_->pools_prompt) {
    const std::vector<TokenId> ids = tokenizer().tokenize(before, {}, options).ids;
    passage.prompt_tokens = ids.size() - (!ids.empty() && detail::is_special_token(tokenizer(), ids.back()) ? 1 : 0);
  }
  return passage;
}

TENSORSHARD_ENTRY Passage TextEncoder::prepare_ids(std::vector<TokenId> ids, std::vector<TokenId> type_ids) const {
  if (ids.empty()) detail::fail<InvalidArgument>("a text needs at least one token");
  backend_of(engine_).check_prompt(ids);
  if (!type_ids.empty() && type_ids.size() != ids.size())
    detail::fail<InvalidArgument>("a text has ", ids.size(), " ids but ", type_ids.size(), " type ids");
  return {{std::move(ids), std::move(type_ids)}};
}

TENSORSHARD_ENTRY void TextEncoder::run(std::span<const Passage> passages, const PassageCallback& take) {
  const auto claim = backend_of(engine_).claim();
  const size_t most_tokens = batch_tokens();
  std::vector<EncoderInput> texts;
  for (size_t next = 0; next < passages.size(); texts.clear()) {
    size_t tokens = 0;
    for (const Passage& passage : passages.subspan(next)) {
      tokens += passage.tokens.ids.size();
      if (tokens > most_tokens && !texts.empty()) break;
      texts.push_back({passage.tokens.ids, passage.tokens.type_ids});
    }
    detail::sentence::announce(engine_, texts);
    const MatrixView<const float> all = engine_.encode(texts);
    Range rows;
    for (const EncoderInput& text : texts) {
      rows = {rows.last, rows.last + (info().head == HeadKind::text ? 1 : text.ids.size())};
      take(next++, all.block(rows, {0, all.columns}));
    }
  }
}

TENSORSHARD_ENTRY Embedding TextEncoder::embedding(const Passage& passage, MatrixView<const float> rows,
                                                   const EmbedOptions& options) const {
  check_embeds(options);
  Embedding result{{}, folder_->pooling.empty() ? rows.rows : 1, passage.usage()};
  std::vector<float>& vector = result.values;
  if (folder_->pooling.empty()) {
    for (size_t row = 0; row < rows.rows; ++row) vector.insert(vector.end(), rows[row].begin(), rows[row].end());
    return result;
  }
  const Range pooled{std::min(passage.prompt_tokens, rows.rows - 1), rows.rows};
  for (const auto mode : folder_->pooling) detail::sentence::append_pooled(mode, rows, pooled, vector);
  for (const auto& module : folder_->modules) module(vector);
  if (options.dimensions > vector.size())
    detail::fail<InvalidArgument>(options.dimensions, " dimensions are more than the model's ", vector.size());
  const size_t kept = options.dimensions != 0 ? options.dimensions : folder_->kept_dimensions;
  const bool shortened = kept != 0 && kept < vector.size();
  if (shortened) vector.resize(kept);
  // sentence-transformers leaves a vector as the folder's own `truncate_dim` cuts it.
  const bool was_unit = folder_->ends_with_unit;
  if (shortened ? options.normalize || (was_unit && options.dimensions != 0) : options.normalize && !was_unit)
    detail::sentence::make_unit(vector);
  return result;
}

TENSORSHARD_ENTRY Classification TextEncoder::classification(const Passage& passage, MatrixView<const float> rows,
                                                             size_t top) const {
  namespace sentence = detail::sentence;
  check_classifies();
  const ModelInfo& model = info();
  Classification result{.usage = passage.usage()};
  if (model.head == HeadKind::text) {
    std::vector<float> scores(rows[0].begin(), rows[0].end());
    if (folder_->problem_type != "regression") {
      const bool apart = scores.size() == 1 || folder_->problem_type == "multi_label_classification";
      if (apart) std::ranges::transform(scores, scores.begin(), sentence::logistic);
      if (!apart) scores = sentence::softmax(scores);
    }
    result.labels =
        sentence::likeliest(scores, top == 0 ? scores.size() : top, [&](size_t id) { return model.labels[id]; });
  } else if (model.head == HeadKind::masked_word) {
    const std::optional<TokenId> mask = tokenizer().mask_id();
    if (!mask) detail::fail<Unsupported>("the tokenizer's settings name no mask_token");
    const auto word = [&](size_t id) { return tokenizer().decode(std::array{static_cast<TokenId>(id)}, false); };
    for (size_t token = 0; token < rows.rows; ++token) {
      if (passage.tokens.ids[token] == mask)
        result.masks.push_back(sentence::likeliest(sentence::softmax(rows[token]), top == 0 ? 5 : top, word));
    }
  } else if (passage.tokens.places.empty()) {
    detail::fail<InvalidArgument>("entities and answers are parts of a text, so token ids give only logits");
  } else if (model.head == HeadKind::token) {
    result.entities = sentence::entities_of(passage, rows, model.labels);
  } else {
    result.answer = sentence::answer_of(passage, rows);
  }
  return result;
}

TENSORSHARD_ENTRY float TextEncoder::relevance(MatrixView<const float> rows) const {
  check_reranks();
  return folder_->relevance(rows[0][0]);
}

TENSORSHARD_ENTRY std::vector<Embedding> TextEncoder::embed(const std::vector<std::string>& texts,
                                                            const EmbedOptions& options) {
  check_embeds(options);
  std::vector<Passage> passages;
  passages.reserve(texts.size());
  for (const std::string& text : texts) passages.push_back(prepare({text}, options.prompt));
  std::vector<Embedding> results;
  run(passages, [&](size_t index, MatrixView<const float> rows) {
    results.push_back(embedding(passages[index], rows, options));
  });
  return results;
}

TENSORSHARD_ENTRY std::vector<Classification> TextEncoder::classify(const std::vector<TextPair>& texts, size_t top) {
  check_classifies();
  std::vector<Passage> passages;
  passages.reserve(texts.size());
  for (const TextPair& text : texts) passages.push_back(prepare(text));
  std::vector<Classification> results;
  run(passages, [&](size_t index, MatrixView<const float> rows) {
    results.push_back(classification(passages[index], rows, top));
  });
  return results;
}

TENSORSHARD_ENTRY std::vector<Relevance> TextEncoder::rerank(std::string_view query,
                                                             const std::vector<std::string>& documents) {
  check_reranks();
  std::vector<Passage> passages;
  passages.reserve(documents.size());
  for (const std::string& document : documents) passages.push_back(prepare({std::string(query), document}));
  std::vector<Relevance> results;
  run(passages, [&](size_t index, MatrixView<const float> rows) {
    results.push_back({index, relevance(rows), passages[index].usage()});
  });
  std::ranges::sort(results, {}, [](const Relevance& each) {
    return std::pair(std::isnan(each.score) ? 1e30F : -each.score, each.index);
  });
  return results;
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
