#include <optional>

#include "cli/data.hpp"
#include "cli/models.hpp"
#include "cli/report.hpp"
#include "tensorshard/text/generate_text.hpp"

namespace cli {
namespace {

/// Token ids need no tokenizer, so for them one that is missing or unusable only costs the text.
std::optional<ts::Tokenizer> open_tokenizer(const std::filesystem::path& folder, bool required) {
  if (required) return ts::Tokenizer(folder);
  try {
    if (ts::Tokenizer::exists_in(folder)) return ts::Tokenizer(folder);
  } catch (const ts::Error& error) {
    warn(error.what());
  }
  return std::nullopt;
}

/// Refuses bad sampling options before the model is loaded, which may take minutes.
void check_sampling(const ts::GenerateOptions& options) {
  try {
    ts::detail::check_sampling({.temperature = options.temperature.value_or(0),
                                .top_p = options.top_p.value_or(1),
                                .repetition_penalty = options.repetition_penalty.value_or(1)});
  } catch (const ts::InvalidArgument& error) {
    throw UsageError(error.what());
  }
}

const char* finish_name(ts::FinishReason reason) {
  switch (reason) {
    case ts::FinishReason::length:
      return "length";
    case ts::FinishReason::end_token:
      return "end_token";
    case ts::FinishReason::stop_string:
      return "stop_string";
    case ts::FinishReason::cancelled:
      break;
  }
  return "cancelled";
}

}  // namespace

void generate(const ModelArguments& model, GenerateArguments arguments) {
  check_sampling(arguments.options);
  const std::vector<std::string> texts = read_prompts(arguments.prompts);
  const std::filesystem::path folder = find_model(model, {.tokenizer = true});
  check_model(model, folder);
  const auto tokenizer = open_tokenizer(folder, !texts.empty() || !arguments.options.stop.empty());
  if (tokenizer) {
    for (const std::string& text : texts) arguments.ids.push_back(tokenizer->encode(text));
  }
  ts::Engine engine = open_model(model, folder);

  // A lone prompt streams. A batch is printed in order once it is done.
  const bool streams = !arguments.json && arguments.ids.size() == 1;
  std::vector<std::string> shown(arguments.ids.size());
  const auto on_token = [&](const ts::Token& token) {
    std::string& before = shown[token.prompt];
    const std::string piece =
        tokenizer ? std::string(token.text) : ts::detail::concat(before.empty() ? "" : ",", token.id);
    before += piece;
    if (streams) print(piece);
  };
  const std::vector<ts::Completion> completions =
      tokenizer ? ts::generate(engine, *tokenizer, arguments.ids, arguments.options, on_token)
                : ts::generate(engine, arguments.ids, arguments.options, on_token);

  for (size_t index = 0; index < completions.size(); ++index) {
    const auto& [ids, text, reason] = completions[index];
    if (arguments.json) {
      print_json({{"ids", ids}, {"text", text}, {"finish_reason", finish_name(reason)}});
    } else {
      print(streams ? "\n" : shown[index] + "\n");
    }
  }
}

}  // namespace cli
