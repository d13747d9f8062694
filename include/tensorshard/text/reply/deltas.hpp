// Collects what the parser finds as deltas, without the white space that only sets the parts of a reply apart.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/chat_messages.hpp"
#include "tensorshard/text/reply/call_object.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::reply {

class Deltas {
 public:
  /// Calls beyond `most_calls` are dropped.
  explicit Deltas(size_t most_calls) : most_calls_(most_calls) {}

  void add_reasoning(char byte) {
    if (is_space(byte)) {
      if (has_reasoning_ && !follows_reasoning_) reasoning_space_ += byte;
      return;
    }
    if (std::exchange(follows_reasoning_, false)) reasoning_space_ = paragraph_break;
    has_reasoning_ = true;
    extend(&ReplyDelta::reasoning, std::exchange(reasoning_space_, {}) + byte);
  }

  void add_content(char byte) {
    if (is_space(byte) && (follows_message_ || (follows_part_ && !has_content_))) return;
    if (std::exchange(follows_message_, false)) content_space_ = paragraph_break;
    content_space_ += byte;
    if (is_space(byte) && most_calls_ > 0) return;  // A call may follow.
    has_content_ = true;
    extend(&ReplyDelta::content, std::exchange(content_space_, {}));
  }

  /// Reasoning or a call comes first, so the content starts at its first word.
  void begin_part() {
    follows_part_ = true;
    if (!has_content_) content_space_.clear();
  }

  /// A reply of several messages has a paragraph for each.
  void end_message() {
    follows_message_ = has_content_;
    follows_reasoning_ = has_reasoning_;
  }

  void begin_call(std::string name) {
    begin_part();
    if (++calls_ <= most_calls_) deltas_.push_back({.call = calls_ - 1, .name = std::move(name)});
  }

  void add_arguments(std::string_view text) {
    if (calls_ <= most_calls_) extend(&ReplyDelta::arguments, text, calls_ - 1);
  }

  void finish() {
    if (calls_ == 0) extend(&ReplyDelta::content, std::exchange(content_space_, {}));
  }

  std::vector<ReplyDelta> take() { return std::exchange(deltas_, {}); }

 private:
  static constexpr std::string_view paragraph_break = "\n\n";

  void extend(std::string ReplyDelta::* field, std::string_view text, std::optional<size_t> call = {}) {
    if (text.empty()) return;
    const bool continues = !deltas_.empty() && (call ? deltas_.back().call == call : !(deltas_.back().*field).empty());
    if (!continues) deltas_.push_back({.call = call});
    deltas_.back().*field += text;
  }

  std::vector<ReplyDelta> deltas_;
  size_t most_calls_, calls_ = 0;
  std::string reasoning_space_, content_space_;  // Held back until more text follows.
  bool has_reasoning_ = false, has_content_ = false, follows_part_ = false;
  bool follows_message_ = false, follows_reasoning_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::reply
