// The commands for encoders: `embed`, `classify` and `rerank`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/commands.hpp"

namespace cli {

struct EncodingArguments {
  PromptArguments prompts;
  std::vector<std::string> pairs;  ///< One for all prompts, or one for each.
  std::vector<Ids> ids, type_ids;
  DataArguments input;
  std::string pair_column;
  std::optional<std::string> query, prefix, prompt_name;
  std::string pooling;
  size_t max_tokens = 0, dimensions = 0, top = 0;
  bool normalize = false;
  std::string output;
  bool json = false;
};

void embed(ModelArguments model, const EncodingArguments& arguments);
void classify(ModelArguments model, const EncodingArguments& arguments);
void rerank(ModelArguments model, const EncodingArguments& arguments);

}  // namespace cli
