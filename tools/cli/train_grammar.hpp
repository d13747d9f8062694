// The options of `train`, which has more than all other commands together.
#pragma once

#include <sstream>

#include "cli/conversation_grammar.hpp"
#include "cli/grammar.hpp"

namespace cli {

class TrainGrammar {
 public:
  static void add(CLI::App& app, ModelArguments& model, TrainArguments& arguments) {
    const TrainGrammar grammar(app, arguments);
    grammar.add_data();
    grammar.add_run();
    grammar.add_optimizer();
    grammar.add_methods(model);
    grammar.add_memory(model);
  }

 private:
  TrainGrammar(CLI::App& app, TrainArguments& arguments)
      : app_(app), arguments_(arguments), options_(arguments.options) {}

  CLI::Option* amount(const std::string& name, const std::string& help, double& value) const {
    return option(app_, name, "X", help.ends_with(']') ? help : ts::detail::concat(help, " [", value, "]"),
                  [name, &value](const std::string& text) { value = parse_number<double>(name, text); });
  }

  CLI::Option* word(const std::string& name, const std::string& form, const std::string& help,
                    std::string& value) const {
    return option(app_, name, form, help, [name, &value](const std::string& text) {
      if (text.empty()) throw CLI::ValidationError(name, "it is empty");
      value = text;
    });
  }

  CLI::Option* dtype(const std::string& name, const std::string& help, std::string& value) const {
    return word(name, "", help, value)->check(CLI::IsMember({"f32", "bf16", "f16", "int8", "int4", "stored"}));
  }

  void add_data() const {
    DataArguments& data = arguments_.data;
    add_data_options(app_, "--data", data);
    const Heading heading(app_, "Data");
    word("--target-column", "NAME", "The column of the answers or the labels, which are predicted from --column",
         data.target_column);
    word("--pair-column", "NAME", "The column of a classifier's second text", data.pair_column);
    add_template_options(app_, data.conversation);
    word("--source-language", "CODE", "For a multilingual encoder-decoder [its tokenizer's]", data.source_language);
    word("--target-language", "CODE", "The language of its targets", data.target_language);
    option(app_, "--task", "", "What to learn [generate if the model has a decoder]",
           [&own = options_](const std::string& text) {
             own.task = text == "classify" ? ts::Task::classify : ts::Task::generate;
           })
        ->check(CLI::IsMember({"generate", "classify"}));
    word("--validation", "FILE|SHARE", "Held-out data of the same form, or a share of --data such as 0.05",
         arguments_.validation);
    count(app_, "--validate-every", "Steps between validations [each epoch, and each save]", options_.validate_every,
          1);
    option(app_, "--show-row", "N|all", "Print a sequence as it will be learnt, and train nothing",
           [&own = arguments_](const std::string& text) {
             own.shown_row = text == "all" ? 0 : parse_number<size_t>("--show-row", text);
             if (own.shown_row == 0U && text != "all")
               throw CLI::ValidationError("--show-row", "sequences count from 1");
           });
  }

  void add_run() const {
    word("--output", "FOLDER", "For the checkpoint: a new folder, or the one to resume", arguments_.output);
    app_.add_flag("--resume", options_.resume,
                  "Go on from the checkpoint in the output folder, on any number of ranks");
    count(app_, "--save-every", "Steps between checkpoints [one at the end, and on Ctrl-C]", options_.save_every, 0);
    count(app_, "--keep", "Checkpoints to keep; the earlier ones go to OUTPUT-kept", options_.keep, 1);
    count(app_, "--steps", "Steps in total, those before --resume included [one epoch]", options_.steps, 1);
    option(app_, "--epochs", "X", "Passes over the data, in place of --steps [1]",
           [&own = options_](const std::string& text) {
             own.epochs = parse_number<double>("--epochs", text);
             if (!(own.epochs > 0)) throw CLI::ValidationError("--epochs", "it must be above 0");
           });
    count(app_, "--batch", "Sequences in a step, on all ranks together", options_.batch, 1);
    app_.add_flag_callback(
        "--no-shuffle", [&own = options_] { own.shuffle = false; }, "Take the data in the file's order");
    option(app_, "--seed", "N", "For the shuffling and for new weights [0]",
           [&own = options_](const std::string& text) { own.seed = parse_number<std::uint64_t>("--seed", text); });
  }

  void add_optimizer() const {
    const Heading heading(app_, "Optimiser");
    number(app_, "--lr", "The learning rate, or its peak [5e-05, or 0.0002 with LoRA]", arguments_.learning_rate);
    option(app_, "--schedule", "", "What the rate does after the warm-up [constant]",
           [&own = options_](const std::string& text) {
             own.schedule = text == "cosine" ? ts::Schedule::cosine : ts::Schedule::constant;
           })
        ->check(CLI::IsMember({"constant", "cosine"}));
    count(app_, "--warmup", "Steps in which the rate rises from zero [0]", options_.warmup_steps, 0);
    amount("--weight-decay", "Of matrices and embeddings", options_.adam.weight_decay);
    amount("--clip", "The most that the gradient's norm may be; 0 for no limit", options_.clip);
    amount("--router-loss", "The weight of the loss that keeps experts equally busy", options_.router_loss);
    option(app_, "--optimizer", "", "1-bit Adam sends signs instead of gradients [adamw]",
           [&own = options_](const std::string& text) {
             own.optimizer = text == "adamw" ? ts::OptimizerKind::adamw : ts::OptimizerKind::onebit_adam;
           })
        ->check(CLI::IsMember({"adamw", "onebit-adam"}));
    count(app_, "--freeze-step", "1-bit Adam's last step as AdamW [a fifth of the steps]", options_.freeze_step, 1);
  }

  void add_methods(ModelArguments& model) const {
    ts::LoraOptions& lora = options_.lora;
    Heading heading(app_, "LoRA");
    count(app_, "--lora-rank", "Freeze the model, and learn an adapter of this rank", lora.rank, 1);
    amount("--lora-alpha", "Its terms are scaled by this over the rank [twice the rank]", lora.alpha)
        ->check(CLI::PositiveNumber);
    repeated(option(app_, "--lora-targets", "NAME,...",
                    "The ends of the modules' names, such as q_proj,v_proj [all-linear]", [&lora](std::string text) {
                      std::ranges::replace(text, ',', ' ');
                      std::istringstream words(text);
                      for (std::string name; words >> name;) lora.targets.push_back(name);
                      if (lora.targets.empty()) throw CLI::ValidationError("--lora-targets", "it names no module");
                    }));
    texts(app_, "--adapter", "FOLDER|NAME", "A LoRA adapter to train further, in place of those three", model.adapters);

    heading.next("Compression and distillation");
    option(app_, "--compress", "FILE", "A DeepSpeed config with \"compression_training\"",
           [&own = options_](const std::string& text) {
             if (text.empty()) throw CLI::ValidationError("--compress", "the file's name is empty");
             own.compression = text;
           });
    CLI::Option* teacher =
        word("--teacher", "FOLDER|FILE|NAME", "A model whose predictions are learnt too", arguments_.teacher);
    amount("--teacher-weight", "Its share of the loss, from 0 to 1", options_.teacher.weight)->needs(teacher);
    amount("--teacher-temperature", "Softens the predictions of both", options_.teacher.temperature)->needs(teacher);
    dtype("--teacher-dtype", "Of the teacher's weights [as stored]", arguments_.teacher_dtype)->needs(teacher);
  }

  void add_memory(ModelArguments& model) const {
    Heading heading(app_, "Memory");
    dtype("--dtype", "f32 or bf16; for LoRA's base, any [as stored if it may be, else f32]", model.dtype);
    count(app_, "--chunk", "Tokens in one pass on a rank; the gradients of the passes accumulate", options_.chunk, 1);
    app_.add_flag_callback(
        "--recompute", [&own = arguments_] { own.recompute = true; },
        "Run each layer again instead of keeping its activations [for int4 and stored]");
    app_.add_flag_callback(
        "--no-recompute", [&own = arguments_] { own.recompute = false; }, "Keep them for those dtypes too");
    number(app_, "--zero",
           "1 shards the optimiser's state, 2 the gradients too, and 3 the weights [1, or 0 for 1-bit Adam]",
           options_.zero)
        ->check(CLI::IsMember({"0", "1", "2", "3"}));
    option(app_, "--bucket", "SIZE", "Gradients that are reduced and stepped at once [16M]",
           [&own = options_](const std::string& text) {
             own.adam.group_elements = ts::detail::divide_up(parse_size("--bucket", text), sizeof(float));
           });

    heading.next("Ranks");
    count(app_, "--dp", "Data-parallel ranks [one for each NUMA node; under mpirun, the processes]", options_.ranks, 1,
          most_threads);
    option(app_, "--tp", "", "", [](const std::string& text) {
      if (text != "1") throw CLI::ValidationError("--tp", "training splits the batch, not the tensors, so use --dp");
    })->group("");
  }

  CLI::App& app_;
  TrainArguments& arguments_;
  ts::TrainOptions& options_;
};

}  // namespace cli
