// The options of `train`, which has more than all other commands together.
#pragma once

#include "cli/grammar.hpp"

namespace cli {

inline void add_train_options(CLI::App& app, ModelArguments& model, TrainArguments& arguments) {
  ts::TrainOptions& options = arguments.options;
  const auto amount = [&](const std::string& name, const std::string& help, double& value) {
    option(app, name, "X", ts::detail::concat(help, " [", value, "]"),
           [name, &value](const std::string& text) { value = parse_number<double>(name, text); });
  };
  add_data_options(app, "--data", arguments.data);
  option(app, "--output", "FOLDER", "For the checkpoint: a new folder, or the one to resume",
         [&](const std::string& text) { arguments.output = text; })
      ->required();
  app.add_flag("--resume", options.resume, "Go on from the checkpoint in the output folder, on any number of ranks");
  count(app, "--save-every", "Steps between checkpoints [one at the end, and on Ctrl-C]", options.save_every, 0);

  count(app, "--steps", "Steps in total, those before --resume included [one pass over the data]", options.steps, 1);
  count(app, "--batch", "Sequences in a step, on all ranks together", options.batch, 1);
  app.add_flag_callback("--no-shuffle", [&] { options.shuffle = false; }, "Take the data in the file's order");
  option(app, "--seed", "N", "For the shuffling [0]",
         [&](const std::string& text) { options.seed = parse_number<std::uint64_t>("--seed", text); });

  Heading heading(app, "Optimiser");
  amount("--lr", "The learning rate, or its peak", options.learning_rate);
  option(app, "--schedule", "", "What the rate does after the warm-up [constant]", [&](const std::string& text) {
    options.schedule = text == "cosine" ? ts::Schedule::cosine : ts::Schedule::constant;
  })->check(CLI::IsMember({"constant", "cosine"}));
  count(app, "--warmup", "Steps in which the rate rises from zero [0]", options.warmup_steps, 0);
  amount("--weight-decay", "Of matrices and embeddings", options.adam.weight_decay);
  amount("--clip", "The most that the gradient's norm may be; 0 for no limit", options.clip);
  amount("--router-loss", "The weight of the loss that keeps experts equally busy", options.router_loss);
  option(app, "--optimizer", "", "1-bit Adam sends signs instead of gradients [adamw]", [&](const std::string& text) {
    options.optimizer = text == "adamw" ? ts::OptimizerKind::adamw : ts::OptimizerKind::onebit_adam;
  })->check(CLI::IsMember({"adamw", "onebit-adam"}));
  count(app, "--freeze-step", "1-bit Adam's last step as AdamW [a fifth of the steps]", options.freeze_step, 1);

  heading.next("Memory");
  option(app, "--dtype", "", "Of the weights; masters are float32 [bf16 if so stored, else f32]",
         [&](const std::string& text) { model.dtype = text; })
      ->check(CLI::IsMember({"f32", "bf16"}));
  count(app, "--chunk", "Tokens in one pass on a rank; the gradients of the passes accumulate", options.chunk, 1);
  app.add_flag("--recompute", options.recompute, "Run each layer again instead of keeping its activations");
  number(app, "--zero", "1 shards the optimiser's state, and 2 the gradients too [1, or 0 for 1-bit Adam]",
         options.zero)
      ->check(CLI::IsMember({"0", "1", "2"}));
  option(app, "--bucket", "SIZE", "Gradients that are reduced and stepped at once [16M]", [&](const std::string& text) {
    options.adam.group_elements = ts::detail::divide_up(parse_size("--bucket", text), sizeof(float));
  });

  heading.next("Ranks");
  count(app, "--dp", "Data-parallel ranks [one for each NUMA node; under mpirun, the processes]", options.ranks, 1,
        most_threads);
  option(app, "--tp", "", "", [](const std::string& text) {
    if (text != "1") throw CLI::ValidationError("--tp", "training splits the batch, not the tensors, so use --dp");
  })->group("");
}

}  // namespace cli
