// The program and its surroundings: a hub, a launcher's variables, and limits on address space.
#include "cli/helpers.hpp"
#include "text/mock_hub.hpp"

namespace cli_test {
namespace {

struct ReciterHub : text_test::MockHub {
  ReciterHub() {
    files.clear();
    for (const auto& file : std::filesystem::directory_iterator(reciter()))
      files[file.path().filename()] = support::read_file(file.path());
  }

  static Outcome run_online(const Words& arguments) {
    return run(arguments, "", "", {"env", "HF_HUB_OFFLINE=", "HF_HUB_CACHE=", TENSORSHARD_PROGRAM});
  }
};

/// `info` from a shell, as the script leaves it. An MPI that is started finds itself alone, and stays off the network.
Outcome info_after(const std::string& script) {
  return run({"info", "--json"}, "", "",
             {"env", "OMPI_MCA_ess_singleton_isolated=1", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self", "UCX_TLS=self,sm",
              "sh", "-c", script, "sh", TENSORSHARD_PROGRAM});
}

}  // namespace

TEST_CASE_FIXTURE(ReciterHub, "download prints a folder that loads, and --revision reaches the hub") {
  const Outcome outcome = run_online({"download", "--model", "owner/model", "--revision", "v1", "--verify"});
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  CHECK(outcome.out == (cache / "snapshots" / commit).string() + "\n");
  CHECK(hub.take_requests().at(0).path().ends_with("/revision/v1"));
  CHECK(output_of({"generate", "--model", cache / "snapshots" / commit, "--prompt", "a"}) == "bcde\n");

  CHECK(run_online({"plan", "--model", "owner/model", "--revision", "v2"}).status == 0);
  CHECK(hub.take_requests().at(0).path().ends_with("/revision/v2"));
  check_error(2, on_reciter("plan", {"--revision", "v1"}), "--revision");
}

TEST_CASE_FIXTURE(ReciterHub, "an unknown family is refused before its weights download") {
  files["config.json"] = R"({"model_type": "unheard_of"})";
  const Outcome outcome = run_online({"generate", "--model", "owner/model", "--ids", "1"});
  CHECK(outcome.status == 1);
  CHECK_MESSAGE(contains(outcome.err, "unheard_of"), outcome.err);
  CHECK(storage.take_requests().empty());
}

TEST_CASE("a command in an interactive Slurm shell runs alone, but a task of srun does not") {
  const std::string step = "export SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1; ";
  for (const char* more : {"", "PMI_SIZE=4 PMI_RANK=0", "PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.1.0"}) {
    const Outcome outcome = info_after(step + more + R"( "$@")");
    REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
    CHECK(Json::parse(outcome.out).at("processes") == 1);
  }
  // The task itself, and the child of a task whose input is a file.
  for (const char* start : {R"(SLURM_TASK_PID=$$ exec "$@")", R"(SLURM_TASK_PID=$$ "$@"; exit $?)"})
    CHECK(contains(info_after(step + start).err, "a launcher started 4 processes"));
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // These reserve terabytes.
TEST_CASE("under a limit on address space, the cache leaves room for the weights") {
  const support::ScratchFolder folder;
  support::write_file(folder / "config.json", R"({"model_type": "llama", "vocab_size": 100, "hidden_size": 1024,
      "intermediate_size": 32768, "num_hidden_layers": 1, "num_attention_heads": 8})");  // 400 MiB.
  const auto bench = [&](const std::string& limit) {
    return run({"bench", "--model", folder.path(), "--random-weights", "--threads", "1", "--tp", "1", "--prompt-tokens",
                "0", "--new-tokens", "1", "--repeat", "1", "--cache", "64G"},
               "", "", {"sh", "-c", "ulimit " + limit + R"(; exec "$@")", "sh", TENSORSHARD_PROGRAM});
  };
  for (const char* limit : {"-v 800000", "-d 800000"}) {
    const Outcome outcome = bench(limit);
    CHECK_MESSAGE(outcome.status == 0, outcome.err);
    CHECK(contains(outcome.err, "leaves room for a cache of only"));
  }
  CHECK(contains(bench("-v 400000").err, "but the limit on address space"));
}

TEST_CASE("a small model trains on four ranks in 3 GB of address space") {
  const support::ScratchFolder folder;
  support::write_file(folder / "data.txt", "abcdeabcdeabcdeabcde");
  const Outcome outcome = run(on_reciter("train", {"--data", folder / "data.txt", "--context", "4", "--steps", "1",
                                                   "--dp", "4", "--threads", "1", "--output", folder / "run"}),
                              "", "", {"sh", "-c", R"(ulimit -v 3000000; exec "$@")", "sh", TENSORSHARD_PROGRAM});
  CHECK_MESSAGE(outcome.status == 0, outcome.err);
}
#endif

}  // namespace cli_test
