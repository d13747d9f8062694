// The commands, and what each takes from the command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/conversation.hpp"
#include "tensorshard/calibrate/options.hpp"
#include "tensorshard/generate/generate.hpp"
#include "tensorshard/runtime/options.hpp"
#include "tensorshard/train/options.hpp"

namespace cli {

namespace ts = tensorshard;
using std::size_t;
using Ids = std::vector<ts::TokenId>;

struct ModelArguments {
  std::string model;                       ///< A folder, or a name on the hub.
  std::string dtype;                       ///< Empty for as stored.
  std::vector<std::string> matrix_dtypes;  ///< Each is NAMES=DTYPE.
  ts::Options options;
  std::string revision;          ///< On the hub; empty for the main branch.
  std::string draft = "lookup";  ///< Or none, a dtype, or a model.
  bool int8_cache = false;
  std::vector<std::string> adapters;  ///< As they were typed. `with_adapters` moves them into `options`.
};

struct PromptArguments {
  std::vector<std::string> texts;
  std::vector<std::string> files;
  bool split_special_tokens = false;
};

/// What `generate` and `chat` both take.
struct AnswerArguments {
  std::optional<size_t> max_new_tokens;
  ts::GenerateOptions sampling;
  std::string schema;  ///< A file.
  std::optional<std::string> system;
  ConversationArguments conversation;
};

struct GenerateArguments {
  PromptArguments prompts;
  std::vector<Ids> ids;
  std::string input;  ///< A file of rows.
  AnswerArguments answer;
  bool chat = false;
  bool json = false;
  std::string source_language, target_language;
};

struct LogitsArguments {
  Ids ids;
  Ids decoder_ids;
  std::string output;
};

struct TokenizeArguments {
  PromptArguments prompts;
  ConversationArguments conversation;
  bool render = false;
};

struct DataArguments {
  std::string file;
  std::string format;  ///< Empty to go by the file's name and start.
  std::string column;
  size_t context = 0;
  std::string target_column;  ///< Only `train` has options for the rest.
  std::string pair_column;
  ConversationArguments conversation;
  std::string source_language, target_language;
};

struct PerplexityArguments {
  DataArguments data;
  std::optional<std::string> against;  ///< A dtype, or a model.
  bool json = false;
};

struct BenchArguments {
  size_t prompt_tokens = 512;
  size_t new_tokens = 64;
  size_t prompt_depth = 0;
  size_t depth = 0;
  size_t batch = 1;
  size_t repeat = 3;
  bool json = false;
};

/// Speeds are in bytes or operations a second. Those that are empty, or 0, are measured.
struct PlanArguments {
  bool estimate = false;
  size_t prompt_tokens = 512;
  size_t depth = 0;
  size_t batch = 1;
  std::vector<double> bandwidth;  ///< One for all ranks, or one for each. So are the peaks.
  std::vector<double> peak;
  std::vector<double> attention_peak;
  double link_latency = 0;
  double link_bandwidth = 0;
  bool json = false;
};

struct ShardArguments {
  std::string output;
  bool calibrate = false;
  DataArguments data;  ///< Without a file, the model's own samples.
  ts::CalibrationOptions calibration;
};

struct MergeArguments {
  std::string checkpoint;
  std::string output;
  std::string tag;
  std::string dtype;
  std::vector<std::string> adapters;
};

struct TrainArguments {
  DataArguments data;
  std::string output;
  ts::TrainOptions options;
  std::optional<double> learning_rate;  ///< These two have defaults that depend on LoRA.
  std::optional<bool> recompute;
  std::string validation;  ///< A file, or a share of the data.
  std::string teacher;
  std::string teacher_dtype;
  std::optional<size_t> shown_row;  ///< From 1, or 0 for all.
  bool json = false;
};

/// Finds or downloads the adapters. If the model is itself an adapter's folder, its base takes its place. Only with
/// `named` may there be several, as NAME=ADAPTER.
ModelArguments with_adapters(ModelArguments model, bool named = false);

void generate(const ModelArguments& model, const GenerateArguments& arguments);
/// `generate` with --input.
void generate_rows(const ModelArguments& model, const GenerateArguments& arguments);
void chat(const ModelArguments& model, const AnswerArguments& arguments);
void logits(const ModelArguments& model, const LogitsArguments& arguments);
void tokenize(const ModelArguments& model, const TokenizeArguments& arguments);
void perplexity(const ModelArguments& model, const PerplexityArguments& arguments);
void bench(const ModelArguments& model, const BenchArguments& arguments);
void plan(const ModelArguments& model, const PlanArguments& arguments);
void info(bool json);
void download(const ModelArguments& model, bool verify);
void shard(const ModelArguments& model, const ShardArguments& arguments);
void merge(const MergeArguments& arguments);
void train(const ModelArguments& model, const TrainArguments& arguments);

}  // namespace cli
