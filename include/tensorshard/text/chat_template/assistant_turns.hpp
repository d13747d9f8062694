// Which bytes of a rendered conversation the assistant wrote, for a template that does not mark them.
//
// A turn starts where the prompt for it ends, and ends where the conversation up to it does. Some templates write a
// turn differently once others follow, by dropping its reasoning, say. Such a turn is found by rendering stand-ins.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

struct Prompt {
  std::string text;
  std::vector<Range> quoted;     ///< What came from the conversation.
  std::vector<Range> generated;  ///< What the template marks as the assistant's.
};

class AssistantTurns {
 public:
  using Messages = nlohmann::ordered_json;
  using Render = FunctionRef<Prompt(const Messages& messages, bool add_generation_prompt)>;

  /// `whole` is what `render` gives for all the `messages`. Where nothing closes a turn, as with GLM, a model stops by
  /// opening the next message. Then a turn takes the first byte of that, and `whole` gains an opening after its last.
  static std::vector<Range> of(const Messages& messages, Prompt& whole, Render render) {
    if (!whole.generated.empty()) return whole.generated;
    const AssistantTurns turns(messages, whole, render);
    std::vector<Range> found;
    for (size_t index = 0; index < messages.size(); ++index) {
      const auto role = messages[index].find("role");
      if (role == messages[index].end() || *role != "assistant") continue;
      const size_t start = turns.start_of(index);
      found.push_back({start, std::max(start, turns.end_of(index, start))});
      const std::string opening = turns.opening_after(index);
      const bool calls = !messages[index].value("tool_calls", Messages()).empty();
      if (index + 1 == messages.size() && !calls) whole.text += opening;
      if (!opening.empty() && found.back().last < whole.text.size()) ++found.back().last;
    }
    return found;
  }

 private:
  static constexpr std::string_view mark = "\U000F0000";  // For private use, so no template reads anything into it.

  AssistantTurns(const Messages& messages, const Prompt& whole, Render render)
      : messages_(messages), whole_(whole), render_(render) {}

  static size_t shared_start(std::string_view a, std::string_view b) {
    return static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  }

  static Messages stand_in(std::string_view role) { return {{"role", role}, {"content", mark}}; }

  /// The first `count` messages, and then `more`. Nothing if the template refuses them.
  [[nodiscard]] std::optional<Prompt> rendered(size_t count, const std::vector<Messages>& more = {},
                                               bool prompts = false) const {
    Messages part(messages_.begin(), messages_.begin() + static_cast<std::ptrdiff_t>(count));
    for (const Messages& message : more) part.push_back(message);
    try {
      return render_(part, prompts);
    } catch (const InvalidArgument&) {
      return std::nullopt;
    }
  }

  [[noreturn]] static void refuse(size_t index) {
    fail<InvalidArgument>("the chat template does not show which text is that of messages[", index,
                          "]: give a template of your own, with {% generation %} around the assistant's turns");
  }

  /// What a user's message would start with after this turn, or nothing if the turn is closed.
  [[nodiscard]] std::string opening_after(size_t index) const {
    const auto last = rendered(index, {stand_in("assistant")});
    if (!last || !last->text.ends_with(mark)) return {};
    const auto inner = rendered(index, {stand_in("assistant"), stand_in("user")});
    if (!inner) return {};
    const size_t first = inner->text.find(mark), second = inner->text.rfind(mark);
    return first < second ? inner->text.substr(first + mark.size(), second - first - mark.size()) : "";
  }

  [[nodiscard]] size_t start_of(size_t index) const {
    if (const std::optional<Prompt> prompt = rendered(index, {}, /*prompts=*/true)) {
      const size_t shared = shared_start(prompt->text, whole_.text);
      if (prompt->quoted.empty() || prompt->quoted.back().last <= shared) return shared;
    }
    std::vector<Messages> rest(messages_.begin() + static_cast<std::ptrdiff_t>(index), messages_.end());
    rest[0]["content"] = mark;
    const std::optional<Prompt> other = rendered(index, rest);
    if (!other || other->text == whole_.text) refuse(index);
    return shared_start(other->text, whole_.text);
  }

  [[nodiscard]] size_t end_of(size_t index, size_t start) const {
    if (const auto so_far = rendered(index + 1); so_far && whole_.text.starts_with(so_far->text))
      return so_far->text.size();

    // What closes a turn, whether or not another follows, comes after the last of its own text.
    const auto last = rendered(index, {stand_in("assistant")}),
               inner = rendered(index, {stand_in("assistant"), stand_in("user")});
    const auto answered = rendered(index + 1, {stand_in("user")});
    if (!last || !inner || last->text.find(mark) == std::string::npos || inner->text.find(mark) == std::string::npos)
      refuse(index);
    const auto after_mark = [](const Prompt& prompt) {
      return std::string_view(prompt.text).substr(prompt.text.find(mark) + mark.size());
    };
    std::string_view closing = after_mark(*last).substr(0, shared_start(after_mark(*last), after_mark(*inner)));
    if (const size_t tag = closing.rfind('<'); tag > 0 && closing.find('>', tag) == std::string_view::npos)
      closing = closing.substr(0, tag);  // Two tags that only start alike, as in Phi's.
    const size_t limit = answered ? shared_start(answered->text, whole_.text) : start;
    for (const Range quotation : whole_.quoted) {
      if (quotation.first < limit) start = std::max(start, quotation.last);
    }
    const size_t found = whole_.text.find(closing, start);
    if (found == std::string::npos) refuse(index);
    return found + closing.size();
  }

  const Messages& messages_;
  const Prompt& whole_;
  Render render_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
