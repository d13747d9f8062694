// The `train` command: its output, its signals, and under a launcher.
#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <sstream>
#include <thread>

#include "cli/helpers.hpp"
#include "train/helpers.hpp"

namespace train_test {
namespace {

using cli_test::contains;
using cli_test::json_lines;
using cli_test::Words;

/// A folder with rows of ids for a sample, saved as Windows would.
struct Project : ScratchFolder {
  explicit Project(const std::string& name) : model(sample_folder(name)) {
    std::string text = "\xEF\xBB\xBF";
    for (const auto& row : rows) text += Json{{"input_ids", row}}.dump() + "\r\n\r\n";
    support::write_file(path() / "rows.jsonl", text);
  }

  [[nodiscard]] Words command(const std::string& flags, const std::string& output = "run") const {
    Words words{"train", "--model", model, "--data", path() / "rows.jsonl", "--output", path() / output, "--json"};
    std::istringstream stream(flags);
    for (std::string word; stream >> word;) words.push_back(word);
    return words;
  }

  fs::path model;
  Rows rows = random_rows(6, 11, 20);
};

/// Sends `signal` some time after the program's first line. Returns its status and its output.
std::pair<int, std::string> interrupt(Words words, int signal, size_t microseconds) {
  const ScratchFolder scratch;
  words.insert(words.begin(), TENSORSHARD_PROGRAM);
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (scratch / "out").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  REQUIRE(posix_spawn(&child, TENSORSHARD_PROGRAM, &actions, nullptr, arguments.data(), environ) == 0);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  while (fs::file_size(scratch / "out") == 0) {
    REQUIRE_MESSAGE(waitpid(child, &status, WNOHANG) == 0, "the program ended before its first step");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  std::this_thread::sleep_for(std::chrono::microseconds(microseconds));
  kill(child, signal);
  waitpid(child, &status, 0);
  return {status, support::read_file(scratch / "out")};
}

}  // namespace

TEST_CASE("the command passes on its options, and prints a line for each new step") {
  const Project project("mixtral");
  const std::string flags =
      "--steps 6 --batch 3 --lr 0.01 --weight-decay 0.3 --clip 0.5 --schedule cosine --warmup 2 --seed 4 "
      "--router-loss 0.2 --optimizer onebit-adam --freeze-step 3 --dp 3 --ep 2 --chunk 9 --bucket 4K --recompute";
  const Steps steps = train(project.model, project.rows, project / "library",
                            Layout{3, 0, 2, 9, 1024}({.steps = 6,
                                                      .batch = 3,
                                                      .learning_rate = 0.01,
                                                      .schedule = ts::Schedule::cosine,
                                                      .warmup_steps = 2,
                                                      .clip = 0.5,
                                                      .router_loss = 0.2,
                                                      .optimizer = ts::OptimizerKind::onebit_adam,
                                                      .adam = {.weight_decay = 0.3},
                                                      .freeze_step = 3,
                                                      .seed = 4}),
                            "bf16");
  const Json lines = json_lines(project.command(flags));
  REQUIRE(lines.size() == 6);
  for (size_t index = 0; index < 6; ++index) {
    CHECK(lines[index]["step"] == index + 1);
    CHECK(lines[index]["loss"] == steps[index].loss);
    CHECK(lines[index]["tokens_per_s"] > 0);
  }
  CHECK(saved(project / "run") == saved(project / "library"));
}

TEST_CASE("a model learns a text, and recites it from the checkpoint and from its export") {
  const support::BigramFolder model;
  const ScratchFolder scratch;
  cli_test::output_of({"train", "--model", model.save(), "--data", "-", "--output", scratch / "run", "--steps", "5",
                       "--batch", "1", "--lr", "0.1"},
                      "shard\r\nshard\r\n");
  cli_test::output_of({"merge", "--checkpoint", scratch / "run", "--output", scratch / "export"});
  for (const char* folder : {"run", "export"}) {
    const Json lines =
        json_lines({"generate", "--model", scratch / folder, "--prompt", "s", "--max-new-tokens", "6", "--json"});
    CHECK(lines[0]["text"] == "hard\ns");
  }
}

TEST_CASE("a signal saves the last step that was printed") {
  std::signal(SIGHUP, SIG_DFL);  // The tests may run under nohup.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1}) {
    const Project project("llama");
    const auto [status, out] = interrupt(project.command("--steps 1000000 --dp 2"), signal, 20'000);
    CHECK(status == 0);
    CHECK(saved_step(project / "run") == static_cast<size_t>(std::ranges::count(out, '\n')));
    CHECK(ts::detail::list_folder(project.path()) == Words{"rows.jsonl", "run"});
  }
}

TEST_CASE("under nohup, a run outlives its terminal") {
  const Project project("llama");
  const auto before = std::signal(SIGHUP, SIG_IGN);
  CHECK(interrupt(project.command("--steps 100 --dp 1 --threads 1"), SIGHUP, 0).first == 0);
  std::signal(SIGHUP, before);
  CHECK(saved_step(project / "run") == 100);
}

TEST_CASE("a run that is killed at random moments resumes each time, and ends like an unbroken one") {
  for (const std::string method :
       {"--zero 2", "--zero 3 --keep 3 --validation 0.2", "--lora-rank 2 --dtype int8 --keep 2"}) {
    CAPTURE(method);
    const Project project("llama");
    const std::string flags = method + " --lr 0.001 --dp 2 --steps ",
                      state = contains(method, "lora") ? "optimizer" : "";
    json_lines(project.command(flags + "1"));
    support::Draws draws(20);
    for (size_t round = 0; round < 20; ++round) {
      const size_t before = saved_step(project / "run" / state);
      const auto [status, out] =
          interrupt(project.command(flags + "1000000 --resume --save-every 1"), SIGKILL, draws.count(0, 60'000));
      CHECK(WIFSIGNALED(status));
      CHECK(Json::parse(out.substr(0, out.find('\n')))["step"] == before + 1);
    }
    const std::string all = flags + std::to_string(saved_step(project / "run" / state) + 1);
    json_lines(project.command(all + " --resume"));
    json_lines(project.command(all, "unbroken"));
    CHECK(saved(project / "run" / state) == saved(project / "unbroken" / state));
  }
}

TEST_CASE("the command refuses wrong usage and bad data before it writes anything") {
  const Project project("qwen3");
  cli_test::check_error(2, project.command("--zero 4"), "--zero");
  cli_test::check_error(2, project.command("--dtype int8"), "LoRA");
  cli_test::check_error(2, project.command("--tp 2"), "--dp");
  cli_test::check_error(2, project.command("--lr nan"), "learning rate");
  cli_test::check_error(2, project.command("--optimizer onebit-adam --zero 2"), "stage 0");
  support::write_file(project / "rows.jsonl", "{\"input_ids\": [1, 2]}\n\n{\"input_ids\": [1, 2}\n");
  cli_test::check_error(1, project.command(""), "rows.jsonl, line 3");
  CHECK(!fs::exists(project / "run"));
}

TEST_SUITE("launched" * doctest::skip()) {
  TEST_CASE("processes give the bits of threads") {
    const char* mpiexec = std::getenv("MPIEXEC");
    REQUIRE(mpiexec != nullptr);
    const Words launcher{TENSORSHARD_LAUNCHERS "one_host.sh", mpiexec, "3", TENSORSHARD_PROGRAM};
    const Project project("mixtral");
    for (const std::string flags : {"--zero 2 --ep 2 --comm hybrid", "--optimizer onebit-adam --comm mpi",
                                    "--zero 3 --comm mpi", "--zero 3 --lora-rank 2 --dtype int8"}) {
      for (const std::string steps : {" --steps 2", " --steps 4 --resume"}) {
        const cli_test::Outcome launched = cli_test::run(project.command(flags + steps), "", "", launcher);
        REQUIRE_MESSAGE(launched.status == 0, launched.err);
        CHECK(std::ranges::count(launched.out, '\n') == 2);
        CHECK(contains(launched.out,
                       json_lines(project.command(flags + steps + " --dp 3", "threads"))[1]["loss"].dump()));
      }
      const std::string state = contains(flags, "lora") ? "optimizer" : "";
      CHECK(saved(project / "run" / state) == saved(project / "threads" / state));
      for (const char* folder : {"run", "threads"}) fs::remove_all(project / folder);
    }
  }
}

}  // namespace train_test
