#include "cli/conversation.hpp"

#include <algorithm>

#include "cli/input.hpp"
#include "tensorshard/checkpoint/json.hpp"
#include "tensorshard/text/ordered_json.hpp"

namespace cli {

namespace ts = tensorshard;

nlohmann::ordered_json read_ordered_json(const std::string& path) {
  TextInput input(path);
  return ts::detail::parse_ordered_json(ts::detail::standard_json(input.read_all(), input.name()), input.name());
}

nlohmann::ordered_json read_objects(const std::string& path, std::string_view what) {
  nlohmann::ordered_json objects = read_ordered_json(path);
  if (!objects.is_array() || !std::ranges::all_of(objects, &nlohmann::ordered_json::is_object))
    ts::detail::fail<ts::FileError>(path, " must hold an array of ", what, ", each a JSON object");
  return objects;
}

ts::ChatTemplate open_template(const ConversationArguments& arguments, const std::filesystem::path& folder) {
  if (arguments.chat_template.empty()) return ts::ChatTemplate(folder);
  return {folder, TextInput(arguments.chat_template).read_all()};
}

ts::TemplateOptions template_options(const ConversationArguments& arguments) {
  ts::TemplateOptions options{.special_tokens_in_messages = arguments.special_tokens_in_messages};
  if (!arguments.tools.empty()) options.tools = read_objects(arguments.tools, "tools");
  return options;
}

}  // namespace cli
