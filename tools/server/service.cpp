#include "server/service.hpp"

#include "cli/console.hpp"
#include "server/failure.hpp"
#include "tensorshard/text/generate_text.hpp"
#include "tensorshard/text/token_bytes.hpp"

namespace server {
namespace {

/// The model's, unless the whole cache holds less.
size_t context_of(ts::Engine& engine) {
  const size_t own = engine.info().position_limit != 0 ? engine.info().position_limit : engine.info().context;
  const size_t cached = backend_of(engine).room().cache_positions;
  if (cached < own) cli::warn(concat("the cache holds only ", cached, " of the model's context of ", own, " tokens"));
  return own == 0 ? cached : std::min(own, cached);
}

}  // namespace

TextParts::TextParts(const std::filesystem::path& folder, const cli::ConversationArguments& arguments, bool generates) {
  const bool demanded = !arguments.chat_template.empty();
  try {
    if (demanded || ts::Tokenizer::exists_in(folder)) {
      tokenizer.emplace(folder);
      if (generates) constraints.emplace(*tokenizer);
      if (demanded || (generates && ts::ChatTemplate::exists_in(folder)))
        chat.emplace(*tokenizer, cli::open_template(arguments, folder));
    }
  } catch (const ts::Error& error) {
    if (demanded) throw;
    cli::warn(error.what());
  }
  if (!generates) why_no_chat = "the model does not chat";
  if (chat || !generates) return;
  why_no_chat = tokenizer
                    ? "the model has no usable chat template: use /v1/completions, or serve it with --chat-template"
                    : "the model has no usable tokenizer: use /v1/completions with prompts of token ids";
  cli::warn(why_no_chat);
}

Service::Service(ts::Engine& engine, const std::filesystem::path& folder, TextParts text,
                 const cli::ServeArguments& arguments)
    : name(arguments.name),
      model(engine.info()),
      generates(model.task == ts::Task::generate && model.audio_frames == 0),
      most_choices(arguments.scheduler.max_waiting),
      special_tokens_in_messages(arguments.conversation.special_tokens_in_messages),
      scheduler(generates ? std::make_unique<ts::Scheduler>(engine, arguments.scheduler) : nullptr),
      turns(arguments.scheduler.max_waiting),
      encoding(model.task == ts::Task::generate
                   ? nullptr
                   : std::make_unique<EncoderQueue>(engine, folder, turns, metrics, arguments.scheduler.max_waiting)),
      speech(model.audio_frames == 0 ? nullptr : std::make_unique<Speech>(engine, folder)),
      context(!encoding                     ? context_of(engine)
              : encoder().max_tokens() != 0 ? encoder().max_tokens()
                                            : ts::detail::max_document_bytes),
      text_(std::move(text)) {}

void Service::run() {
  generates ? scheduler->run() : turns.run();
  if (speech) speech->dismiss_followers();
}

bool Service::can(Ability ability) const {
  if (ability == Ability::transcribe) return speech != nullptr;
  if (ability == Ability::generate) return generates;
  if (ability == Ability::embed) return model.task == ts::Task::embed;
  if (ability == Ability::classify) return model.task == ts::Task::classify;
  return ability == Ability::any || (model.head == ts::HeadKind::text && model.labels.size() == 1);
}

ts::SchedulerStatistics Service::statistics() const {
  return generates  ? scheduler->statistics()
         : encoding ? encoding->statistics()
                    : ts::SchedulerStatistics{.waiting = turns.waiting()};
}

const ts::Tokenizer& Service::tokenizer(const char* field) const {
  if (!text_.tokenizer) throw FieldError(field, concat(field, " needs a tokenizer, which the model lacks"));
  return *text_.tokenizer;
}

const ts::Chat& Service::chat() const {
  if (!text_.chat) throw FieldError("messages", text_.why_no_chat);
  return *text_.chat;
}

ts::Constraint Service::constraint(const Fields& request) const {
  ts::ChatOptions format;
  cli::read_response_format(request, format);
  try {
    const auto grammar = ts::detail::content_grammar(format);
    if (!grammar) return {};
    if (!text_.constraints) throw ts::InvalidArgument("a constraint needs a tokenizer, which the model lacks");
    return ts::detail::grammar::compile(*text_.constraints, *grammar);
  } catch (const ts::InvalidArgument& error) {
    throw FieldError("response_format", error.what());
  }
}

ts::detail::Detokenizers Service::detokenizers(std::vector<std::string> markers) const {
  return text_.tokenizer ? ts::detail::detokenizers(*text_.tokenizer, std::move(markers)) : nullptr;
}

std::string Service::text_of(const Ids& ids) const {
  return text_.tokenizer ? text_.tokenizer->decode(ids, false) : "";
}

std::string Service::bytes_of(ts::TokenId id) const {
  return text_.tokenizer ? ts::detail::token_bytes(*text_.tokenizer, id) : concat("token_id:", id);
}

size_t Service::room_after(const Ids& prompt) const { return context - (model.has_encoder ? 1 : prompt.size()); }

void Service::check_ids(const Ids& ids, const char* field) const {
  for (const ts::TokenId id : ids) {
    if (std::cmp_greater_equal(id, model.vocabulary))
      throw FieldError(field, concat(field, " has ", id, ", which is no token id below ", model.vocabulary));
  }
}

void Service::check_prompt(const Ids& prompt, bool continued, const char* field) const {
  if (prompt.empty()) throw FieldError(field, concat(field, " has no tokens"));
  if (prompt.size() > context || (continued && room_after(prompt) == 0)) {
    // Clients look for OpenAI's or Anthropic's phrase, to know that they must shorten the conversation.
    throw Failure(
        400,
        concat("the prompt is too long: ", prompt.size(), " tokens, but the model's maximum context length is ",
               context, generates ? " tokens, the answer included" : " tokens"),
        field, "context_length_exceeded");
  }
  check_ids(prompt, field);
}

void Service::warn_once(std::string_view message) {
  const std::scoped_lock lock(mutex_);
  if (warnings_.emplace(message).second) cli::warn(message);
}

std::string token_name(const std::string& bytes) {
  std::string_view rest = bytes;
  while (!rest.empty() && ts::detail::character_bytes(rest) > 0) rest.remove_prefix(ts::detail::character_bytes(rest));
  return rest.empty() ? bytes : "bytes:" + ts::detail::escape_controls(bytes);
}

}  // namespace server
