// Generation with text: streaming, and stop strings.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tensorshard/generate/generate.hpp"
#include "tensorshard/text/stop_strings.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// As `generate` on ids, but tokens and completions have their text, and `options.stop` applies.
inline std::vector<Completion> generate(Engine& engine, const Tokenizer& tokenizer,
                                        std::span<const std::vector<TokenId>> prompts,
                                        const GenerateOptions& options = {}, const TokenCallback& on_token = {}) {
  struct Output {
    TextStream stream;
    detail::StopFilter filter;
    size_t tokens = 0;

    std::string_view push(TokenId id, bool last) {
      ++tokens;
      std::string text = stream.push(id);
      return filter.push(last ? text + stream.finish() : text, last);
    }
  };
  std::vector<Output> outputs;
  outputs.reserve(prompts.size());
  for (const std::vector<TokenId>& prompt : prompts) {
    const auto context = engine.info().has_encoder ? std::span<const TokenId>() : prompt;
    outputs.push_back({TextStream(tokenizer, context), detail::StopFilter(options.stop)});
  }

  std::vector<Completion> completions = detail::Generation(engine, prompts, options)
                                            .run([&](size_t prompt, TokenId id, std::optional<FinishReason> finish) {
                                              const std::string_view text =
                                                  outputs[prompt].push(id, finish.has_value());
                                              if (outputs[prompt].filter.stopped()) finish = FinishReason::stop_string;
                                              return on_token({prompt, id, text}) ? finish : FinishReason::cancelled;
                                            });

  for (size_t prompt = 0; prompt < prompts.size(); ++prompt) {
    Output& output = outputs[prompt];
    const std::vector<TokenId>& ids = completions[prompt].ids;
    // Ranks that only followed have seen no token yet.
    while (output.tokens < ids.size()) output.push(ids[output.tokens], false);
    output.filter.push(output.stream.finish(), true);
    completions[prompt].text = output.filter.text();
  }
  return completions;
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
