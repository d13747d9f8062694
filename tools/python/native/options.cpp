#include "python/native/options.hpp"

#include <array>

#include "cli/sizes.hpp"
#include "compiled/catalog.hpp"
#include "compiled/devices.hpp"
#include "tensorshard/text/ordered_json.hpp"

namespace python {
namespace {

/// The members of an object, each as NAME=VALUE.
std::vector<std::string> read_assignments(const Fields& fields, std::string_view name) {
  std::vector<std::string> assignments;
  const std::optional<Fields> members = fields.object(name);
  if (!members) return assignments;
  for (const std::string& key : members->unread()) {
    if (key.empty() || key.find('=') != std::string::npos)
      fields.refuse(name, "must have keys that are not empty and have no \"=\"");
    assignments.push_back(concat(key, "=", members->text(key).value_or("")));
  }
  return assignments;
}

void read_layout(const Fields& fields, ts::Options& options) {
  constexpr size_t most_threads = 4096;
  options.ranks = fields.count("ranks", 1, most_threads).value_or(0);
  options.threads = fields.count("threads", 1, most_threads).value_or(0);
  options.expert_groups = fields.count("expert_groups", 1).value_or(options.expert_groups);
  if (read_choice(fields, "sharding", {"exact", "megatron"}) == 1U) options.sharding = ts::Sharding::megatron;
  if (const Json* given = fields.find("shares")) {
    const std::optional<cli::Ids> shares = cli::as_ids(*given);
    if (!shares) fields.refuse("shares", "must be a list of whole numbers");
    options.shares.assign(shares->begin(), shares->end());
  }
}

void read_memory(const Fields& fields, ts::Options& options) {
  options.chunk = fields.count("chunk", 1).value_or(options.chunk);
  options.cache_bytes = read_size(fields, "cache_bytes");
  options.max_memory = read_size(fields, "max_memory");
  options.resident_layers = fields.count("resident_layers");
  options.scratch_folder = fields.text("scratch_folder").value_or("");
  options.plain_bf16 = fields.flag("plain_bf16").value_or(false);
}

void read_device(const Fields& fields, ts::Device& device) {
  compiled::choose_device(fields.text("device").value_or("cpu"), device);
  device.layers = fields.count("device_layers");
  if (const auto place = read_choice(fields, "experts_on", {"device", "cpu"}))
    device.experts = std::array{ts::ExpertPlace::device, ts::ExpertPlace::cpu}[*place];
  device.memory = read_size(fields, "device_memory");
}

}  // namespace

Json parse_options(const std::string& text) { return ts::detail::parse_ordered_json(text, "an argument"); }

std::optional<size_t> read_choice(const Fields& fields, std::string_view name,
                                  std::initializer_list<std::string_view> choices) {
  const std::optional<std::string> given = fields.text(name);
  if (!given) return std::nullopt;
  std::string known;
  for (const std::string_view& choice : choices) {
    if (choice == *given) return &choice - choices.begin();
    known += concat(known.empty() ? "\"" : &choice + 1 == choices.end() ? " or \"" : ", \"", choice, "\"");
  }
  fields.refuse(name, concat("must be ", known, ", not \"", *given, "\""));
}

std::uint64_t read_size(const Fields& fields, std::string_view name) {
  const Json* size = fields.find(name);
  if (size == nullptr) return 0;
  const auto bytes = cli::size_in(size->is_string() ? size->get<std::string>() : size->dump());
  if (!bytes) ts::detail::fail<ts::InvalidArgument>(name, ": ", size->dump(), " ", cli::not_a_size);
  return *bytes;
}

cli::ModelArguments read_model(const Fields& fields) {
  cli::ModelArguments model;
  model.model = fields.text("model").value_or("");
  if (model.model.empty()) fields.refuse("model", "must be a folder, a GGUF file, or a name on the hub");
  model.revision = fields.text("revision").value_or("");
  model.dtype = fields.text("dtype").value_or("");
  if (!model.dtype.empty()) compiled::kernels(model.dtype);  // So that a wrong name does not cost a download.
  model.matrix_dtypes = read_assignments(fields, "matrix_dtypes");
  model.int8_cache = read_choice(fields, "cache_dtype", {"int8"}).has_value();
  model.draft = fields.text("draft").value_or(model.draft);
  model.adapters = read_assignments(fields, "adapters");
  if (const auto adapter = fields.text("adapter")) model.adapters.push_back(*adapter);

  read_layout(fields, model.options);
  read_memory(fields, model.options);
  read_device(fields, model.options.device);
  if (const auto task = read_choice(fields, "task", {"generate", "embed", "classify"}))
    model.options.task = std::array{ts::Task::generate, ts::Task::embed, ts::Task::classify}[*task];
  if (const std::optional<Fields> overrides = fields.object("overrides")) {
    for (const std::string& key : overrides->unread())
      model.options.overrides.emplace_back(key, fields.require("overrides").at(key).dump());
  }
  return model;
}

ts::ChatOptions read_generation(const Fields& fields, const ts::ModelInfo& model) {
  ts::ChatOptions options;
  cli::read_chat_options(fields, model, options);  // Those that a request names as the library does.
  if (const Json* schema = fields.find("schema")) options.schema = *schema;
  options.json = fields.flag("json").value_or(false);
  if (auto choices = fields.texts("choices")) {
    if (choices->empty()) fields.refuse("choices", "must not be empty");
    options.choices = std::move(*choices);
  }
  options.required_tool = fields.text("required_tool").value_or(options.required_tool);
  if (fields.object("variables")) options.variables.update(fields.require("variables"));
  options.special_tokens_in_messages = fields.flag("special_tokens_in_messages").value_or(false);

  ts::GenerateOptions& sampling = options.sampling;
  sampling.end_tokens = fields.ids("end_tokens");
  sampling.max_length = fields.count("max_length", 1);
  sampling.logprobs = fields.count("logprobs");
  sampling.prompt_logprobs = fields.count("prompt_logprobs");
  sampling.adapter = fields.text("adapter").value_or("");
  sampling.beams = fields.count("beams", 1, ts::detail::most_beams);
  using Stop = ts::EarlyStopping;
  if (const auto rule = read_choice(fields, "early_stopping", {"when_full", "heuristic", "never"}))
    sampling.early_stopping = std::array{Stop::when_full, Stop::heuristic, Stop::never}[*rule];
  ts::detail::check_options(sampling);
  return options;
}

}  // namespace python
