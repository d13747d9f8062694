// What a command leaves behind when it is stopped, or cannot write.
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "cli/helpers.hpp"
#include "support/samples.hpp"

namespace cli_test {
namespace {

namespace fs = std::filesystem;

struct Outputs : support::ScratchFolder {
  [[nodiscard]] auto count() const { return std::distance(fs::directory_iterator(path()), {}); }

  /// Sends `signal` as soon as the command has made something in this folder. Returns its wait status.
  [[nodiscard]] int interrupt(Words words, int signal) const {
    std::vector<char*> arguments;
    words.insert(words.begin(), TENSORSHARD_PROGRAM);
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    const pid_t child = fork();
    if (child == 0) {
      std::signal(signal, SIG_DFL);
      execv(arguments[0], arguments.data());
      _exit(127);
    }
    int status = 0;
    while (count() == 0) REQUIRE(waitpid(child, &status, WNOHANG) == 0);
    kill(child, signal);
    waitpid(child, &status, 0);
    return status;
  }
};

}  // namespace

TEST_CASE_FIXTURE(Outputs, "a signal ends shard and merge, and leaves nothing") {
  const support::ScratchFolder model;  // Long to write, but with holes in place of its weights.
  support::Sample large = support::sample("llama");
  const size_t rows = 4'000'000;
  large.config["vocab_size"] = rows;
  Json header;
  size_t end = 0;
  for (auto& [name, tensor] : large.tensors) {
    if (name == "lm_head.weight" || name == "model.embed_tokens.weight") tensor.shape[0] = rows;
    const size_t bytes = 2 * tensor.shape[0] * (tensor.shape.size() > 1 ? tensor.shape[1] : 1);
    header[name] = {{"dtype", "BF16"}, {"shape", tensor.shape}, {"data_offsets", {end, end + bytes}}};
    end += bytes;
  }
  const std::uint64_t length = header.dump().size();
  support::write_file(model / "config.json", large.config.dump());
  support::write_file(model / "model.safetensors",
                      std::string(reinterpret_cast<const char*>(&length), sizeof length) + header.dump());
  fs::resize_file(model / "model.safetensors", sizeof length + length + end);

  for (const auto& [command, source] : {std::pair{"shard", "--model"}, {"merge", "--checkpoint"}}) {
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      const int status = interrupt({command, source, model.path(), "--output", path() / "out"}, signal);
      CHECK((WIFSIGNALED(status) && WTERMSIG(status) == signal));
      REQUIRE(count() == 0);
    }
  }
}

TEST_CASE_FIXTURE(Outputs, "a limit on the size of files is an error, which keeps the earlier output") {
  const std::string output = path() / "out";
  for (const Words& command :
       {on_reciter("logits", {"--ids", "1,2,3,4,5,6,7,8", "--output", output}),
        on_reciter("shard", {"--output", output}), Words{"merge", "--checkpoint", reciter(), "--output", output}}) {
    output_of(command);
    const fs::path file = command[0] == "logits" ? output : output + "/config.json";
    support::write_file(file, "earlier");
    const Outcome outcome = run(command, "", "", {"sh", "-c", R"(ulimit -f 4; exec "$0" "$@")", TENSORSHARD_PROGRAM});
    CHECK(outcome.status == 1);
    CHECK(contains(outcome.err, "cannot write"));
    CHECK(support::read_file(file) == "earlier");
    CHECK(count() == 1);
    fs::remove_all(output);
  }
}

TEST_CASE_FIXTURE(Outputs, "merge takes a dtype") {
  output_of({"merge", "--checkpoint", reciter(), "--output", path() / "out", "--dtype", "f16"});
  CHECK(Json::parse(support::read_file(path() / "out/config.json"))["dtype"] == "float16");
  check_error(2, {"merge", "--checkpoint", reciter(), "--output", path() / "out", "--dtype", "int8"}, "--dtype");
}

TEST_CASE_FIXTURE(Outputs, "logits follows a link, keeps permissions, and writes to standard output") {
  support::write_file(path() / "file", "earlier");
  fs::permissions(path() / "file", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("file", path() / "link");
  output_of(on_reciter("logits", {"--ids", "97", "--output", path() / "link"}));
  CHECK(fs::status(path() / "file").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(output_of(on_reciter("logits", {"--ids", "97", "--output", "/dev/stdout"})) ==
        support::read_file(path() / "file"));
  CHECK(count() == 2);
}

}  // namespace cli_test
