#include "cli/data.hpp"

#include <algorithm>
#include <array>

#include "cli/console.hpp"
#include "cli/example_encoder.hpp"
#include "cli/job.hpp"
#include "compiled/families.hpp"
#include "tensorshard/runtime/model_folder.hpp"
#include "tensorshard/runtime/model_info.hpp"
#include "tensorshard/train/dataset.hpp"

namespace cli {
namespace {

/// Many sequences travel in one message, but never all: that would be a second copy.
template <class Values>
void share_sequences(std::vector<Values>& sequences) {
  if (job().size() == 1) return;
  constexpr size_t message_ids = size_t{1} << 20U;
  std::vector<size_t> lengths(sequences.size());
  std::ranges::transform(sequences, lengths.begin(), &Values::size);
  share(lengths);
  sequences.resize(lengths.size());
  for (size_t first = 0, last = 0; first < sequences.size();) {
    Values message;
    for (; last < sequences.size() && message.size() < message_ids; ++last) {
      sequences[last].resize(lengths[last]);
      message.insert(message.end(), sequences[last].begin(), sequences[last].end());
    }
    job().broadcast(message, 0);
    for (size_t at = 0; first < last; at += lengths[first++]) {
      std::ranges::copy(std::span(message).subspan(at, lengths[first]), sequences[first].begin());
    }
  }
}

/// In transformers, these look up "token_type_ids" in the table of tokens.
bool embeds_token_types(const ts::Config& config) {
  constexpr std::array<std::string_view, 6> types{"codegen", "gpt2", "gpt_bigcode", "gpt_neo", "gptj", "openai-gpt"};
  return std::ranges::count(types, config.get<std::string>("model_type", "")) > 0;
}

}  // namespace

nlohmann::ordered_json read_once(ts::detail::FunctionRef<nlohmann::ordered_json()> read) {
  std::string text = job().rank() == 0 ? read().dump() : "";
  share(text);
  return nlohmann::ordered_json::parse(text);
}

std::vector<std::string> read_prompts(const PromptArguments& prompts) {
  if (std::ranges::count(prompts.files, "-") > 1) throw UsageError("--prompt-file: standard input is only one prompt");
  std::vector<std::string> texts = prompts.texts;
  for (const std::string& file : prompts.files) {
    share(texts.emplace_back(job().rank() == 0 ? TextInput(file).read_all() : ""));
  }
  return texts;
}

void share_dataset(Dataset& data) {
  data.for_columns(data, [](auto& column, auto& /*itself*/) { share_sequences(column); });
}

DataFile::DataFile(const DataArguments& arguments) : arguments_(arguments) {
  if (arguments.format == "text" && !(arguments.column + arguments.target_column + arguments.pair_column).empty())
    throw UsageError("--format text has no --column");
  if (job().rank() == 0) input_.emplace(arguments.file);
}

Dataset DataFile::read(const ModelArguments& model, const std::filesystem::path& folder, bool classifies) {
  if (!classifies && !arguments_.pair_column.empty()) throw UsageError("--pair-column is for a classifier");
  const ts::Config config = ts::detail::read_model_config(folder, model.options);
  const ts::detail::Architecture architecture = ts::detail::recognize(compiled::families(), config);
  size_t& context = arguments_.context;
  if (const size_t limit = architecture.position_limit(); limit > 0 && context > limit) {
    throw UsageError(ts::detail::concat("--context ", context, " is more than the model's ", limit));
  }
  if (context == 0) context = std::clamp<size_t>(architecture.positions > 0 ? architecture.positions : 1024, 2, 1024);

  const ts::detail::GenerationConfig generation(folder, config, architecture);
  std::optional<ts::TokenId> end = generation.training_end();
  if (end && static_cast<size_t>(*end) >= architecture.vocabulary) end.reset();
  const bool has_both = architecture.encoder_layers > 0 && architecture.has_decoder();
  ExampleEncoder encoder(arguments_, folder, has_both, end);
  DatasetRules rules{
      .encode = [&](std::string_view text,
                    bool add_special_tokens) { return encoder.tokenizer().encode(text, add_special_tokens); },
      .problem_with =
          [&](std::span<const ts::TokenId> ids) { return ts::detail::training::problem_with(ids, architecture); },
      .context = context,
      .end = end,
      .format = arguments_.format,
      .rows = {.column = arguments_.column,
               .decoder_start = has_both ? std::optional(generation.training_start()) : std::nullopt,
               .embeds_token_types = embeds_token_types(config),
               .target_column = arguments_.target_column,
               .pair_column = arguments_.pair_column},
      .encode_instruction = [&](const Instruction& row, size_t& truncated) { return encoder.encode(row, truncated); },
      .chats = input_ && !classifies && encoder.chats()};
  if (classifies) {
    rules.tokenize = [&](std::string_view text, std::optional<std::string_view> pair, bool places) {
      ts::TokenizedText tokens = encoder.tokenizer().tokenize(text, pair, {.max_tokens = context, .places = places});
      if (architecture.encoder_parts.types < 2) tokens.type_ids.clear();
      return tokens;
    };
  }

  Dataset data = input_ ? read_dataset(*input_, std::move(rules)) : Dataset{};
  if (input_ && !arguments_.conversation.chat_template.empty() && !encoder.used_template())
    ts::detail::fail<ts::FileError>(input_->name(), " has no conversations for --chat-template");
  input_.reset();
  const auto tell = [&](const RowCount& rows, const std::string& what) {
    if (rows.count > 0)
      warn(ts::detail::concat(rows.count, " of ", data.rows, " rows ", rows.count == 1 ? "was " : "were ", what,
                              "; first, ", rows.first));
  };
  tell(data.truncated, ts::detail::concat("truncated to the --context of ", context, " tokens"));
  tell(data.skipped, "skipped, for lack of a token to predict");
  if (!classifies) share_dataset(data);
  return data;
}

}  // namespace cli
