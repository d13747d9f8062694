// What `generate` and `chat` share: from their arguments to options, and from completions to output.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/report.hpp"
#include "cli/request_fields.hpp"
#include "tensorshard/text/constraints.hpp"

namespace cli {

/// Reads --tools and --schema, and refuses bad sampling options. Call it before loading, which may take minutes.
ts::ChatOptions read_options(const AnswerArguments& arguments);

/// Those for a prompt that is used as it is. There are no `constraints` without a tokenizer.
ts::GenerateOptions plain_options(const ts::ChatOptions& options, const std::optional<ts::Constraints>& constraints);

/// `messages` after that of --system, unless they have their own.
OrderedJson with_opening(const AnswerArguments& arguments, OrderedJson messages);

/// Token ids need no tokenizer, so for them one that is missing or unusable only costs the text.
std::optional<ts::Tokenizer> open_tokenizer(const std::filesystem::path& folder, bool required);

Json logprobs_json(std::span<const ts::TokenLogprobs> logprobs, const ts::Tokenizer* tokenizer);

/// Of one completion, with the `turn` that it came from, if any.
Json choice_json(const ts::Completion& completion, const ts::Turn* turn, const ts::Tokenizer* tokenizer);
/// The same for all choices of one prompt.
Json result_json(std::span<const ts::Completion> choices, const ts::Turn* turn, const ts::Tokenizer* tokenizer);

/// Prints a reply as it comes: its content, then a line for each tool call. Its reasoning goes to standard error.
class ReplyPrinter {
 public:
  void operator()(const ts::ReplyDelta& delta);
  void operator()(const std::vector<ts::ReplyDelta>& deltas);
  void finish();

 private:
  void end_reasoning();

  bool reasons_ = false, has_printed_ = false;
};

}  // namespace cli
