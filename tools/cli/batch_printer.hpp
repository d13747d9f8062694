// The output of `generate` for prompts from the command line.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "cli/answers.hpp"
#include "cli/report.hpp"

namespace cli {

struct Batch {
  std::vector<Ids> prompts;
  std::vector<ts::Turn> turns{};      ///< For each prompt of a chat.
  std::vector<std::string> errors{};  ///< For each text, why it has no ids.
};

/// A lone completion streams. Those of a batch are printed in order, each as soon as those before it are.
class BatchPrinter {
 public:
  /// All must outlive this. There may be no tokenizer.
  BatchPrinter(const Batch& batch, const ts::GenerateOptions& options, const ts::ModelInfo& info,
               const ts::Tokenizer* tokenizer, bool json)
      : batch_(&batch), tokenizer_(tokenizer), json_(json), choices_(options.n), prompts_(batch.prompts.size()) {
    for (size_t index = 0; index < prompts_.size(); ++index) {
      prompts_[index].most_tokens =
          choices_ * ts::detail::LengthLimit(info, options).after(info.has_encoder ? 1 : batch.prompts[index].size());
      prompts_[index].completions.resize(choices_);
      most_tokens_ += static_cast<double>(prompts_[index].most_tokens);
    }
    if (streams() && !batch.turns.empty()) parser_ = batch.turns[0].parser();
  }

  void add(const ts::Token& token) {
    const bool first = prompts_[token.prompt].tokens++ == 0;
    if (parser_) {
      streamed_ += token.text.size();
      reply_printer_(parser_->push(token.text));
    } else if (streams()) {
      print(tokenizer_ != nullptr ? std::string(token.text) : ts::detail::concat(first ? "" : ",", token.id));
    }
    ++settled_tokens_;
    if (clock_.seconds() > drawn_ + 0.1) show_progress();
  }

  void finish(size_t index, const ts::Completion& completion) {
    Prompt& prompt = prompts_[index];
    prompt.completions[completion.choice] = completion;
    if (++prompt.finished < choices_) return;
    settled_tokens_ += static_cast<double>(prompt.most_tokens - prompt.tokens);
    ++finished_;
    hide_bar();
    if (completion.finish_reason == ts::FinishReason::error) note("error: " + with_flags(completion.error));
    for (; printed_ < prompts_.size() && prompts_[printed_].finished == choices_; ++printed_)
      print_result(printed_, std::exchange(prompts_[printed_].completions, {}));
    show_progress();
  }

  void show_progress() {
    if (streams() || prompts_.size() * choices_ == 1 || finished_ == prompts_.size()) return;
    drawn_ = clock_.seconds();
    show_bar("generating", std::min(settled_tokens_ / std::max(most_tokens_, 1.0), 1.0),
             ts::detail::concat(finished_, " of ", prompts_.size(), " prompts"));
  }

 private:
  struct Prompt {
    size_t tokens = 0, most_tokens = 0, finished = 0;  // Of all its choices.
    std::vector<ts::Completion> completions;           // Until they are printed.
  };

  [[nodiscard]] bool streams() const { return !json_ && prompts_.size() * choices_ == 1; }

  void print_result(size_t index, const std::vector<ts::Completion>& completions) {
    using ts::detail::concat;
    const ts::Turn* turn = batch_->turns.empty() ? nullptr : &batch_->turns[index];
    if (json_) return print(json_line(result_json(completions, turn, tokenizer_)));
    for (size_t choice = 0; choice < choices_; ++choice) {
      const ts::Completion& completion = completions[choice];
      if (!streams() && prints_to_terminal()) {  // Scripts read a result and a line end.
        print(concat(index + choice == 0 ? "" : "\n", "==> prompt ", index + 1,
                     choices_ > 1 ? concat(", choice ", choice + 1) : "", " <==\n"));
      }
      if (turn != nullptr) {
        ts::ReplyParser parser = parser_ ? std::move(*parser_) : turn->parser(choice);
        reply_printer_(parser.push(std::string_view(completion.text).substr(streamed_)));
        reply_printer_(parser.finish());
        std::exchange(reply_printer_, {}).finish();
      } else {
        print((streams() ? "" : text_of(completion)) + "\n");
      }
    }
  }

  [[nodiscard]] std::string text_of(const ts::Completion& completion) const {
    if (tokenizer_ != nullptr) return completion.text;
    std::string text;
    for (const ts::TokenId id : completion.ids) text += ts::detail::concat(text.empty() ? "" : ",", id);
    return text;
  }

  const Batch* batch_;
  const ts::Tokenizer* tokenizer_;
  bool json_;
  size_t choices_;
  std::vector<Prompt> prompts_;
  std::optional<ts::ReplyParser> parser_;  // Of a reply that streams.
  size_t streamed_ = 0;                    // The bytes that it has had.
  ReplyPrinter reply_printer_;
  size_t finished_ = 0, printed_ = 0;
  double settled_tokens_ = 0, most_tokens_ = 0;  // A prompt that has ended counts with all that it might have had.
  Stopwatch clock_;
  double drawn_ = 0;
};

}  // namespace cli
