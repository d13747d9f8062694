// Text in, text out.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/runtime/model.hpp"
#include "tensorshard/text/generate_text.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// A tokenizer, and an engine that runs all its ranks in this process.
template <class Family, class Dtype, class Simd = simd::Default>
class Pipeline {
 public:
  explicit Pipeline(const std::filesystem::path& folder, const Options& options = {})
      : tokenizer_(folder), engine_(detail::start_engine<Family, Dtype, Simd>(folder, options)) {}

  Completion generate(std::string_view prompt, const GenerateOptions& options = {},
                      const TokenCallback& on_token = {}) {
    return std::move(generate_batch({std::string(prompt)}, options, on_token)[0]);
  }

  std::vector<Completion> generate_batch(const std::vector<std::string>& prompts, const GenerateOptions& options = {},
                                         const TokenCallback& on_token = {}) {
    const detail::EncodedPrompts encoded(prompts, [&](std::string_view text) { return tokenizer_.encode(text); });
    return detail::Generation(engine_, options, on_token, detail::detokenizers(tokenizer_))
        .run(encoded.ids, encoded.errors);
  }

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] Engine& engine() { return engine_; }

 private:
  Tokenizer tokenizer_;  // First, so that its errors do not wait for the weights.
  Engine engine_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET
