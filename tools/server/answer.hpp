// An answer as it grows, in no API's words, and the writers that put it in those.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/failure.hpp"

namespace server {

struct Candidate {
  std::string bytes;  ///< The token's, which need not be whole characters.
  float logprob = 0;
};

struct Score {
  Candidate token;
  std::vector<Candidate> top{};
  bool known = true;  ///< Nothing predicts a prompt's first token.
  size_t offset = 0;  ///< In characters of the choice's text.
};

/// A run of reasoning, a run of content, or one tool call.
struct Block {
  enum class Kind : std::uint8_t { reasoning, content, call };

  Kind kind = Kind::content;
  std::string text{};  ///< For a call, its arguments.
  size_t call = 0;     ///< Counts the calls alone.
  std::string id{}, name{};
};

enum class Ending : std::uint8_t { length, end_token, stop_string, tool_calls };

struct Choice {
  std::vector<Block> blocks;
  std::vector<Score> scores;
  std::optional<Ending> ending;
  std::string stop_string;  ///< The one that ended it.
  size_t reasoning_tokens = 0;
};

struct Usage {
  size_t prompt = 0, cached = 0, completion = 0;
};

/// The sum of the steps so far.
struct Answer {
  std::string id;  ///< Random letters, for each API to put its prefix on.
  std::string model;
  std::int64_t created = 0;
  std::vector<Choice> choices;
  Usage usage;
};

/// What a token, an echoed prompt or the end has added to a choice.
struct Step {
  struct Growth {
    size_t block;
    bool opens;  ///< The block is new, so the one before it is whole.
    std::string text;
  };

  size_t choice = 0;
  bool first = false;
  std::vector<Growth> growths{};
  std::vector<Score> scores{};
  std::optional<Ending> ending{};
};

/// One API's words for one answer: as events while it grows, or whole.
class Writer {
 public:
  virtual ~Writer() = default;

  /// The answer already has the step.
  virtual std::string events(const Answer& answer, const Step& step) = 0;
  virtual std::string last_events(const Answer& answer) = 0;
  virtual std::string failure_event(const Failure& failure) = 0;

  [[nodiscard]] virtual Json whole(const Answer& answer) const = 0;
};

/// For the APIs that have one choice, and announce the start and the end of each of its blocks.
class BlockWriter : public Writer {
 public:
  std::string events(const Answer& answer, const Step& step) final {
    const size_t blocks = answer.choices[0].blocks.size();
    std::string events = step.first ? begin(answer) : "";
    for (const auto& [block, opens, text] : step.growths) {
      if (opens && block > 0) events += close(answer, block - 1);
      if (opens) events += open(answer, block);
      if (!text.empty()) events += grow(answer, block, text);
    }
    if (step.ending && blocks > 0) events += close(answer, blocks - 1);
    return events;
  }

 private:
  virtual std::string begin(const Answer& answer) = 0;
  virtual std::string open(const Answer& answer, size_t block) = 0;
  virtual std::string grow(const Answer& answer, size_t block, const std::string& text) = 0;
  virtual std::string close(const Answer& answer, size_t block) = 0;
};

}  // namespace server
