// Embedding, classifying and reranking texts. Link `tensorshard::text`.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/runtime/engine.hpp"
#include "tensorshard/text/encoder/results.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail::sentence {
struct Folder;
}

struct TextEncoderOptions {
  /// Replaces the folder's pooling and all that follows it: cls, max, mean, mean_sqrt_len_tokens, weightedmean, last,
  /// or none for the states of all tokens.
  std::string pooling{};
  size_t max_tokens = 0;  ///< Longer texts are truncated. 0 for the folder's limit.
  WarningCallback on_warning{};
};

/// Takes a passage's index, and its states or logits.
using PassageCallback = std::function<void(size_t, MatrixView<const float> rows)>;

struct EmbedOptions {
  std::optional<std::string> prompt{};  ///< Goes before each text, in place of the folder's default prompt.
  size_t dimensions = 0;                ///< Keeps only the first so many. A unit vector is made one again.
  bool normalize = false;               ///< To unit length, even if the folder does not say so.
};

struct TextPair {
  std::string text;
  std::optional<std::string> pair{};  ///< For a head that finds answers, `text` is the question and this its context.
};

/// Applies a model's tokenizer, and what a sentence-transformers folder adds to it. A text's result has the same bits
/// in any batch. Any thread may call the const functions.
///
/// Where the engine is one rank of several, only rank 0 constructs one. The others call `follow`.
class TextEncoder {
 public:
  /// The engine must outlive this, and its `Task` must be to embed or to classify.
  TextEncoder(Engine& engine, const std::filesystem::path& folder, const TextEncoderOptions& options = {});
  TextEncoder(const TextEncoder&) = delete;
  TextEncoder& operator=(const TextEncoder&) = delete;
  ~TextEncoder();

  /// Takes part in the passes of rank 0's encoder, until that is destroyed.
  static void follow(Engine& engine);

  std::vector<Embedding> embed(const std::vector<std::string>& texts, const EmbedOptions& options = {});
  /// `top` is the most labels for a text, or words for a mask; 0 for all labels, or five words.
  std::vector<Classification> classify(const std::vector<TextPair>& texts, size_t top = 0);
  /// The most relevant first.
  std::vector<Relevance> rerank(std::string_view query, const std::vector<std::string>& documents);

  /// The folder's prompt of that name, such as "query". Throws `InvalidArgument` if it has none.
  [[nodiscard]] const std::string& prompt(std::string_view name) const;
  [[nodiscard]] size_t max_tokens() const { return max_tokens_; }  ///< 0 if there is no limit.
  [[nodiscard]] const ModelInfo& info() const { return engine_.info(); }
  /// So many in one call keep all threads busy.
  [[nodiscard]] size_t batch_tokens() const { return backend_of(engine_).room().result_rows; }

  // The three steps of those calls, for a program that streams, or that joins the texts of several clients.

  [[nodiscard]] Passage prepare(TextPair text, const std::optional<std::string>& prompt = {}) const;
  /// A whole sequence, which is neither truncated nor given special tokens.
  [[nodiscard]] Passage prepare_ids(std::vector<TokenId> ids, std::vector<TokenId> type_ids = {}) const;

  /// Gives `take` each passage's states or logits, in order. It holds those of only a few passes at a time.
  void run(std::span<const Passage> passages, const PassageCallback& take);

  [[nodiscard]] Embedding embedding(const Passage& passage, MatrixView<const float> rows,
                                    const EmbedOptions& options = {}) const;
  [[nodiscard]] Classification classification(const Passage& passage, MatrixView<const float> rows,
                                              size_t top = 0) const;
  [[nodiscard]] float relevance(MatrixView<const float> rows) const;

  /// Each throws `InvalidArgument` unless the model can, so that a program may ask before it has any text.
  void check_embeds(const EmbedOptions& options = {}) const;
  void check_classifies() const;
  void check_reranks() const;

 private:
  [[nodiscard]] const Tokenizer& tokenizer() const;

  Engine& engine_;
  std::shared_ptr<const detail::sentence::Folder> folder_;
  std::optional<Tokenizer> tokenizer_;
  std::string why_no_tokenizer_;
  size_t max_tokens_ = 0;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

#ifndef TENSORSHARD_COMPILED_TEXT
#include "tensorshard/text/text_encoder_impl.hpp"
#endif
