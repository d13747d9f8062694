// The commands that Python runs as the command line does.
#include <utility>

#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/program.hpp"
#include "python/native/hosted.hpp"
#include "python/native/options.hpp"

namespace python {
namespace {

SharedCall start_command(Ranks ranks, std::function<Outcome()> command, bool paced = false) {
  auto call = std::make_shared<Call>(paced);
  start_hosted(call, ranks, [command = std::move(command)] {
    Outcome outcome = command();
    cli::job().barrier();  // So that all ranks hear of a failure, and none returns before the files are written.
    return outcome;
  });
  return call;
}

std::string read_path(const Fields& fields, std::string_view name) {
  std::string path = fields.text(name).value_or("");
  if (path.empty()) fields.refuse(name, "must name a folder");
  return path;
}

cli::ShardArguments read_shard(const Fields& fields) {
  cli::ShardArguments arguments;
  arguments.output = read_path(fields, "output");
  const Json* calibrate = fields.find("calibrate");
  if (calibrate != nullptr && calibrate->is_string()) arguments.data.file = calibrate->get<std::string>();
  arguments.calibrate = !arguments.data.file.empty() || fields.flag("calibrate").value_or(false);
  for (const char* name : {"size", "tokens", "format", "column"}) {
    if (!arguments.calibrate && fields.find(name) != nullptr) fields.refuse(name, "needs calibrate");
  }
  arguments.calibration.size = read_size(fields, "size");
  arguments.calibration.tokens = fields.count("tokens", 1).value_or(arguments.calibration.tokens);
  read_choice(fields, "format", {"text", "json", "csv"});
  arguments.data.format = fields.text("format").value_or("");
  arguments.data.column = fields.text("column").value_or("");
  return arguments;
}

}  // namespace

SharedCall find_tokenizer(const std::string& options) {
  return start_command({.alone = true}, [model = read_model(Fields(parse_options(options)))]() -> Outcome {
    return {dump(cli::find_model(model, {.weights = false, .tokenizer = true}).string())};
  });
}

SharedCall shard(const std::string& options, Communicator communicator) {
  const Json object = parse_options(options);
  const Fields fields(object);
  return start_command({.communicator = communicator}, [model = read_model(fields), arguments = read_shard(fields)] {
    cli::check_ranks("ranks", model.options.ranks);
    cli::shard(cli::with_adapters(model), arguments);
    return Outcome();
  });
}

SharedCall merge(const std::string& options, Communicator communicator) {
  const Json object = parse_options(options);
  const Fields fields(object);
  read_choice(fields, "dtype", {"f32", "bf16", "f16"});
  const cli::MergeArguments arguments{read_path(fields, "checkpoint"), read_path(fields, "output"),
                                      fields.text("tag").value_or(""), fields.text("dtype").value_or(""),
                                      fields.texts("adapter").value_or(std::vector<std::string>())};
  return start_command({.communicator = communicator}, [arguments] {
    cli::merge(arguments);
    return Outcome();
  });
}

SharedCall run_command(std::vector<std::string> arguments, Communicator communicator, bool paced) {
  auto command = [arguments = std::move(arguments)] {
    std::vector<const char*> words{"tensorshard"};
    for (const std::string& argument : arguments) words.push_back(argument.c_str());
    cli::run_hosted(static_cast<int>(words.size()), words.data());
    return Outcome();
  };
  return start_command({.communicator = communicator}, std::move(command), paced);
}

}  // namespace python
