#include "cli/helpers.hpp"

namespace cli_test {

TEST_CASE("--help lists every command, and each has its own") {
  const std::string overview = output_of({"--help"});
  for (const auto& [command, option] : {std::pair{"generate", "--max-new-tokens"},
                                        {"logits", "--decoder-ids"},
                                        {"tokenize", "--prompt-file"},
                                        {"perplexity", "--context"},
                                        {"bench", "--depth"},
                                        {"plan", "--sharding"},
                                        {"info", "--json"},
                                        {"shard", "--output"},
                                        {"merge", "--checkpoint"}}) {
    INFO(std::string(command));
    CHECK(contains(overview, command));
    CHECK(contains(output_of({command, "--help"}), option));
  }
  CHECK(contains(output_of({"--version"}), "."));
}

TEST_CASE("a mistake of usage exits with 2, and names the option") {
  check_error(2, {}, "--help");
  check_error(2, {"generat"}, "\"generat\" is not a command");
  check_error(2, {"generate", "--ids", "1"}, "--model");
  check_error(2, on_reciter("generate", {}), "--prompt");
  check_error(2, on_reciter("generate", {"--prompt", "a", "--ids", "1"}), "--ids");
  check_error(2, on_reciter("generate", {"--prompt"}), "--prompt");
  check_error(2, on_reciter("logits", {"--ids", "1"}), "--output");
  check_error(2, on_reciter("plan", {"--max-memory", "1G", "--resident", "1"}), "--resident");
  check_error(2, on_reciter("shard", {"--max-memory", "1G", "--output", "saved"}), "--max-memory");
  for (const auto& [option, value] : {std::pair{"--ids", "1,x"},
                                      {"--ids", ""},
                                      {"--ids", "4294967297"},
                                      {"--tp", "0"},
                                      {"--tp", "-1"},
                                      {"--tp", "1.5"},
                                      {"--threads", "99999999999999999999"},
                                      {"--dtype", "int3"},
                                      {"--sharding", "fast"},
                                      {"--chunk", "0"},
                                      {"--cache", "2X"},
                                      {"--max-memory", "nan"},
                                      {"--resident", "-1"},
                                      {"--set", "a"},
                                      {"--temperature", "hot"},
                                      {"--top-k", "-1"},
                                      {"--max-new-tokens", "-1"},
                                      {"--unknown", "1"}}) {
    check_error(2, on_reciter("generate", {"--ids", "1", option, value}), option);
  }
}

TEST_CASE("a failure exits with 1, and names its cause") {
  check_error(1, {"generate", "--model", "./absent", "--ids", "1"}, "./absent does not exist");
  check_error(1, on_reciter("generate", {"--ids", "260"}), "token id 260");
  check_error(1, on_reciter("generate", {"--ids", "-1"}), "token id -1");
  check_error(1, on_reciter("generate", {"--prompt", ""}), "no tokens");
  check_error(1, on_reciter("generate", {"--prompt", "\xFF"}), "UTF-8");
  check_error(1, on_reciter("generate", {"--prompt-file", "absent.txt"}), "absent.txt");
  check_error(2, on_reciter("generate", {"--ids", "1", "--top-p", "2"}), "top-p");
  check_error(1, on_reciter("generate", {"--ids", "1", "--cache", "1K"}), "cache");
  check_error(1, on_reciter("generate", {"--ids", "1", "--set", "vocab_size=9"}), "[9, 260]");
  check_error(1, on_reciter("plan", {"--tp", "2", "--ep", "3"}), "expert groups");
  check_error(1, on_reciter("logits", {"--ids", "1", "--output", "absent/l.npy"}), "absent/l.npy");
  check_error(1, on_reciter("logits", {"--ids", "1", "--decoder-ids", "1", "--output", "l.npy"}), "--decoder-ids");
  check_error(1, on_reciter("perplexity", {"--file", "-"}), "two or more tokens");
  check_error(1, {"merge", "--checkpoint", "absent", "--output", "merged"}, "absent");
}

TEST_CASE("a hub name that is not cached says why it cannot be fetched") {
  for (const char* mention : {"openai-community/gpt2", "HF_HUB_OFFLINE"}) {
    check_error(1, {"generate", "--model", "openai-community/gpt2", "--prompt", "a"}, mention);
  }
}

TEST_CASE("output that cannot be written is a failure") {
  const Outcome outcome = run(on_reciter("generate", {"--prompt", "a"}), "", ">/dev/full");
  CHECK(outcome.status == 1);
  CHECK(outcome.err.starts_with("error: cannot write to standard output"));
}

}  // namespace cli_test
