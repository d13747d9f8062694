// The program under an MPI launcher. The environment names the launcher and the programs: see CMakeLists.txt.
#include "cli/helpers.hpp"
#include "support/encoder_folder.hpp"

namespace cli_test {
namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  REQUIRE_MESSAGE(value != nullptr, name, " is not set");
  return value;
}

Words on_one_host(int processes, const std::string& program = setting("PROGRAM")) {
  return {TENSORSHARD_LAUNCHERS "one_host.sh", setting("MPIEXEC"), std::to_string(processes), program};
}

std::string launched_output(const Words& launcher, const Words& arguments, std::string_view input = "") {
  const Outcome outcome = run(arguments, input, "", launcher);
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  return outcome.out;
}

/// One process must report it.
void check_launched_error(int status, const Words& launcher, const Words& arguments, const std::string& start) {
  const Outcome outcome = run(arguments, "", "", launcher);
  INFO(outcome.err);
  CHECK(outcome.status == status);
  CHECK(contains(outcome.err, "error: " + start));
  CHECK(outcome.err.find("error: ") == outcome.err.rfind("error: "));
}

void check_bits_of_one_rank(const Words& launcher, const std::string& comm) {
  const support::LlamaFolder folder;
  const auto logits = [&](const std::string& file) -> Words {
    return {"logits", "--model", folder.save(), "--ids", "3,100,41,7,7", "--comm", comm, "--output", folder / file};
  };
  output_of(logits("alone.npy"));
  launched_output(launcher, logits("launched.npy"));
  CHECK(support::read_file(folder / "launched.npy") == support::read_file(folder / "alone.npy"));
}

}  // namespace

TEST_SUITE("launched" * doctest::skip()) {
  TEST_CASE("processes give the bits of one rank, even sixteen") {
    check_bits_of_one_rank(on_one_host(3), "mpi");
    check_bits_of_one_rank(on_one_host(16), "hybrid");
  }

  TEST_CASE("processes embed a file as one rank does, and all end at a bad text") {
    const support::EncoderFolder folder("prompts");
    const Words embed{"embed", "--model", folder.path(), "--input", "-"};
    CHECK(launched_output(on_one_host(3), embed, "the rank\na shard\n") == output_of(embed, "the rank\na shard\n"));
    check_launched_error(1, on_one_host(2), {"embed", "--model", folder.path(), "--ids", "2,3", "--type-ids", "0,9"},
                         "rank ");
  }

  TEST_CASE("two hosts give the bits of one rank") {
    const Words launcher{TENSORSHARD_LAUNCHERS "two_hosts.sh", setting("MPIEXEC"), setting("PROGRAM")};
    const Outcome info = run({"info", "--json"}, "", "", launcher);
    if (info.status == 77) {
      MESSAGE(info.err);
      return;
    }
    REQUIRE_MESSAGE(info.status == 0, info.err);
    CHECK(Json::parse(info.out).at("processes") == 4);
    CHECK(Json::parse(info.out).at("hosts") == 2);
    check_bits_of_one_rank(launcher, "hybrid");
  }

  TEST_CASE("one rank reads standard input and prints, and the tokens are those of one rank") {
    const Words sample = on_reciter("generate", {"--prompt-file", "-", "--temperature", "9", "--top-k", "9", "--seed",
                                                 "1", "--repetition-penalty", "2", "--max-new-tokens", "20", "--json"});
    CHECK(launched_output(on_one_host(3), sample, "a") == output_of(sample, "a"));
  }

  TEST_CASE("processes that draft give the tokens of one rank that does not") {
    const auto dots = [](const std::string& draft) {
      return on_talker("generate", {"--prompt", "~........", "--prompt", "~...", "--temperature", "4", "--top-k", "9",
                                    "--seed", "1", "--max-new-tokens", "200", "--json", "--draft", draft});
    };
    const std::string expected = output_of(dots("none"));
    CHECK(launched_output(on_one_host(2), dots("lookup")) == expected);
    CHECK(launched_output(on_one_host(3), dots("int4")) == expected);
  }

  TEST_CASE("processes find the beams of one rank") {
    const Words search = on_reciter(
        "generate", {"--prompt", "a", "--prompt", "c", "--beams", "3", "-n", "2", "--json", "--max-new-tokens", "6"});
    CHECK(launched_output(on_one_host(3), search) == output_of(search));
  }

  TEST_CASE("a prompt that cannot run costs the others nothing") {
    const Words batch = on_reciter("generate", {"--ids", "97", "--ids", "260", "--ids", "99", "--json"});
    const Outcome outcome = run(batch, "", "", on_one_host(2));
    CHECK(outcome.status == 1);
    CHECK(outcome.out == run(batch).out);
    CHECK(contains(outcome.err, "error: prompt 2: "));
  }

  TEST_CASE("one rank reads the rows for all") {
    const Words score = on_reciter("perplexity", {"--file", "-", "--format", "csv", "--json"});
    const std::string rows = "text\nab\ncdexy\n";
    CHECK(launched_output(on_one_host(2), score, rows) == output_of(score, rows));
  }

  TEST_CASE("one rank reads a conversation, or rows to continue") {
    CHECK(launched_output(on_one_host(2), on_talker("chat", {}), "?\n?\n/clear\nr") == "X\nZ\nA\n");
    const Words generate = on_talker("generate", {"--input", "-", "--chat"});
    const std::string rows = "{\"prompt\": \"r\"}\n{\"prompt\": \"?\", \"schema\": {\"const\": 1}}\n";
    CHECK(launched_output(on_one_host(2), generate, rows) == output_of(generate, rows));
  }

  TEST_CASE("plan and bench take the processes for the ranks") {
    CHECK(Json::parse(launched_output(on_one_host(3), on_reciter("plan", {"--json"}))).at("ranks").size() == 3);
    const Json report = Json::parse(launched_output(
        on_one_host(2), on_reciter("bench", {"--tp", "2", "--prompt-tokens", "2", "--new-tokens", "2", "--json"})));
    CHECK(report.at("peak_memory_bytes_by_process").size() == 2);
    REQUIRE(report.at("decode_by_rank").size() == 2);
    for (const Json& rank : report.at("decode_by_rank")) {
      CHECK(rank.at("compute_ms_per_token").get<double>() > 0);
      CHECK(rank.at("communication_ms_per_token").get<double>() > 0);
    }
  }

  TEST_CASE("a command without a model can do without shared memory too") {
    CHECK(Json::parse(launched_output(on_one_host(2), {"info", "--comm", "mpi", "--json"})).at("processes") == 2);
  }

  TEST_CASE("ranks must agree on the cache's dtype") {
    Words both = on_reciter("generate", {"--ids", "1"});
    both.insert(both.end(), {":", "-n", "1", setting("PROGRAM")});
    for (const std::string& word : on_reciter("generate", {"--ids", "1", "--cache-dtype", "int8"}))
      both.push_back(word);
    check_launched_error(1, on_one_host(1), both, "rank 1 failed: rank 1 runs (");
  }

  TEST_CASE("a failure ends the job with one line, which names the rank") {
    check_launched_error(2, on_one_host(2), on_reciter("plan", {"--tp", "3"}), "--tp 3 disagrees");
    Words both = on_reciter("generate", {"--ids", "1"});
    both.insert(both.end(), {":", "-n", "1", setting("PROGRAM"), "generate", "--ids", "1", "--model", "./absent"});
    check_launched_error(1, on_one_host(2), both, "rank 2 failed: the model folder ./absent");
  }

  TEST_CASE("a launcher that tells only the rank is recognised") {
    if (run({"--version"}, "", "", {setting("MPIEXEC")}).out.starts_with("HYDRA")) return;  // It has no PMIx.
    Words launcher = on_one_host(2, "env");
    launcher.insert(launcher.end(), {"-u", "OMPI_COMM_WORLD_SIZE", setting("PROGRAM")});
    CHECK(Json::parse(launched_output(launcher, {"info", "--json"})).at("processes") == 2);
  }

  TEST_CASE("an Open MPI without shared windows points to --comm mpi") {
    if (run({"--version"}, "", "", {setting("MPIEXEC")}).out.starts_with("HYDRA")) return;
    Words launcher = on_one_host(2, "env");
    launcher.insert(launcher.end(), {"OMPI_MCA_osc=pt2pt", setting("PROGRAM")});
    const Outcome outcome = run({"info"}, "", "", launcher);
    CHECK_MESSAGE(contains(outcome.err, "osc setting include sm, or use comm::Mpi (--comm mpi)"), outcome.err);
    launched_output(launcher, {"info", "--comm", "mpi"});
  }

  TEST_CASE("hosts whose caches hold different commits are refused") {
    const support::ScratchFolder caches;
    for (const char* rank : {"0", "1"}) {
      const std::filesystem::path model = caches / rank / "models--owner--model";
      const std::string commit(40, rank[0]);
      std::filesystem::create_directories(model / "snapshots");
      std::filesystem::create_directories(model / "refs");
      std::filesystem::copy(reciter(), model / "snapshots" / commit);
      support::write_file(model / "refs/main", commit);
    }
    Words launcher = on_one_host(2, "sh");
    launcher.insert(launcher.end(), {"-c", R"(HF_HUB_CACHE=$0/${OMPI_COMM_WORLD_RANK:-$PMI_RANK} exec "$@")",
                                     caches.path(), setting("PROGRAM")});
    check_launched_error(1, launcher, {"generate", "--model", "owner/model", "--ids", "1"},
                         "rank 1 failed: this host has commit 1111");
  }

  TEST_CASE("ranks on different instruction sets are refused") {
    const Json sets = json_lines({"info", "--json"})[0].at("instruction_sets");
    if (sets.size() < 2) return;
    Words launcher = on_one_host(2, "sh");
    const char* const script = R"([ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" = 0 ] && set=$1 || set=$2; shift 2;)"
                               R"(TENSORSHARD_INSTRUCTION_SET=$set exec "$@")";
    launcher.insert(launcher.end(), {"-c", script, "sh", sets.front(), sets.back(), setting("PROGRAM")});
    const support::ScratchFolder folder;
    support::write_file(folder / "data.txt", "abcdeabcde");
    for (const Words& arguments : {on_reciter("generate", {"--prompt", "a"}),
                                   on_reciter("train", {"--data", folder / "data.txt", "--context", "4", "--steps", "1",
                                                        "--output", folder / "run"})}) {
      const Outcome outcome = run(arguments, "", "", launcher);
      CHECK(outcome.status == 1);
      CHECK_MESSAGE(contains(outcome.err, "that all have in TENSORSHARD_INSTRUCTION_SET"), outcome.err);
    }
  }

  TEST_CASE("a program built for another MPI, or for none, says so") {
    const std::string strangers = setting("STRANGERS") + ":";
    for (std::size_t start = 0; start < strangers.size(); start = strangers.find(':', start) + 1) {
      Words launcher = on_one_host(2, strangers.substr(start, strangers.find(':', start) - start));
      // These keep an MPI that finds itself alone off the network.
      launcher.insert(launcher.end() - 1, {"env", "OMPI_MCA_ess_singleton_isolated=1", "OMPI_MCA_pml=ob1",
                                           "OMPI_MCA_btl=self", "UCX_TLS=self,sm"});
      const Outcome outcome = run({"info"}, "", "", launcher);
      INFO(outcome.err);
      CHECK(outcome.status == 1);
      CHECK(!contains(outcome.out, "families"));
      CHECK(contains(outcome.err, "error: a launcher started 2 processes, but "));
    }
  }
}

}  // namespace cli_test
