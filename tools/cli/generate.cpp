#include <algorithm>
#include <optional>

#include "cli/data.hpp"
#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/report.hpp"
#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/text/generate_text.hpp"

namespace cli {
namespace {

using ts::detail::concat;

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
    ts::detail::check_options(options);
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
    case ts::FinishReason::error:
      return "error";
    case ts::FinishReason::cancelled:
      break;
  }
  return "cancelled";
}

/// The file that has the model's chat template; empty if there is none.
std::filesystem::path chat_template_file(const std::filesystem::path& folder) {
  for (const char* name : {"chat_template.jinja", "chat_template.json"}) {
    if (ts::detail::is_present(folder / name)) return folder / name;
  }
  const std::filesystem::path settings = folder / "tokenizer_config.json";
  return ts::detail::is_present(settings) && ts::Config(settings).has("chat_template") ? settings : "";
}

/// A prompt that spells a special token is taken to follow the template already.
bool ended_at_once_on_plain_text(const ts::Tokenizer& tokenizer, const std::string& prompt,
                                 const ts::Completion& completion) {
  if (completion.finish_reason != ts::FinishReason::end_token ||
      completion.text.find_first_not_of(" \t\r\n") != std::string::npos) {
    return false;
  }
  const Ids ids = tokenizer.encode(prompt, false);
  return tokenizer.decode(ids, true) == tokenizer.decode(ids, false);
}

/// A lone prompt streams. Those of a batch are printed in order, each as soon as those before it are.
class Printer {
 public:
  Printer(const GenerateArguments& arguments, const ts::ModelInfo& info, bool has_text)
      : json_(arguments.json), has_text_(has_text), prompts_(arguments.ids.size()) {
    for (size_t index = 0; index < prompts_.size(); ++index) {
      prompts_[index].most_tokens =
          ts::detail::most_new_tokens(info, arguments.options, info.has_encoder ? 1 : arguments.ids[index].size());
      most_tokens_ += static_cast<double>(prompts_[index].most_tokens);
    }
  }

  void add(const ts::Token& token) {
    const bool first = prompts_[token.prompt].tokens++ == 0;
    if (streams()) print(has_text_ ? std::string(token.text) : concat(first ? "" : ",", token.id));
    ++settled_tokens_;
    if (clock_.seconds() > drawn_ + 0.1) show_progress();
  }

  void finish(size_t index, const ts::Completion& completion) {
    Prompt& prompt = prompts_[index];
    prompt.output = output_of(index, completion);
    settled_tokens_ += static_cast<double>(prompt.most_tokens - prompt.tokens);
    ++finished_;
    hide_bar();
    if (completion.finish_reason == ts::FinishReason::error) note("error: " + with_flags(completion.error));
    for (; printed_ < prompts_.size() && !prompts_[printed_].output.empty(); ++printed_) {
      print(std::exchange(prompts_[printed_].output, {}));
    }
    show_progress();
  }

  void show_progress() {
    if (prompts_.size() == 1 || finished_ == prompts_.size()) return;
    drawn_ = clock_.seconds();
    show_bar("generating", std::min(settled_tokens_ / std::max(most_tokens_, 1.0), 1.0),
             concat(finished_, " of ", prompts_.size(), " prompts"));
  }

 private:
  struct Prompt {
    size_t tokens = 0;
    size_t most_tokens = 0;
    std::string output;  // From its end until it is printed.
  };

  [[nodiscard]] bool streams() const { return !json_ && prompts_.size() == 1; }

  [[nodiscard]] std::string output_of(size_t index, const ts::Completion& completion) const {
    if (streams()) return "\n";
    if (json_) {
      Json line{
          {"ids", completion.ids}, {"text", completion.text}, {"finish_reason", finish_name(completion.finish_reason)}};
      if (!completion.error.empty()) line["error"] = completion.error;
      return json_line(line);
    }
    std::string text = completion.text;
    if (!has_text_) {
      for (const ts::TokenId id : completion.ids) text += concat(text.empty() ? "" : ",", id);
    }
    if (!prints_to_terminal()) return text + "\n";  // Scripts read a result and a line end.
    return concat(index == 0 ? "" : "\n", "==> prompt ", index + 1, " <==\n", text, "\n");
  }

  bool json_;
  bool has_text_;
  std::vector<Prompt> prompts_;
  size_t finished_ = 0, printed_ = 0;
  double settled_tokens_ = 0, most_tokens_ = 0;  // A prompt that has ended counts with all that it might have had.
  Stopwatch clock_;
  double drawn_ = 0;
};

}  // namespace

void generate(const ModelArguments& model, GenerateArguments arguments) {
  ts::GenerateOptions& options = arguments.options;
  check_sampling(options);
  const std::vector<std::string> texts = read_prompts(arguments.prompts);
  const std::filesystem::path folder = find_model(model, {.tokenizer = true});
  const auto tokenizer = open_tokenizer(folder, !texts.empty() || !options.stop.empty());
  std::vector<std::string> errors;
  if (tokenizer && !texts.empty()) {
    ts::detail::EncodedPrompts encoded(texts, [&](std::string_view text) {
      return tokenizer->encode(text, {.split_special_tokens = arguments.prompts.split_special_tokens});
    });
    arguments.ids = std::move(encoded.ids);
    errors = std::move(encoded.errors);
  }
  ts::Engine engine = open_model(model, folder);

  options.max_new_tokens = arguments.max_new_tokens.value_or(options.max_new_tokens);
  options.length_from_model = !arguments.max_new_tokens;
  Printer printer(arguments, engine.info(), tokenizer.has_value());
  options.on_completion = [&](size_t prompt, const ts::Completion& completion) { printer.finish(prompt, completion); };
  options.on_warning = warn;
  const auto on_token = [&](const ts::Token& token) { printer.add(token); };
  printer.show_progress();
  const std::vector<ts::Completion> completions =
      ts::detail::Generation(engine, options, on_token, tokenizer ? ts::detail::detokenizers(*tokenizer) : nullptr)
          .run(arguments.ids, errors);
  if (job().rank() != 0) return;

  for (size_t index = 0; tokenizer && index < texts.size(); ++index) {
    if (!ended_at_once_on_plain_text(*tokenizer, texts[index], completions[index])) continue;
    if (const std::filesystem::path file = chat_template_file(folder); !file.empty()) {
      warn(concat("the model ended at once. It is tuned for chat, and a prompt is used as it is: write yours in the ",
                  "form of the chat template in ", file));
    }
    break;
  }
  if (const auto failed = std::ranges::count(completions, ts::FinishReason::error, &ts::Completion::finish_reason))
    ts::detail::fail<ts::Error>(failed, " of ", completions.size(), " prompts failed");
}

}  // namespace cli
