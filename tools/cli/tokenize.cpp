#include "cli/conversation.hpp"
#include "cli/data.hpp"
#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/report.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace cli {
namespace {

void tokenize_conversation(const ModelArguments& model, const ConversationArguments& conversation, bool render) {
  const std::filesystem::path folder = find_model(model, {.weights = false, .tokenizer = true});
  if (job().rank() != 0) return;  // Only it has the standard input.
  const nlohmann::ordered_json messages = read_objects(conversation.messages, "messages");
  const ts::TemplateOptions options = template_options(conversation);
  const ts::ChatTemplate chat_template = open_template(conversation, folder);
  if (render) return print(chat_template.render(messages, options));
  print_json(chat_template.encode(ts::Tokenizer(folder), messages, options));
}

}  // namespace

void tokenize(const ModelArguments& model, const TokenizeArguments& arguments) {
  if (!arguments.conversation.messages.empty())
    return tokenize_conversation(model, arguments.conversation, arguments.render);
  const std::vector<std::string> texts = read_prompts(arguments.prompts);
  const ts::Tokenizer tokenizer(find_model(model, {.weights = false, .tokenizer = true}));
  for (const std::string& text : texts)
    print_json(tokenizer.encode(text, {.split_special_tokens = arguments.prompts.split_special_tokens}));
}

}  // namespace cli
