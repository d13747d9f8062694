// The one parser of replies. It takes a byte at a time, and waits wherever the text so far could become a marker, so
// its result cannot depend on how the text was cut.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/core/strings.hpp"
#include "tensorshard/text/reply/deltas.hpp"
#include "tensorshard/text/reply/expectation.hpp"
#include "tensorshard/text/reply/literal_arguments.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::reply {

class Parser {
 public:
  explicit Parser(std::shared_ptr<const Expectation> expected)
      : expected_(std::move(expected)), deltas_(expected_->most_calls), part_(expected_->first) {
    if (part_ == Part::reasoning || part_ == Part::answer) deltas_.begin_part();
  }

  /// The deltas have no ids.
  std::vector<ReplyDelta> push(std::string_view text, bool last) {
    unread_ += text;
    std::string_view rest = unread_;
    while (!rest.empty()) {
      const Rule* rule = longest_match(rest, last);
      if (rule == nullptr) {
        if (take(rest[0])) rest.remove_prefix(1);
      } else if (rule->marker.size() > rest.size()) {
        break;
      } else if (follow(*rule)) {
        rest.remove_prefix(rule->marker.size());
      }
    }
    unread_.erase(0, unread_.size() - rest.size());
    if (last) finish();
    return deltas_.take();
  }

 private:
  /// Unless the text is the `last`, a marker that it only begins matches too.
  [[nodiscard]] const Rule* longest_match(std::string_view text, bool last) const {
    const Rule* best = nullptr;
    for (const Rule& rule : expected_->rules) {
      if (rule.from != part_ || (best != nullptr && best->marker.size() >= rule.marker.size())) continue;
      if (text.starts_with(rule.marker) || (!last && rule.marker.starts_with(text))) best = &rule;
    }
    return best;
  }

  // Whatever takes text returns false if it has only changed the part, which then gets the same text.

  bool follow(const Rule& rule) {
    if (part_ == Part::literals) {
      literals_.toggle_verbatim();
      add_arguments(literals_.take());
      return true;
    }
    if (part_ == Part::name) {
      const std::string name = tool_named(trimmed(word_));
      if (!is_name(name) || (unmarked_ && !expected_->tools.contains(name))) return give_up();
      begin_call(name);
    }
    if (part_ == Part::value) add_arguments(tagged_.end_value());
    if (rule.to == Part::body) return begin_body();

    const bool closes = part_ == Part::after_call && rule.to != Part::object && rule.to != Part::name;
    if (closes || part_ == Part::value || part_ == Part::reasoning || rule.to == Part::answer) {
      held_.clear();
    } else if (!rule.stays) {
      held_ += rule.marker;
    }
    if (part_ == Part::reasoning || rule.to == Part::header) deltas_.end_message();
    unmarked_ = rule.stays || part_ == Part::answer;
    enter(rule.to);
    return !rule.stays;
  }

  void enter(Part part) {
    part_ = part;
    switch (part) {
      case Part::reasoning:
        deltas_.begin_part();
        break;
      case Part::object:
        object_ = {};
        return;
      case Part::name:
      case Part::key:
        word_.clear();
        return;
      case Part::arguments:
        json_ = {};
        break;
      case Part::literals:
        literals_ = {};
        add_arguments(literals_.take());
        break;
      case Part::value:
        add_arguments(tagged_.begin_value(std::string(trimmed(word_))));
        break;
      case Part::content:
      case Part::after_call:
        end_call();
        break;
      case Part::header:
      case Part::before_key:
        break;
      default:
        return;
    }
    held_.clear();  // Its markers have proved to be markers.
  }

  bool take(char byte) {
    switch (part_) {
      case Part::reasoning:
        deltas_.add_reasoning(byte);
        return true;
      case Part::content:
        deltas_.add_content(byte);
        return true;
      case Part::value:
        deltas_.add_arguments(tagged_.push(byte));
        return true;
      case Part::object:
        return take_of_object(byte);
      case Part::arguments:
        return take_of_arguments(byte);
      case Part::literals:
        return take_of_literals(byte);
      case Part::name:
      case Part::key:
      case Part::id:
        if (word_.size() > max_name_bytes || (!fits_name(byte) && !is_space(byte))) return give_up();
        word_ += byte;
        break;
      case Part::header:
        if (held_.size() > 2 * max_name_bytes) return give_up();
        break;
      default:
        if (is_space(byte)) break;
        if (part_ != Part::start) return give_up();
        part_ = Part::answer;
        return false;
    }
    held_ += byte;
    return true;
  }

  bool take_of_object(char byte) {
    const Step step = object_.push(byte);
    if (step == Step::beyond) {
      if (!in_call_) return give_up();
      if (!trimmed(held_).empty()) release();
      enter(Part::after_call);
      return false;
    }
    held_ += byte;
    if (!in_call_) {
      const std::optional<std::string>& name = object_.name();
      // Without a marker, only a tool's name tells a call from an answer in JSON.
      const bool other = unmarked_ && (object_.is_strange() || (name && !expected_->tools.contains(*name)));
      if (other || (name ? !is_name(*name) : step == Step::last)) {
        give_up();
        return true;
      }
      if (!name || (!object_.has_arguments() && step != Step::last)) return true;
      begin_call(*name);
    }
    if (const std::string arguments = object_.take_arguments(); !arguments.empty()) {
      add_arguments(arguments);
      held_.clear();
    }
    if (step == Step::last) enter(Part::after_call);
    return true;
  }

  bool take_of_arguments(char byte) {
    if (!has_arguments_ && is_space(byte)) return true;
    const Step step = json_.push(byte);
    if (step != Step::beyond) add_arguments({&byte, 1});
    if (step != Step::inside) enter(Part::after_call);
    return step != Step::beyond;
  }

  bool take_of_literals(char byte) {
    const Step step = literals_.push(byte);
    add_arguments(literals_.take());
    if (step != Step::inside) enter(Part::after_call);
    return step != Step::beyond;
  }

  /// Harmony and Kimi put the tools in a namespace.
  [[nodiscard]] std::string tool_named(std::string_view written) const {
    constexpr std::string_view space = "functions.";
    const bool within = written.starts_with(space) && !expected_->tools.contains(std::string(written));
    return std::string(written.substr(within ? space.size() : 0));
  }

  /// A header is such as "<|start|>assistant<|channel|>commentary to=functions.NAME <|constrain|>json".
  bool begin_body() {
    const size_t at = held_.find("to=");
    const std::string rest = at == std::string::npos ? "" : held_.substr(at + 3);
    const std::string_view recipient(rest.begin(), std::ranges::find_if_not(rest, fits_name));
    const std::string name = tool_named(recipient);
    if (name.empty() || is_listed(recipient, "assistant user all")) {
      enter(mentions(held_, "<|channel|>analysis") ? Part::reasoning : Part::content);
    } else if (name == recipient && !expected_->tools.contains(name)) {
      enter(Part::reasoning);  // To a tool that the model knows from its training, such as python.
    } else if (expected_->most_calls == 0) {
      return give_up();
    } else {
      begin_call(name);
      enter(Part::arguments);
    }
    return true;
  }

  void begin_call(std::string_view name) {
    tagged_ = TaggedArguments(member(expected_->tools, std::string(name)));
    deltas_.begin_call(std::string(name));
    in_call_ = true;
    has_arguments_ = false;
    held_.clear();
  }

  void add_arguments(std::string_view text) {
    has_arguments_ = true;
    deltas_.add_arguments(text);
  }

  void end_call() {
    if (std::exchange(in_call_, false) && (!has_arguments_ || tagged_.is_begun())) add_arguments(tagged_.close());
  }

  void release() {
    for (const char byte : std::exchange(held_, {})) deltas_.add_content(byte);
  }

  /// What looked like markers was content.
  bool give_up() {
    end_call();
    release();
    part_ = Part::content;
    return false;
  }

  void finish() {
    if (part_ == Part::value) add_arguments(tagged_.break_off());
    if (part_ == Part::literals) add_arguments(literals_.break_off());
    const bool within_header = part_ == Part::header && (mentions(held_, "<|") || trimmed(held_).starts_with("to="));
    if (!within_header) release();
    deltas_.finish();
  }

  std::shared_ptr<const Expectation> expected_;
  Deltas deltas_;
  Part part_;
  std::string unread_;  // The start of what may be a marker.
  std::string held_;    // What has been read but not passed on. It is content if no call comes of it.
  std::string word_;    // The name or the key.
  CallObject object_;
  JsonValue json_;
  TaggedArguments tagged_;
  LiteralArguments literals_;
  bool unmarked_ = false;  // Whether the object or the name had no marker before it.
  bool in_call_ = false, has_arguments_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::reply
