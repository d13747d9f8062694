#include "cli/data.hpp"
#include "cli/models.hpp"
#include "cli/report.hpp"
#include "tensorshard/checkpoint/mistaken_model.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace cli {

void tokenize(const ModelArguments& model, const PromptArguments& prompts) {
  const std::vector<std::string> texts = read_prompts(prompts);
  const std::filesystem::path folder = find_model(model, {.weights = false, .tokenizer = true});
  if (!ts::detail::is_folder(folder) || !ts::Tokenizer::exists_in(folder)) ts::detail::refuse_mistaken_model(folder);
  const ts::Tokenizer tokenizer(folder);
  for (const std::string& text : texts) print_json(tokenizer.encode(text));
}

}  // namespace cli
