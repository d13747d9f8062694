#include "cli/request_fields.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "tensorshard/text/media.hpp"
#include "tensorshard/text/ordered_json.hpp"

namespace cli {
namespace {

using ts::detail::concat;

/// JSON does not tell 3 from 3.0, and spreadsheets and data frames write the latter.
std::optional<std::int64_t> as_integer(const OrderedJson& value, std::int64_t least, std::int64_t most) {
  if (!value.is_number()) return std::nullopt;
  const auto real = value.get<double>();
  if (value.is_number_float() && (real != std::trunc(real) || std::abs(real) > 0x1p53)) return std::nullopt;
  if (value.is_number_unsigned() && std::cmp_greater(value.get<std::uint64_t>(), most)) return std::nullopt;
  const auto whole = value.get<std::int64_t>();
  return whole >= least && whole <= most ? std::optional(whole) : std::nullopt;
}

void read_logit_bias(const Fields& fields, const ts::ModelInfo& model, ts::GenerateOptions& options) {
  const OrderedJson* biases = fields.find("logit_bias");
  if (biases == nullptr) return;
  if (!biases->is_object()) fields.refuse("logit_bias", "must be an object");
  options.logit_bias.clear();
  for (const auto& [key, bias] : biases->get_ref<const OrderedJson::object_t&>()) {
    std::size_t id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size() || id >= model.vocabulary)
      fields.refuse("logit_bias", concat("has the key \"", key, "\", which is no token id below ", model.vocabulary));
    if (!bias.is_number() || std::abs(bias.get<double>()) > 100)
      fields.refuse("logit_bias", "must have numbers from -100 to 100");
    options.logit_bias.push_back({static_cast<ts::TokenId>(id), bias.get<float>()});
  }
}

void read_ends(const Fields& fields, const ts::ModelInfo& model, ts::GenerateOptions& options) {
  constexpr std::size_t most_stops = 64, most_stop_bytes = 1024;
  if (auto stops = fields.texts("stop")) {
    std::erase(*stops, "");  // Clients send one to mean none.
    if (stops->size() > most_stops ||
        std::ranges::any_of(*stops, [](const std::string& stop) { return stop.size() > most_stop_bytes; })) {
      fields.refuse("stop", concat("must be at most ", most_stops, " strings of at most ", most_stop_bytes, " bytes"));
    }
    options.stop = std::move(*stops);
  }
  if (fields.flag("ignore_eos").value_or(false)) options.end_tokens.emplace();
  for (const ts::TokenId id : fields.ids("stop_token_ids").value_or(std::vector<ts::TokenId>())) {
    if (std::cmp_greater_equal(id, model.vocabulary))
      fields.refuse("stop_token_ids", concat("has ", id, ", which is no token id below ", model.vocabulary));
    if (!options.end_tokens) options.end_tokens = model.sampling.end_tokens;
    options.end_tokens->push_back(id);
  }
}

/// Clients that pass a schema as it came from a file send it as a string.
OrderedJson read_schema(const Fields& fields, std::string_view name) {
  const OrderedJson& schema = fields.require(name);
  if (!schema.is_string()) return schema;
  try {
    return ts::detail::parse_ordered_json(schema.get_ref<const std::string&>(), "it", ts::detail::max_quoted_members);
  } catch (const ts::InvalidArgument& error) {
    fields.refuse(name, concat("must be a JSON Schema, but ", error.what()));
  }
}

void read_tool_choice(const Fields& fields, ts::ChatOptions& options) {
  const OrderedJson* choice = fields.find("tool_choice");
  if (choice == nullptr) return;
  if (*choice == "auto") {
    options.tool_choice = ts::ToolChoice::automatic;
  } else if (*choice == "none") {
    options.tool_choice = ts::ToolChoice::none;
  } else if (*choice == "required") {
    options.tool_choice = ts::ToolChoice::required;
  } else {
    const OrderedJson& named = choice->contains("function") ? choice->at("function") : *choice;
    if (!named.contains("name") || !named.at("name").is_string() || named.at("name").get<std::string>().empty())
      fields.refuse("tool_choice", R"(must be "auto", "none" or "required", or name a function)");
    options.required_tool = named.at("name").get<std::string>();
  }
}

}  // namespace

Fields::Fields(const OrderedJson& object, std::string path) : object_(&object), path_(std::move(path)) {
  if (!object.is_object()) throw FieldError(path_, concat(path_.empty() ? "a request" : path_, " must be an object"));
}

const OrderedJson* Fields::find(std::string_view name) const {
  const auto member = object_->find(*asked_.emplace(name).first);
  return member == object_->end() || member->is_null() ? nullptr : &*member;
}

const OrderedJson& Fields::require(std::string_view name) const {
  const OrderedJson* value = find(name);
  if (value == nullptr) refuse(name, "is required");
  return *value;
}

std::optional<bool> Fields::flag(std::string_view name) const {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse(name, "must be true or false");
  return value->get<bool>();
}

std::optional<std::string> Fields::text(std::string_view name) const {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse(name, "must be a string");
  return value->get<std::string>();
}

std::optional<float> Fields::number(std::string_view name, float least, float most) const {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || value->get<double>() < least || value->get<double>() > most)
    refuse(name, concat("must be a number from ", least, " to ", most));
  return value->get<float>();
}

std::optional<std::int64_t> Fields::integer(std::string_view name, std::int64_t least, std::int64_t most) const {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  const std::optional<std::int64_t> whole = as_integer(*value, least, most);
  if (!whole) refuse(name, concat("must be a whole number from ", least, " to ", most));
  return whole;
}

std::optional<std::size_t> Fields::count(std::string_view name, std::size_t least, std::size_t most) const {
  most = std::min<std::size_t>(most, std::numeric_limits<std::int64_t>::max());
  return integer(name, static_cast<std::int64_t>(least), static_cast<std::int64_t>(most));
}

std::optional<std::vector<std::string>> Fields::texts(std::string_view name) const {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  std::vector<std::string> texts;
  for (const OrderedJson& item : *value) {  // A lone string is its own only item.
    if (value->is_object() || !item.is_string()) refuse(name, "must be a string, or an array of strings");
    texts.push_back(item.get<std::string>());
  }
  return texts;
}

std::optional<std::vector<ts::TokenId>> Fields::ids(std::string_view name) const {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  auto ids = as_ids(*value);
  if (!ids) refuse(name, "must be an array of token ids");
  return ids;
}

std::optional<Fields> Fields::object(std::string_view name) const {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  return Fields(*value, concat(path_, path_.empty() ? "" : ".", name));
}

void Fields::refuse(std::string_view name, std::string_view problem) const {
  const std::string field = concat(path_, path_.empty() ? "" : ".", name);
  throw FieldError(field, ts::detail::printable(concat(field, " ", problem)));
}

void Fields::refuse_media() const {
  if (const std::string name = ts::detail::media_member(*object_); !name.empty())
    refuse(name, concat("is given, but ", ts::detail::only_text));
}

std::vector<std::string> Fields::unread() const {
  std::vector<std::string> names;
  for (const auto& [name, value] : object_->get_ref<const OrderedJson::object_t&>()) {
    if (!asked_.contains(name)) names.push_back(name);
  }
  return names;
}

std::optional<std::vector<ts::TokenId>> as_ids(const OrderedJson& value) {
  if (!value.is_array()) return std::nullopt;
  std::vector<ts::TokenId> ids;
  for (const OrderedJson& item : value) {
    const std::optional<std::int64_t> id = as_integer(item, 0, std::numeric_limits<ts::TokenId>::max());
    if (!id) return std::nullopt;
    ids.push_back(static_cast<ts::TokenId>(*id));
  }
  return ids;
}

std::optional<std::size_t> read_max_tokens(const Fields& fields) {
  std::optional<std::size_t> most;
  for (const char* name : {"max_new_tokens", "max_tokens", "max_completion_tokens"}) {
    const OrderedJson* given = fields.find(name);
    if (given != nullptr && *given != -1) most = fields.count(name);  // In llama.cpp, -1 sets no limit.
  }
  return most;
}

void read_sampling(const Fields& fields, const ts::ModelInfo& model, ts::GenerateOptions& options) {
  using Limits = std::numeric_limits<std::int64_t>;
  const auto set = [](std::optional<float>& option, std::optional<float> given) {
    if (given) option = given;
  };
  set(options.temperature, fields.number("temperature", 0, 100));
  set(options.top_p, fields.number("top_p", 0, 1));
  set(options.min_p, fields.number("min_p", 0, 1));
  set(options.repetition_penalty, fields.number("repetition_penalty", 0, 100));
  if (options.repetition_penalty == 0.0F) fields.refuse("repetition_penalty", "must be above 0");
  options.presence_penalty = fields.number("presence_penalty", -2, 2).value_or(options.presence_penalty);
  options.frequency_penalty = fields.number("frequency_penalty", -2, 2).value_or(options.frequency_penalty);
  options.n = fields.count("n", 1, most_choices).value_or(options.n);
  if (const auto beams = fields.count("num_beams", 1, ts::detail::most_beams)) options.beams = beams;
  constexpr float most_penalty = ts::detail::most_length_penalty;
  set(options.length_penalty, fields.number("length_penalty", -most_penalty, most_penalty));
  // In vLLM, -1 keeps all.
  if (const auto top_k = fields.integer("top_k", -1, Limits::max())) options.top_k = std::max<std::int64_t>(*top_k, 0);
  if (const auto seed = fields.integer("seed", Limits::min(), Limits::max())) options.seed = *seed;
  read_logit_bias(fields, model, options);
  read_ends(fields, model, options);
}

void read_response_format(const Fields& fields, ts::ChatOptions& options) {
  ts::ChatOptions given;
  bool any = false;
  const auto read_guides = [&](const Fields& holder, std::string_view json, std::string_view choice) {
    if (holder.find(json) != nullptr) given.schema = read_schema(holder, json), any = true;
    if (auto choices = holder.texts(choice)) {
      if (choices->empty()) holder.refuse(choice, "must not be empty");
      given.choices = std::move(*choices), any = true;
    }
  };
  const auto refuse_unsupported = [](const Fields& holder, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (const OrderedJson* value = holder.find(name); value != nullptr && *value != OrderedJson(""))
        holder.refuse(name, "is not supported: give a JSON Schema or choices");
    }
  };
  read_guides(fields, "guided_json", "guided_choice");
  if (fields.find("json_schema") != nullptr) given.schema = read_schema(fields, "json_schema"), any = true;
  if (const auto outputs = fields.object("structured_outputs")) {
    read_guides(*outputs, "json", "choice");
    if (outputs->flag("json_object").value_or(false)) given.json = any = true;
    refuse_unsupported(*outputs, {"regex", "grammar", "structural_tag"});
  }
  if (const auto format = fields.object("response_format")) {
    const std::string type = format->text("type").value_or("");
    if (type == "json_schema") {
      const Fields described(format->require("json_schema"), "response_format.json_schema");
      given.json = described.find("schema") == nullptr;
      if (!given.json) given.schema = read_schema(described, "schema");
    } else if (type == "json_object") {
      given.json = format->find("schema") == nullptr;  // llama.cpp's clients put one here.
      if (!given.json) given.schema = read_schema(*format, "schema");
    } else if (type != "text") {
      format->refuse("type", R"(must be "text", "json_object" or "json_schema")");
    }
    any = true;
  }
  refuse_unsupported(fields, {"guided_regex", "guided_grammar", "grammar"});
  if (!any) return;
  options.schema = std::move(given.schema);
  options.json = given.json;
  options.choices = std::move(given.choices);
}

void read_chat_options(const Fields& fields, const ts::ModelInfo& model, ts::ChatOptions& options) {
  if (const auto most = read_max_tokens(fields)) options.max_new_tokens = most;
  read_sampling(fields, model, options.sampling);
  read_response_format(fields, options);
  if (const OrderedJson* tools = fields.find("tools")) options.tools = *tools;
  read_tool_choice(fields, options);
  options.parallel_tool_calls = fields.flag("parallel_tool_calls").value_or(options.parallel_tool_calls);
  if (fields.object("chat_template_kwargs")) options.variables.update(fields.require("chat_template_kwargs"));
  if (const auto effort = fields.text("reasoning_effort")) options.variables["reasoning_effort"] = *effort;
}

}  // namespace cli
