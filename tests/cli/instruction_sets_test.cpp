// One program on every instruction set, and on emulated CPUs that lack most of them.
#include <cstring>

#include "cli/helpers.hpp"
#include "support/samples.hpp"

namespace cli_test {
namespace {

/// An empty `set` leaves the choice to the program.
Words with_set(const std::string& set, const std::string& emulated_cpu = "") {
  Words program{"env", "TENSORSHARD_INSTRUCTION_SET=" + set};
  if (!emulated_cpu.empty()) program.insert(program.end(), {"qemu-x86_64", "-cpu", emulated_cpu});
  program.emplace_back(TENSORSHARD_PROGRAM);
  return program;
}

std::string output_from(const Words& program, const Words& arguments) {
  const Outcome outcome = run(arguments, "", "", program);
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  return outcome.out;
}

void check_runs_on(const std::string& set, const Words& program) {
  CAPTURE(set);
  CHECK(Json::parse(output_from(program, {"info", "--json"})).at("instruction_set") == set);

  const support::Sample& llama = support::sample("llama");
  const support::ScratchFolder folder;
  for (const auto& [dtype, limit] :
       {std::pair{"f32", support::f32_error}, {"bf16", 0.03}, {"f16", 0.005}, {"int8", 0.06}, {"int4", 0.5}}) {
    output_from(program, {"logits", "--model", support::sample_folder("llama"), "--ids", Json(llama.ids).dump(),
                          "--dtype", dtype, "--tp", "2", "--threads", "1", "--output", folder / "logits.npy"});
    const std::string file = support::read_file(folder / "logits.npy");
    std::vector<float> logits(llama.logits.size());
    const std::size_t bytes = logits.size() * sizeof(float);
    REQUIRE(file.size() > bytes);
    std::memcpy(logits.data(), &file[file.size() - bytes], bytes);
    const double error = llama.errors({logits.data(), llama.ids.size(), llama.vocabulary(), llama.vocabulary()}).back();
    CHECK_MESSAGE(error < limit, std::string(dtype));
  }

  support::write_file(folder / "data.txt", "abcdeabcde");
  output_from(program, on_reciter("train", {"--data", folder / "data.txt", "--context", "4", "--steps", "1", "--output",
                                            folder / "run"}));
  output_from(program, {"merge", "--checkpoint", folder / "run", "--output", folder / "merged"});
  output_from(program, {"shard", "--model", folder / "merged", "--dtype", "int8", "--output", folder / "sharded"});
  CHECK(output_from(program, {"generate", "--model", folder / "sharded", "--prompt", "a"}) == "bcde\n");
}

void check_refused(const Words& program, std::string_view message) {
  const Outcome outcome = run(on_reciter("generate", {"--prompt", "a"}), "", "", program);
  CHECK(outcome.status == 1);
  CHECK_MESSAGE(contains(outcome.err, message), outcome.err);
  CHECK(contains(outcome.err, "choose from"));
}

}  // namespace

TEST_CASE("every instruction set that this CPU has gives the reference logits, and trains") {
  const Json report = Json::parse(output_from(with_set(""), {"info", "--json"}));
  CHECK(report.at("instruction_set") == report.at("instruction_sets").at(0));
  for (const std::string& set : report.at("instruction_sets").get<Words>()) check_runs_on(set, with_set(set));
}

TEST_CASE("an unknown instruction set is refused") {
  check_refused(with_set("mmx"), "TENSORSHARD_INSTRUCTION_SET is \"mmx\"");
}

TEST_CASE("the matrix unit can be turned off, and an unknown choice is refused") {
  const Words off{"env", "TENSORSHARD_MATRIX_UNIT=off", TENSORSHARD_PROGRAM};
  const Json unit = Json::parse(output_from(off, {"info", "--json"})).at("matrix_unit");
  CHECK((unit.is_null() || unit.at("state") == "off"));
  check_refused({"env", "TENSORSHARD_MATRIX_UNIT=no", TENSORSHARD_PROGRAM}, "TENSORSHARD_MATRIX_UNIT is \"no\"");
}

TEST_SUITE("emulated" * doctest::skip()) {
  TEST_CASE("an older CPU gets the best set that it has") {
    check_runs_on("avx2", with_set("", "Haswell"));
    check_runs_on("baseline", with_set("", "Nehalem"));
    check_runs_on("baseline", with_set("", "qemu64"));
  }

  TEST_CASE("a set that the CPU lacks is refused") {
    check_refused(with_set("avx512_vnni_bf16", "Haswell"), "this CPU lacks avx512f");
  }
}

}  // namespace cli_test
