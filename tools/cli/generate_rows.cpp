// `generate --input`: one thread reads rows and submits them, while the main thread runs the scheduler and prints.
#include <future>
#include <tuple>

#include "cli/input.hpp"
#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/prompter.hpp"
#include "cli/row_printer.hpp"
#include "tensorshard/checkpoint/json.hpp"
#include "tensorshard/text/ordered_json.hpp"
#include "tensorshard/text/translation.hpp"

namespace cli {
namespace {

using ts::detail::concat;

OrderedJson parse_row(const std::string& line) {
  const std::string text = ts::detail::standard_json(line.substr(0, line.find('\n')), "the row");
  return ts::detail::parse_ordered_json(text, "the row");
}

/// Turns lines into requests.
class RowFeeder {
 public:
  RowFeeder(const GenerateArguments& arguments, ts::ChatOptions defaults, const std::filesystem::path& folder,
            const std::optional<ts::Tokenizer>& tokenizer, const ts::ModelInfo& model, ts::Scheduler& scheduler,
            RowPrinter& printer)
      : arguments_(arguments),
        defaults_(std::move(defaults)),
        prompter_(tokenizer, model,
                  [&arguments, folder] { return open_template(arguments.answer.conversation, folder); }),
        model_(model),
        scheduler_(scheduler),
        printer_(printer) {
    defaults_.sampling.on_warning = [&printer](std::string_view message) { printer.warn_once(message); };
  }

  void feed(TextInput& input) {
    std::uint64_t bytes = 0;
    bool first = true;
    for (size_t number = 1; !input.peek().empty(); ++number) {
      const std::string line = input.read_line();
      bytes += line.size();
      const size_t start = line.find_first_not_of(" \t\n");
      if (start == std::string::npos) continue;
      if (std::exchange(first, false) && (line[start] == '[' || line.substr(start) == "{\n"))
        ts::detail::fail<ts::FileError>(input.name(), " is not JSON Lines, which has one whole object on each line");
      submit(line, {.line = number, .bytes_read = bytes});
    }
    if (first) ts::detail::fail<ts::FileError>(input.name(), " has no rows");
  }

 private:
  void submit(const std::string& line, OpenRow row) {
    Prompt prompt;
    try {
      const OrderedJson object = parse_row(line);
      const Fields fields(object);
      if (const OrderedJson* id = fields.find("id")) row.id = *id;
      prompt = read_row(fields);
      for (const std::string& name : fields.unread())
        printer_.warn_once(concat("the column \"", name, "\" is ignored"));
    } catch (const ts::Error& error) {
      return printer_.refuse(printer_.open(std::move(row)), error.what());
    }
    row.completions.resize(row.weight = row.unfinished = prompt.options.n);
    row.turn = std::move(prompt.turn);
    OpenRow& open = printer_.open(std::move(row));
    prompt.options.on_completion = [&printer = printer_, &open](size_t, const ts::Completion& completion) {
      printer.complete(open, completion);
    };
    try {
      scheduler_.submit(prompt.ids, std::move(prompt.options), {}, std::move(prompt.text));
    } catch (const ts::Cancelled&) {
      throw;
    } catch (const ts::Error& error) {
      printer_.refuse(open, error.what());
    }
  }

  Prompt read_row(const Fields& fields) {
    const OrderedJson *given = fields.find("prompt"), *messages = fields.find("messages");
    if (given == nullptr && messages == nullptr) fields.refuse("prompt", "or messages is required");
    if (given != nullptr && messages != nullptr) fields.refuse("prompt", "and messages exclude each other");

    fields.refuse_media();
    ts::ChatOptions options = defaults_;
    read_chat_options(fields, model_, options);
    if (const OrderedJson* schema = fields.find("schema")) options.schema = *schema;
    if (const OrderedJson* logprobs = fields.find("logprobs"); logprobs != nullptr && logprobs->is_boolean()) {
      options.sampling.logprobs =
          *logprobs == true ? std::optional(fields.count("top_logprobs").value_or(0)) : std::nullopt;
    } else if (logprobs != nullptr) {
      options.sampling.logprobs = fields.count("logprobs");
    }

    if (messages != nullptr || (arguments_.chat && given->is_string())) {
      const OrderedJson all =
          messages != nullptr ? *messages : OrderedJson(std::vector<ts::Message>{{"user", given->get<std::string>()}});
      return prompter_.of_messages(with_opening(arguments_.answer, all), options);
    }
    if (!options.tools.empty() || arguments_.answer.system)
      printer_.warn_once("a row with a prompt has no tools and no system message, unless --chat is given");
    const ts::Languages languages{fields.text("source_language").value_or(arguments_.source_language),
                                  fields.text("target_language").value_or(arguments_.target_language)};
    return prompter_.of_prompt(*given, options, languages, arguments_.prompts.split_special_tokens);
  }

  const GenerateArguments& arguments_;
  ts::ChatOptions defaults_;
  Prompter prompter_;
  const ts::ModelInfo& model_;
  ts::Scheduler& scheduler_;
  RowPrinter& printer_;
};

}  // namespace

void generate_rows(const ModelArguments& model, const GenerateArguments& arguments) {
  ts::ChatOptions defaults = read_options(arguments.answer);
  std::optional<TextInput> input;
  if (job().rank() == 0) input.emplace(arguments.input, true);
  const std::filesystem::path folder = find_model(model, {.tokenizer = true});
  const ts::Languages languages{arguments.source_language, arguments.target_language};
  const auto tokenizer =
      open_tokenizer(folder, arguments.chat || !languages.source.empty() || !languages.target.empty());
  if (tokenizer) std::ignore = ts::Translation(*tokenizer, languages);  // So that a wrong code fails once, and at once.
  warn_of_adapter_templates(model, arguments.answer.conversation, folder);
  if (arguments.chat) open_template(arguments.answer.conversation, folder);  // So that it fails once, and at once.
  ts::Engine engine = open_model(model, folder);

  RowPrinter printer(tokenizer ? &*tokenizer : nullptr, size_of_file(arguments.input));
  // Its count of those waiting is a step old.
  ts::Scheduler scheduler(engine, {.max_waiting = 2 * most_open_completions, .step_tokens = 0});
  if (!input) return scheduler.run();

  RowFeeder feeder(arguments, std::move(defaults), folder, tokenizer, engine.info(), scheduler, printer);
  std::future<void> feeding = std::async(std::launch::async, [&] {
    const std::unique_ptr<ts::Scheduler, void (*)(ts::Scheduler*)> stop(&scheduler, [](auto* it) { it->stop(); });
    std::exception_ptr unreadable;
    try {
      feeder.feed(*input);
    } catch (const ts::FileError&) {
      unreadable = std::current_exception();  // The rows before the damage still get their results.
    }
    printer.close(unreadable);
  });
  scheduler.run();
  feeding.get();
}

}  // namespace cli
