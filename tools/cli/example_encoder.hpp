// From the texts of a row to the ids of one model.
#pragma once

#include <filesystem>
#include <optional>

#include "cli/commands.hpp"
#include "cli/dataset.hpp"
#include "tensorshard/text/translation.hpp"

namespace cli {

/// Opens the tokenizer and the chat template only when a row needs them.
class ExampleEncoder {
 public:
  /// `end` is the model's end token, for a tokenizer that names none.
  ExampleEncoder(const DataArguments& arguments, std::filesystem::path folder, bool has_encoder,
                 std::optional<ts::TokenId> end);

  const ts::Tokenizer& tokenizer();
  [[nodiscard]] bool chats() const;
  [[nodiscard]] bool used_template() const { return template_.has_value(); }
  RowContent encode(const Instruction& instruction, size_t& truncated_tokens);

 private:
  RowContent conversation(const Instruction& instruction);
  RowContent completion(const Instruction& instruction);
  RowContent source_and_target(const Instruction& instruction, size_t& truncated_tokens);
  void open_languages();

  const DataArguments& arguments_;
  std::filesystem::path folder_;
  bool has_encoder_;
  std::optional<ts::TokenId> end_;
  std::optional<ts::Tokenizer> tokenizer_;
  std::optional<ts::ChatTemplate> template_;
  std::optional<ts::Translation> of_sources_, of_targets_;
  std::optional<Ids> closing_;  // Of a completion.
};

}  // namespace cli
