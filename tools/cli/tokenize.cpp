#include "cli/data.hpp"
#include "cli/models.hpp"
#include "cli/report.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace cli {

void tokenize(const ModelArguments& model, const PromptArguments& prompts) {
  const std::vector<std::string> texts = read_prompts(prompts);
  const ts::Tokenizer tokenizer(find_model(model, {.weights = false, .tokenizer = true}));
  for (const std::string& text : texts)
    print_json(tokenizer.encode(text, {.split_special_tokens = prompts.split_special_tokens}));
}

}  // namespace cli
