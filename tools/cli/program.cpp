// The command line's grammar.
#include "cli/program.hpp"

#include <CLI/CLI.hpp>
#include <csignal>
#include <functional>
#include <limits>
#include <sstream>

#include "cli/calibration_grammar.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/conversation_grammar.hpp"
#include "cli/encoding_grammar.hpp"
#include "cli/generate_grammar.hpp"
#include "cli/grammar.hpp"
#include "cli/job.hpp"
#include "cli/plan_grammar.hpp"
#include "cli/train_grammar.hpp"
#include "cli/transcribe_grammar.hpp"
#include "compiled/devices.hpp"
#include "server/grammar.hpp"

namespace cli {
namespace {

class Program {
 public:
  Program() {
    app_.formatter(std::make_shared<HelpFormatter>());
    app_.set_help_flag("-h,--help", "Print this help");
    app_.require_subcommand(1);
    app_.set_version_flag("--version", TENSORSHARD_VERSION, "Print the version");
    add_chat();
    add_generate();
    add_serve();
    add_encoding();
    add_transcribe();
    add_logits();
    add_tokenize();
    add_perplexity();
    add_bench();
    add_shard();
    add_merge();
    add_train();
    add_download();
    add_plan();
    json_flag(command("info", "Show the CPU, the dtypes that it runs natively, and the families", [&] { info(json_); }),
              json_);
  }

  void run_hosted(int argument_count, const char* const* arguments) {
    parse(argument_count, arguments);
    action_();
  }

  int run(int argument_count, const char* const* arguments) {
    parse(argument_count, arguments);
    return run_job(comm_, [&] {
      check_ranks("--tp", model_.options.ranks);
      action_();
    });
  }

 private:
  /// Only chooses the action. Even help and usage errors wait for the job, which knows the rank that prints.
  void parse(int argument_count, const char* const* arguments) {
    try {
      app_.parse(argument_count, arguments);
    } catch (const CLI::Success& request) {
      std::ostringstream text;
      app_.exit(request, text);
      action_ = [text = text.str()] { print(text); };
    } catch (const CLI::ParseError& error) {
      const auto chosen = app_.get_subcommands();
      const std::string message =
          chosen.empty() && argument_count > 1
              ? ts::detail::concat("\"", arguments[1], "\" is not a command; see tensorshard --help")
              : ts::detail::concat(error.what(), "; see tensorshard ",
                                   chosen.empty() ? "" : chosen[0]->get_name() + " ", "--help");
      action_ = [message] { throw UsageError(message); };
    }
  }

  CLI::App& command(const std::string& name, const std::string& help, std::function<void()> action) {
    CLI::App& added =
        *app_.add_subcommand(name, help)->callback([this, action = std::move(action)] { action_ = action; });
    const Heading heading(added, "Ranks");
    option(added, "--comm", "", "Under mpirun: shared memory inside a host, or MPI messages only [hybrid]",
           [&](const std::string& text) { comm_ = text == "mpi" ? Comm::mpi : Comm::hybrid; })
        ->check(CLI::IsMember({"hybrid", "mpi"}));
    return added;
  }

  static void json_flag(CLI::App& command, bool& json) { command.add_flag("--json", json, "Print JSON"); }

  void model_name(CLI::App& command) {
    option(command, "--model", "FOLDER|FILE|NAME",
           "A Hugging Face folder, a GGUF file, or a name on the hub such as openai-community/gpt2; with :TAG, such "
           "as :Q4_K_M, one of its GGUF files",
           [&](const std::string& text) { model_.model = text; })
        ->required();
    option(command, "--revision", "NAME", "A branch, tag or commit of a model on the hub [main]",
           [&](const std::string& text) { model_.revision = text; });
  }

  static void adapter(CLI::App& command, std::vector<std::string>& adapters) {
    const bool several = command.get_name() == "serve" || command.get_name() == "plan";
    texts(command, "--adapter", several ? "[NAME=]FOLDER" : "FOLDER|NAME",
          ts::detail::concat("A PEFT adapter, on disk or on the hub, or none",
                             several ? "; requests choose among those with names" : "", " [any beside the weights]"),
          adapters);
  }

  /// What inference and training have in common.
  void with_ranks(CLI::App& command) {
    ts::Options& options = model_.options;
    const Heading heading(command, "Ranks");
    count(command, "--threads", "Threads for each rank [as many as there are cores for]", options.threads, 1,
          most_threads);
    count(command, "--ep", "Groups of ranks, each with its own experts", options.expert_groups, 1);
  }

  CLI::App& with_weights(CLI::App& command) {
    ts::Options& options = model_.options;
    model_name(command);
    Heading heading(command, "Model");
    option(command, "--dtype", "", "Type of the weights in memory [as stored]", [&](const std::string& text) {
      model_.dtype = text;
    })->check(CLI::IsMember({"f32", "bf16", "f16", "int8", "int4", "stored"}));
    repeated(option(command, "--dtype-for", "NAME=DTYPE", "Another type for the matrices whose names contain NAME",
                    [&](const std::string& text) { model_.matrix_dtypes.push_back(text); }));
    adapter(command, model_.adapters);
    heading.next("Ranks");
    count(command, "--tp", "Ranks [one for each NUMA node; under mpirun, the processes]", options.ranks, 1,
          most_threads);
    with_ranks(command);
    option(command, "--sharding", "", "Identical bits on any ranks, or fewer collectives [exact]",
           [&](const std::string& text) {
             options.sharding = text == "exact" ? ts::Sharding::exact : ts::Sharding::megatron;
           })
        ->check(CLI::IsMember({"exact", "megatron"}));
    option(command, "--shares", "2,1", "Each rank's part of the work [equal]",
           [&](const std::string& text) { options.shares = parse_list<size_t>("--shares", text); });
    heading.next("Memory");
    count(command, "--chunk", "Tokens in one pass of a prefill", options.chunk, 1);
    option(command, "--cache", "SIZE", "Key-value cache for each rank, such as 2G [the free memory]",
           [&](const std::string& text) { options.cache_bytes = parse_size("--cache", text); });
    option(command, "--cache-dtype", "", "Keys and values in about half the memory [16 bits, or 32 for f32]",
           [&](const std::string&) { model_.int8_cache = true; })
        ->check(CLI::IsMember({"int8"}));
    command.add_flag("--plain-bf16", options.plain_bf16,
                     "Hold bf16 weights in 16 bits instead of 12; the output is the same");
    CLI::Option* budget =
        option(command, "--max-memory", "SIZE", "Memory for each process, such as 16G; other weights stream from disk",
               [&](const std::string& text) { options.max_memory = parse_size("--max-memory", text); });
    number(command, "--resident", "Instead of --max-memory: the layers to keep in memory", options.resident_layers)
        ->excludes(budget);
    option(command, "--scratch", "FOLDER", "Where streamed weights are kept [$TMPDIR, or /var/tmp]",
           [&](const std::string& text) { options.scratch_folder = text; });
    heading.next("Model");
    repeated(option(command, "--set", "KEY=VALUE", "Override a key of config.json", [&](const std::string& text) {
      const size_t equals = text.find('=');
      if (equals == std::string::npos) throw CLI::ValidationError("--set", "\"" + text + "\" is not KEY=VALUE");
      options.overrides.emplace_back(text.substr(0, equals), text.substr(equals + 1));
    }));
    return command;
  }

  /// For the commands that infer, and `plan`.
  CLI::App& with_model(CLI::App& command) {
    ts::Device& device = model_.options.device;
    const Heading heading(with_weights(command), "Device");
    option(command, "--device", "cpu|opencl[:N]",
           "Where the layers run; with a list such as opencl:0,1 the ranks take those devices in turn [cpu]",
           [&](const std::string& text) { compiled::choose_device(text, device); });
    number(command, "--device-layers", "Only the first N layers go to the device [as many as fit]", device.layers);
    option(command, "--experts-on", "", "Where their routed experts run [the device, if the whole model fits]",
           [&](const std::string& text) {
             device.experts = text == "cpu" ? ts::ExpertPlace::cpu : ts::ExpertPlace::device;
           })
        ->check(CLI::IsMember({"device", "cpu"}));
    option(command, "--device-memory", "SIZE", "What each rank may take of its device [nine tenths of its share]",
           [&](const std::string& text) { device.memory = parse_size("--device-memory", text); });
    return command;
  }

  /// For the commands that generate.
  CLI::App& with_drafts(CLI::App& command) {
    const Heading heading(with_model(command), "Model");
    option(command, "--draft", "none|lookup|int4|MODEL",
           "What guesses tokens ahead, which changes only the speed: nothing, the text so far, or besides that a copy "
           "in a smaller dtype or a smaller model [lookup]",
           [&](const std::string& text) { model_.draft = text; });
    return command;
  }

  /// For the commands that take a model for any task.
  CLI::App& with_task(CLI::App& command) {
    const Heading heading(command, "Model");
    option(command, "--task", "", "What to load the model for [as its files say]", [&](const std::string& text) {
      model_.options.task = text == "embed"      ? ts::Task::embed
                            : text == "classify" ? ts::Task::classify
                                                 : ts::Task::generate;
    })->check(CLI::IsMember({"generate", "embed", "classify"}));
    return command;
  }

  /// Exactly one way of giving prompts.
  static CLI::App& with_prompts(CLI::App& command, PromptArguments& prompts) {
    CLI::App& group = *command.add_option_group("Prompts", "One of these, repeated for a batch")->require_option(1);
    texts(group, "--prompt", "TEXT", "A prompt", prompts.texts);
    texts(group, "--prompt-file", "FILE", "A UTF-8 file that is one prompt; - for standard input", prompts.files);
    command.add_flag("--split-special-tokens", prompts.split_special_tokens,
                     "Keep text that spells a special token as text");
    return group;
  }

  /// For the commands that need a decoder, so that an encoder is refused before its weights are fetched.
  [[nodiscard]] ModelArguments generator() const {
    ModelArguments model = with_adapters(model_);
    model.options.task = ts::Task::generate;
    return model;
  }

  void add_generate() {
    CLI::App& app = with_drafts(command("generate", "Continue prompts", [&] { generate(generator(), generate_); }));
    add_generate_options(app, with_prompts(app, generate_.prompts), generate_);
    json_flag(app, generate_.json);
  }

  void add_chat() {
    add_chat_options(
        with_drafts(command("chat", "Talk with a model in the terminal", [&] { chat(generator(), chat_); })), chat_);
  }

  void add_serve() {
    CLI::App& app =
        command("serve", "Answer OpenAI's and Anthropic's clients over HTTP", [&] { serve(model_, serve_); });
    add_serve_options(with_task(with_drafts(app)), serve_);
  }

  void add_encoding() {
    add_embed_options(
        with_model(command("embed", "Turn texts into vectors", [&] { embed(with_adapters(model_), encoding_); })),
        encoding_);
    add_classify_options(
        with_model(command("classify", "Label texts, or find entities, answers or masked words in them",
                           [&] { classify(with_adapters(model_), encoding_); })),
        encoding_);
    add_rerank_options(
        with_model(command("rerank", "Score documents for a query", [&] { rerank(with_adapters(model_), encoding_); })),
        encoding_);
  }

  void add_transcribe() {
    CLI::App& app =
        with_model(command("transcribe", "Turn speech into text", [&] { transcribe(generator(), transcribe_); }));
    add_transcribe_options(app, transcribe_);
    json_flag(app, transcribe_.json);
  }

  void add_logits() {
    CLI::App& app =
        with_model(command("logits", "Write the logits of every position", [&] { logits(generator(), logits_); }));
    ids(app, "--ids", "Token ids; the encoder's, if there is one", [&](Ids list) {
      logits_.ids = std::move(list);
    })->required();
    ids(app, "--decoder-ids", "The decoder's ids [its start token]",
        [&](Ids list) { logits_.decoder_ids = std::move(list); });
    option(app, "--output", "FILE.npy", "float32 [positions, vocabulary]", [&](const std::string& text) {
      logits_.output = text;
    })->required();
  }

  void add_tokenize() {
    CLI::App& app =
        command("tokenize", "Print the token ids of text or of a conversation", [&] { tokenize(model_, tokenize_); });
    model_name(app);
    add_conversation_options(app, with_prompts(app, tokenize_.prompts), tokenize_.conversation);
    app.add_flag("--render", tokenize_.render, "Print the conversation's prompt as text, not as ids");
    CLI::Option* messages = app.get_option("--messages")->excludes(app.get_option("--split-special-tokens"));
    for (const char* name : {"--tools", "--chat-template", "--special-tokens-in-messages", "--render"})
      app.get_option(name)->needs(messages);
  }

  void add_perplexity() {
    CLI::App& app = with_model(command("perplexity", "Score text or rows, in windows that do not overlap",
                                       [&] { perplexity(generator(), perplexity_); }));
    add_data_options(app, "--file", perplexity_.data);
    option(app, "--against", "DTYPE|MODEL",
           "Also give the KL divergence from this, and how often their best tokens agree",
           [&](const std::string& text) { perplexity_.against = text; });
    json_flag(app, perplexity_.json);
  }

  void add_bench() {
    CLI::App& app =
        with_model(command("bench", "Time loading, prefill and decoding", [&] { bench(generator(), bench_); }));
    count(app, "--prompt-tokens", "Tokens to prefill in each sequence; 0 skips it", bench_.prompt_tokens, 0);
    count(app, "--new-tokens", "Tokens to decode in each sequence; 0 skips it", bench_.new_tokens, 0);
    count(app, "--prompt-depth", "Tokens cached before prefilling [0]", bench_.prompt_depth, 0);
    count(app, "--depth", "Tokens cached before decoding [0]", bench_.depth, 0);
    count(app, "--batch", "Sequences", bench_.batch, 1);
    count(app, "--repeat", "Runs, of which the median counts", bench_.repeat, 1);
    app.add_flag("--random-weights", model_.options.random_weights,
                 "Make up the weights, so that a config.json is enough");
    json_flag(app, bench_.json);
  }

  void add_plan() {
    CLI::App& app =
        with_model(command("plan", "Show what each rank would hold, and estimate the speed, without weights",
                           [&] { plan(with_adapters(model_, /*named=*/true), plan_); }));
    add_plan_options(with_task(app), plan_);
    json_flag(app, plan_.json);
  }

  static void output_folder(CLI::App& command, std::string& folder) {
    option(command, "--output", "FOLDER", "A new or empty folder, or an earlier output", [&](const std::string& text) {
      folder = text;
    })->required();
  }

  void add_shard() {
    CLI::App& app =
        with_weights(command("shard", "Save a model split among ranks, and in its dtype, to load it quickly",
                             [&] { shard(with_adapters(model_), shard_); }));
    output_folder(with_task(app), shard_.output);
    add_calibration_options(app, shard_);
  }

  void add_merge() {
    CLI::App& app =
        command("merge", "Turn a checkpoint, or a model with an adapter, into a plain folder", [&] { merge(merge_); });
    option(app, "--checkpoint", "FOLDER", "A training run, one save of it, a model of any kind, or an adapter",
           [&](const std::string& text) { merge_.checkpoint = text; })
        ->required();
    output_folder(app, merge_.output);
    adapter(app, merge_.adapters);
    option(app, "--tag", "NAME", "Which save of the run [the latest]",
           [&](const std::string& text) { merge_.tag = text; });
    option(app, "--dtype", "", "Type of the weights that are written [as stored]", [&](const std::string& text) {
      merge_.dtype = text;
    })->check(CLI::IsMember({"f32", "bf16", "f16"}));
  }

  void add_train() {
    CLI::App& app =
        command("train", "Fine-tune a model on a file of text or rows", [&] { train(with_adapters(model_), train_); });
    model_name(app);
    TrainGrammar::add(app, model_, train_);
    with_ranks(app);
    json_flag(app, train_.json);
  }

  void add_download() {
    CLI::App& app = command("download", "Fetch a model from the hub, and print its folder",
                            [&] { download(with_adapters(model_), verify_); });
    model_name(app);
    adapter(app, model_.adapters);
    app.add_flag("--verify", verify_, "Hash every cached file again, and fetch those that are damaged");
  }

  CLI::App app_{"Runs Hugging Face transformer checkpoints across CPU cores, sockets and hosts.", "tensorshard"};
  std::function<void()> action_;
  Comm comm_ = Comm::hybrid;
  ModelArguments model_;
  AnswerArguments chat_;
  GenerateArguments generate_;
  ServeArguments serve_;
  EncodingArguments encoding_;
  TranscribeArguments transcribe_;
  LogitsArguments logits_;
  TokenizeArguments tokenize_;
  PerplexityArguments perplexity_;
  BenchArguments bench_;
  PlanArguments plan_;
  ShardArguments shard_;
  MergeArguments merge_;
  TrainArguments train_;
  bool json_ = false;
  bool verify_ = false;
};

}  // namespace

int run_program(int argument_count, const char* const* arguments) {
  std::signal(SIGXFSZ, SIG_IGN);  // A write beyond `ulimit -f` then fails like any other.
  try {
    return Program().run(argument_count, arguments);
  } catch (const std::exception& error) {
    note(std::string("error: ") + error.what());
  }
  return 1;
}

void run_hosted(int argument_count, const char* const* arguments) { Program().run_hosted(argument_count, arguments); }

}  // namespace cli
