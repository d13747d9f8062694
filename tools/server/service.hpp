// The model that is served, as the routes see it.
#pragma once

#include <ctime>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "server/arguments.hpp"
#include "server/encoder_queue.hpp"
#include "server/json.hpp"
#include "server/metrics.hpp"
#include "server/speech.hpp"
#include "tensorshard/text/constraints.hpp"

namespace server {

/// A model may lack any of these, and is then served as far as it can be.
struct TextParts {
  /// Warns of what is missing or unusable, but throws if that is a template which the arguments name.
  TextParts(const std::filesystem::path& folder, const cli::ConversationArguments& arguments, bool generates);

  std::optional<ts::Tokenizer> tokenizer;
  std::optional<ts::Constraints> constraints;
  std::optional<ts::Chat> chat;
  std::string why_no_chat;
};

/// What a route asks of the model.
enum class Ability : std::uint8_t { any, generate, embed, classify, rerank, transcribe };

/// Any thread may use it. What it refuses, it blames on the request's `field`.
class Service {
 public:
  Service(ts::Engine& engine, const std::filesystem::path& folder, TextParts text,
          const cli::ServeArguments& arguments);

  /// On the engine's thread, until `stop`.
  void run();
  void stop() { generates ? scheduler->stop() : turns.stop(); }

  [[nodiscard]] bool can(Ability ability) const;
  [[nodiscard]] ts::SchedulerStatistics statistics() const;
  [[nodiscard]] const ts::TextEncoder& encoder() const { return encoding->encoder(); }

  [[nodiscard]] const ts::Tokenizer& tokenizer(const char* field) const;
  [[nodiscard]] const ts::Chat& chat() const;
  /// What the request's response_format asks for.
  [[nodiscard]] ts::Constraint constraint(const Fields& request) const;

  /// These two are empty without a tokenizer.
  [[nodiscard]] ts::detail::Detokenizers detokenizers(std::vector<std::string> markers) const;
  [[nodiscard]] std::string text_of(const Ids& ids) const;
  /// As "token_id:7" without a tokenizer.
  [[nodiscard]] std::string bytes_of(ts::TokenId id) const;

  [[nodiscard]] size_t room_after(const Ids& prompt) const;
  void check_ids(const Ids& ids, const char* field) const;
  void check_prompt(const Ids& prompt, bool continued, const char* field) const;

  /// For whoever runs the server, of what every request of a kind would bring up again.
  void warn_once(std::string_view message);

  const std::string name;
  const ts::ModelInfo model;
  const std::time_t started = std::time(nullptr);
  const bool generates;
  const size_t most_choices;  ///< Of one request.
  const bool special_tokens_in_messages;
  Metrics metrics;
  const std::unique_ptr<ts::Scheduler> scheduler;  ///< If it `generates`.
  Turns turns;                                     ///< If not.
  const std::unique_ptr<EncoderQueue> encoding;    ///< If it embeds or classifies.
  const std::unique_ptr<Speech> speech;            ///< If it hears.
  const size_t context;                            ///< The most tokens of a prompt and its completion together.

 private:
  TextParts text_;
  std::mutex mutex_;
  std::set<std::string, std::less<>> warnings_;
};

/// A token that is not whole characters is spelled as "bytes:\xe4\xbd", so that no two look alike.
std::string token_name(const std::string& bytes);

}  // namespace server
