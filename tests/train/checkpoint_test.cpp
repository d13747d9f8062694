// Saving, resuming, and starting from DeepSpeed's saves.
#include <atomic>
#include <functional>
#include <future>
#include <set>

#include "support/process.hpp"
#include "support/state_dict.hpp"
#include "support/threads.hpp"
#include "tensorshard/convert/merge.hpp"
#include "tensorshard/train/batch.hpp"
#include "train/helpers.hpp"

namespace train_test {
namespace {

fs::path save_sample(const std::string& name) { return support::data_folder() / "train/saves" / name; }

/// The settings of make_training_saves.py.
ts::TrainOptions as_deepspeed(size_t steps) {
  return {
      .steps = steps, .batch = 2, .learning_rate = 0.03, .clip = 0, .adam = {.weight_decay = 0.1}, .shuffle = false};
}

void check_later_losses(const Steps& steps, const Json& later) {
  REQUIRE(steps.size() == 3);
  for (size_t index = 0; index < 3; ++index) CHECK(steps[index].loss == near(later["losses"][3 + index]));
}

/// Two steps of a run in a folder of its own.
struct Started : ScratchFolder {
  Started() { train(model, rows, run, options); }

  Steps resume(size_t steps) {
    options.steps = steps;
    options.resume = true;
    options.on_warning = [&](std::string_view message) { warnings += message; };
    return train(model, rows, run, options);
  }

  /// Resumes for two more steps, each with a save, and calls `meddle` before the first of those.
  void resume_while(const std::function<void()>& meddle) {
    options.steps = 4;
    options.save_every = 1;
    options.resume = true;
    ts::TrainOptions own = options;
    own.on_step = [&](const ts::TrainStep& step) {
      if (step.step == 3) meddle();
      return true;
    };
    compiled::train(model, "f32", rows, run, own);
  }

  fs::path model = sample_folder("llama");
  fs::path run = path() / "run";
  Rows rows = random_rows(3, 7, 12);
  ts::TrainOptions options = Layout{2, 2}({.steps = 2, .batch = 3, .learning_rate = 0.01});
  std::string warnings;
};

}  // namespace

TEST_CASE("2 steps on 2 ranks, then 2 on 3 and on 1 or 7, match the unbroken run") {
  const Rows rows = random_rows(4, 7, 12, 11);
  const fs::path model = save_sample("version1");  // Its norms have 6 elements.
  ts::TrainOptions options{.steps = 8, .batch = 3, .learning_rate = 0.01, .seed = 5};
  const ScratchFolder scratch;
  const Steps unbroken = train(model, rows, scratch / "whole", Layout{}(options));
  size_t done = 0;
  for (const Layout& layout : {Layout{2, 2}, Layout{3, 1}, Layout{1, 0}, Layout{7, 2, 1, 1024, 6}}) {
    for (const ts::TrainStep& step : train(model, rows, scratch / "parts", layout(options), "f32", done + 2)) {
      CHECK(step.loss == near(unbroken.at(done++).loss));
    }
    options.resume = true;
  }
  CHECK(done == 8);
  for (const char* role : {"", "exp_avg", "exp_avg_sq"}) {
    check_alike(saved(scratch / "parts", role), saved(scratch / "whole", role), 1e-4);
  }
}

TEST_CASE("on the same ranks, a resumed run has the bits of an unbroken one") {
  Started broken;
  broken.resume(5);
  broken.options.resume = false;
  train(broken.model, broken.rows, broken / "whole", broken.options);
  CHECK(saved(broken.run) == saved(broken / "whole"));
  CHECK(broken.warnings.empty());
}

TEST_CASE("every epoch has each sequence once, in an order of its own") {
  Rows rows(20);
  for (size_t index = 0; index < rows.size(); ++index) rows[index].resize(index);
  std::vector<ts::detail::training::Example> examples;
  for (const auto& ids : rows) examples.push_back({ids});
  std::set<std::vector<size_t>> orders;
  for (const std::uint64_t seed : {0, 1}) {
    ts::detail::training::Stream stream(examples, true, seed);
    for (const size_t epoch : {2, 0, 1}) {
      std::vector<size_t> order;
      for (const auto& example : stream.take(20 * epoch, 20)) order.push_back(example.ids.size());
      CHECK(std::set(order.begin(), order.end()).size() == 20);
      orders.insert(order);
    }
  }
  CHECK(orders.size() == 6);
}

TEST_CASE("a checkpoint of format version 1 resumes") {
  const ScratchFolder scratch;
  fs::copy(save_sample("version1"), scratch / "run");
  const Json later = reference("saves/zero2/later.json");
  ts::TrainOptions options = Layout{3, 2}(as_deepspeed(6));
  options.resume = true;
  options.on_warning = [](std::string_view message) { FAIL_CHECK(std::string(message)); };
  check_later_losses(train(scratch / "run", later["rows"], scratch / "run", options), later);
}

TEST_CASE("a run from a save of DeepSpeed's goes on as DeepSpeed did") {
  for (const std::string name : {"zero1_aligned", "zero2", "zero3", "universal", "zero2/global_step3"}) {
    CAPTURE(name);
    const Json later = reference(fs::path("saves") / name.substr(0, name.find('/')) / "later.json");
    const Rows rows(later["rows"].begin() + 6, later["rows"].end());
    check_later_losses(train(save_sample(name), rows, ScratchFolder() / "run", Layout{3, 1}(as_deepspeed(3))), later);
  }
}

TEST_CASE("a save of DeepSpeed's without its optimiser's files gives a warning") {
  const ScratchFolder scratch;
  fs::copy(save_sample("zero2"), scratch / "save", fs::copy_options::recursive);
  for (const char* rank : {"0", "1"}) {
    fs::remove(scratch / ts::detail::concat("save/global_step3/zero_pp_rank_", rank, "_mp_rank_00_optim_states.pt"));
  }
  std::string warnings;
  ts::TrainOptions options{.on_warning = [&](std::string_view message) { warnings += message; }};
  CHECK(train(scratch / "save", {{1, 2, 3}}, scratch / "run", options).size() == 1);
  CHECK(warnings.find("start at zero") != std::string::npos);
}

TEST_CASE("a wrapped state_dict() trains as the published model does, and is saved under its names") {
  for (const std::string name : {"mixtral", "pythia"}) {
    CAPTURE(name);
    const ScratchFolder scratch;
    support::Sample model = support::wrapped(support::as_state_dict(sample(name)), "module.");
    model.tensors["module.v_head.weight"] = {{1}, {1}};
    model.write(scratch / "model");
    std::string warnings;
    const ts::TrainOptions options =
        Layout{2}({.steps = 2, .batch = 2, .on_warning = [&](std::string_view message) { warnings += message; }});
    train(sample_folder(name), {{1, 2, 3}, {4, 5, 6}}, scratch / "published", options);
    CHECK(warnings.find("does not use") == std::string::npos);
    train(scratch / "model", {{1, 2, 3}, {4, 5, 6}}, scratch / "run", options);
    CHECK(saved(scratch / "run") == saved(scratch / "published"));
    CHECK(warnings.find("does not use: v_head.weight;") != std::string::npos);
  }
}

TEST_CASE("only rank 0 touches the output folder") {
  Started started;
  started.options.resume = true;
  started.options.steps = 3;
  const auto errors = support::on_shm_ranks(3, [&](ts::comm::Shm& world) {
    const fs::path output = world.rank() == 0 ? started.run : started / "elsewhere/run";
    CHECK(compiled::train(started.model, "f32", started.rows, output, started.options, &world) == 3);
  });
  CHECK(errors == std::vector<std::string>(3));
  CHECK(!fs::exists(started / "elsewhere"));
}

TEST_CASE("a checkpoint is never lost") {
  Started started;
  const std::string manifest = support::read_file(started.run / "tensorshard.json");
  SUBCASE("to a new run in its folder") {
    check_fails<ts::FileError>([&] { train(started.model, started.rows, started.run, started.options); }, {"resume"});
  }
  SUBCASE("to a loss that is not finite") {
    started.options.learning_rate = 1e37;
    check_fails<ts::Error>([&] { started.resume(9); }, {"of step 4 is not finite"});
  }
  SUBCASE("to weights that are not finite") {
    started.options.learning_rate = 1e39;
    check_fails<ts::Error>([&] { started.resume(3); }, {"is not finite", "not saved"});
  }
  SUBCASE("to a save that is cut short") {
    started.options.on_progress = [](const ts::Progress& at) { return at.task != "saving" || at.bytes_done < 9999; };
    check_fails<ts::Cancelled>([&] { started.resume(3); }, {"saving"});
  }
  SUBCASE("to a file that was put into its folder, and neither is the save that was refused") {
    const auto add_notes = [&] { support::write_file(started.run / "notes.txt", "mine"); };
    check_fails<ts::FileError>([&] { started.resume_while(add_notes); }, {"notes.txt", "run-step-3"});
    CHECK(saved_step(started / "run-step-3") == 3);
    fs::remove(started.run / "notes.txt");
    check_fails<ts::FileError>([&] { started.resume_while(add_notes); }, {"run-step-3-2"});
    CHECK(saved_step(started / "run-step-3-2") == 3);
  }
  SUBCASE("to another model") {
    started.model = sample_folder("qwen2");
    check_fails<ts::FileError>([&] { started.resume(3); }, {"q_proj.weight has the shape"});
  }
  SUBCASE("to another config with the same shapes") {
    support::Sample changed = sample("llama");
    changed.config["rms_norm_eps"] = 0.25;
    changed.write(started.model = started / "model");
    check_fails<ts::FileError>([&] { started.resume(3); }, {"config.json", "differs"});
  }
  SUBCASE("to a run that has no steps left") {
    CHECK(started.resume(2).empty());
    CHECK(started.warnings.find("already at step 2") != std::string::npos);
  }
  CHECK(support::read_file(started.run / "tensorshard.json") == manifest);
  CHECK(saved(started.run, "exp_avg").size() == sample("llama").tensors.size());
}

TEST_CASE("a run completes its saves") {
  Started started;
  SUBCASE("and keeps a second job out of its folder") {
    started.resume_while([&] {
      check_fails<ts::FileError>([&] { train(started.model, started.rows, started.run, started.options); },
                                 {"another job"});
    });
  }
  SUBCASE("though the model's folder is removed") {
    started.model = started / "model";
    sample("llama").write(started.model);
    started.resume_while([&] { fs::remove_all(started.model); });
  }
  SUBCASE("though the first replaces the working folder") {
    const fs::path before = fs::current_path();
    fs::current_path(started.run);
    const fs::path whole = std::exchange(started.run, ".");
    CHECK_NOTHROW(started.resume_while([] {}));
    fs::current_path(before);
    started.run = whole;
  }
  SUBCASE("and keeps what was edited in the checkpoint's own files") {
    const std::string edited = support::read_file(started.run / "config.json") + "\n\n";
    support::write_file(started.run / "config.json", edited);
    started.resume_while([] {});
    CHECK(support::read_file(started.run / "config.json") == edited);
  }
  SUBCASE("though its hidden folder is removed") {
    started.resume_while([&] { CHECK(fs::remove_all(started / ".run.tensorshard-partial") > 0); });
  }
  CHECK(saved_step(started.run) == 4);
  CHECK(fs::exists(started.run / "config.json"));
  CHECK(!fs::exists(started / ".run.tensorshard-partial"));
}

TEST_CASE("a folder that was only looked at is empty") {
  const ScratchFolder scratch;
  fs::create_directory(scratch / "run");
  support::write_file(scratch / "run/.DS_Store", "");
  CHECK(train(sample_folder("llama"), {{1, 2, 3}}, scratch / "run", {}).size() == 1);
}

TEST_CASE("a run can be read while it saves") {
  Started started;
  std::atomic<bool> reading = true;
  ts::TrainOptions options = Layout{}({.steps = 1'000'000, .batch = 1, .save_every = 1, .resume = true});
  options.on_step = [&](const ts::TrainStep&) { return reading.load(); };
  auto run = std::async(std::launch::async,
                        [&] { compiled::train(started.model, "f32", started.rows, started.run, options); });
  const auto read_through_saves = [&] {
    while (saved_step(started.run) < 40 && run.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      ts::detail::ShardedCheckpoint(started.run).require_all();
    }
    ts::merge(started.run, started / "export");
    train(started.run, started.rows, started / "next", Layout{}({.steps = 1}));
  };
  CHECK_NOTHROW(read_through_saves());
  reading = false;
  run.get();
}

TEST_CASE("too little room is found before the first step" * doctest::test_suite("mount") * doctest::skip()) {
  if (!support::may_mount()) return;
  const Started started;
  std::uint64_t save_bytes = 0;
  for (const auto& file : fs::directory_iterator(started.run)) save_bytes += file.file_size();
  const ScratchFolder disk;
  const auto mount_for = [&](double saves) {
    const auto bytes = static_cast<size_t>(saves * static_cast<double>(save_bytes));
    support::mount_privately("none", disk.path(), "tmpfs", 0, ts::detail::concat("size=", bytes).c_str());
  };
  const auto run = [&](size_t save_every, bool may_step) {
    ts::TrainOptions options = Layout{}({.steps = 3, .save_every = save_every});
    options.on_step = [&](const ts::TrainStep&) { return may_step || raise(SIGKILL) != 0; };
    compiled::train(started.model, "f32", started.rows, disk / "run", options);
  };
  CHECK(support::refused_in_child("two saves", [&] { mount_for(1.9), run(1, false); }));
  CHECK(support::in_child([&] { mount_for(2.3), run(1, true); }) == 0);
  CHECK(support::in_child([&] { mount_for(1.3), run(3, true); }) == 0);
  CHECK(support::refused_in_child("ulimit -f", [&] { support::limit_file_size(save_bytes / 4), run(0, false); }));
  CHECK(fs::is_empty(disk.path()));
}

TEST_CASE("a checkpoint that is damaged or absent is refused") {
  Started started;
  const auto refused = [&](std::string_view mention) {
    check_fails<ts::FileError>([&] { started.resume(3); }, {mention});
  };
  SUBCASE("one bit of a moment") {
    std::string bytes = support::read_file(started.run / "exp_avg.safetensors");
    bytes[bytes.size() / 2] ^= 1;
    support::write_file(started.run / "exp_avg.safetensors", bytes);
    refused("exp_avg.safetensors is damaged");
  }
  SUBCASE("a file") {
    fs::remove(started.run / "exp_avg_sq.safetensors");
    refused("exp_avg_sq.safetensors is missing");
  }
  SUBCASE("all of it") {
    fs::remove_all(started.run);
    refused("no checkpoint to resume");
  }
}

TEST_CASE("resuming with other data or settings says so") {
  Started started;
  started.rows.pop_back();
  started.options.learning_rate = 0.5;
  started.options.adam.epsilon = 0.25;
  started.resume(3);
  CHECK(started.warnings.find("the epsilon was") != std::string::npos);
  CHECK(started.warnings.find("read from its start") != std::string::npos);
  CHECK(started.warnings.find("learning rate was 0.01 when the run was saved, and is now 0.5") != std::string::npos);
  CHECK(ts::detail::ShardedCheckpoint(started.run).details().get<size_t>("position") == 3);
}

TEST_CASE("a run that is frozen resumes quietly without its freeze step") {
  Started started;
  started.options.optimizer = ts::OptimizerKind::onebit_adam;
  started.options.zero = 0;
  started.options.freeze_step = 3;
  started.resume(4);
  CHECK(started.warnings.find("the freeze step was") != std::string::npos);
  started.warnings.clear();
  started.options.freeze_step = 0;
  started.resume(30);
  CHECK(started.warnings.empty());
  CHECK(ts::detail::ShardedCheckpoint(started.run).details().get<size_t>("exp_avg_sq_steps") == 3);
}

TEST_CASE("a checkpoint that has lost its manifest is not replaced by a conversion") {
  const Started started;
  fs::copy(started.run, started / "copy");
  fs::remove(started.run / "tensorshard.json");
  check_fails<ts::FileError>([&] { ts::merge(started / "copy", started.run); }, {"may hold a training checkpoint"});
  CHECK(fs::exists(started.run / "weights.safetensors"));
}

TEST_CASE("a config of absurd sizes is refused before its weights are laid out") {
  support::Sample model = sample("llama");
  model.config.update({{"hidden_size", 1 << 20}, {"intermediate_size", 1 << 20}, {"num_hidden_layers", 1024}});
  const ScratchFolder scratch;
  model.write(scratch / "model");
  check_fails<ts::OutOfMemory>([&] { train(scratch / "model", {{1, 2}}, scratch / "run", {}); }, {"config.json"});
}

TEST_CASE("a tie is resolved as in inference") {
  const Rows rows = random_rows(5, 2, 9);
  support::Sample model = sample("qwen3");
  auto& tensors = model.tensors;
  const auto tensors_after = [&] {
    const ScratchFolder scratch;
    model.write(scratch / "model", "F32");
    train(scratch / "model", rows, scratch / "run", Layout{2, 2}({}));
    return saved(scratch / "run");
  };
  const Tensors tied = tensors_after();
  tensors["lm_head.weight"] = tensors.at("model.embed_tokens.weight");
  CHECK(tensors_after() == tied);
  tensors["lm_head.weight"].values[0] += 1;
  CHECK(tensors_after().size() == tied.size() + 1);
  tensors["lm_head.weight"] = std::move(tensors.extract("model.embed_tokens.weight").mapped());
  CHECK(tensors_after() == tied);
}

}  // namespace train_test
