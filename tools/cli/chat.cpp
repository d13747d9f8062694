#include <unistd.h>

#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "cli/answers.hpp"
#include "cli/console.hpp"
#include "cli/data.hpp"
#include "cli/job.hpp"
#include "cli/line_editor.hpp"
#include "cli/models.hpp"

namespace cli {
namespace {

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\r\n") == std::string_view::npos; }

/// The messages so far, and their cache. Every rank has its own, and all hear the same.
class Dialogue {
 public:
  Dialogue(const ModelArguments& model, const AnswerArguments& arguments)
      : arguments_(&arguments),
        options_(read_options(arguments)),
        folder_(find_model(model, {.tokenizer = true})),
        chat_(ts::Tokenizer(folder_), open_template(arguments.conversation, folder_)),
        engine_(open_model(model, folder_)) {
    warn_of_adapter_templates(model, arguments.conversation, folder_);
  }

  void answer(const std::string& question) {
    std::vector<ts::Message> messages = messages_;
    messages.push_back({"user", question});
    const CtrlC ctrl_c;
    options_.sampling.cancel = ctrl_c.token();
    ReplyPrinter printer;
    const ts::Reply reply =
        chat_.reply(engine_, sequence_, with_opening(*arguments_, messages), options_, std::ref(printer));
    printer.finish();
    options_.sampling.on_warning = {};  // They would be the same again.

    if (reply.completion.finish_reason == ts::FinishReason::length) {
      warn(options_.max_new_tokens == reply.completion.ids.size()
               ? "the answer was cut off at --max-new-tokens"
               : "the answer was cut off, since the context is full");
    }
    if (reply.content.empty()) return;  // Some templates refuse an empty message.
    messages.push_back(reply);
    messages_ = std::move(messages);
  }

  void clear() { messages_.clear(); }

 private:
  const AnswerArguments* arguments_;
  ts::ChatOptions options_;
  std::filesystem::path folder_;
  ts::Chat chat_;
  ts::Engine engine_;
  ts::Sequence sequence_;
  std::vector<ts::Message> messages_;
};

/// What rank 0 reads, on every rank. A launcher hands it a pipe, even where a user is typing.
std::optional<std::string> next_line(std::optional<LineEditor>& editor) {
  std::string line;  // With its line end, so empty only at the end.
  if (editor) {
    if (const std::optional<std::string> typed = editor->read()) line = *typed + "\n";
  } else if (job().rank() == 0 && std::getline(std::cin, line)) {
    line += "\n";
  }
  share(line);
  if (line.empty()) return std::nullopt;
  line.resize(line.size() - (line.ends_with("\r\n") ? 2 : 1));
  return line;
}

void report_refusal(const ts::Error& error) {
  if (job().rank() == 0) note("error: " + with_flags(error.what()) + "; /clear starts afresh");
}

void converse(Dialogue& dialogue) {
  std::optional<LineEditor> editor;
  if (job().rank() == 0 && isatty(STDIN_FILENO) != 0) {
    editor.emplace();
    note("Ctrl-C stops an answer, /clear starts afresh, and Ctrl-D leaves.");
  }
  while (const std::optional<std::string> line = next_line(editor)) {
    try {
      if (*line == "/clear") {
        dialogue.clear();
      } else if (!is_blank(*line)) {
        dialogue.answer(*line);
      }
    } catch (const ts::ChatError& error) {
      report_refusal(error);
    } catch (const ts::OutOfMemory& error) {
      report_refusal(error);
    }
  }
}

}  // namespace

void chat(const ModelArguments& model, const AnswerArguments& arguments) {
  Dialogue dialogue(model, arguments);
  if (launched() || isatty(STDIN_FILENO) != 0) return converse(dialogue);
  const std::string question = TextInput("-").read_all();
  if (is_blank(question)) ts::detail::fail<ts::InvalidArgument>("standard input has no question");
  dialogue.answer(question.substr(0, question.find_last_not_of('\n') + 1));
}

}  // namespace cli
