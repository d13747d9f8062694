// The regular expressions of tokenizer.json, which are written for Oniguruma, run by PCRE2.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/text/tokenizer/dialect.hpp"
#include "tensorshard/text/tokenizer/limits.hpp"
#include "tensorshard/text/tokenizer/unicode.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// Cheap to copy, and shared between threads.
class Pattern {
 public:
  /// Our own patterns take linear time. Those from a file report each step, which is taken from an `Allowance`.
  enum class Source : std::uint8_t { library, file };

  static Pattern regex(std::string_view expression, Source source = Source::library) {
    require_within(expression.size(), max_pattern_bytes, "bytes in a pattern");
    return {Dialect::for_pcre2(expression), PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, source};
  }
  static Pattern literal(std::string_view text, Source source = Source::library) {
    require_within(text.size(), max_pattern_bytes, "bytes in a pattern");
    return {text, PCRE2_LITERAL, source};
  }

  /// The state of one thread's searches.
  class Matcher {
   public:
    Matcher(const Pattern& pattern, Allowance& allowance) : code_(pattern.code_.get()), allowance_(allowance) {
      if (!data_ || !context_) fail<OutOfMemory>("no memory is left to match a pattern");
      pcre2_set_match_limit_8(context_.get(), UINT32_MAX);  // The default would refuse some megabytes of spaces.
      pcre2_set_heap_limit_8(context_.get(), max_matching_memory >> 10U);
      pcre2_set_callout_8(context_.get(), on_step, this);
    }
    Matcher(const Matcher&) = delete;
    Matcher& operator=(const Matcher&) = delete;

    /// Visits all of `text` in order: each match, and each stretch between matches that is not empty.
    void partition(std::string_view text, FunctionRef<void(Range, bool matched)> visit) {
      size_t done = 0;
      for (size_t from = 0; !text.empty() && from <= text.size() && search(text, from);) {
        const PCRE2_SIZE* ends = pcre2_get_ovector_pointer_8(data_.get());
        const Range match{std::min(ends[0], ends[1]), ends[1]};
        if (done < match.first) visit({done, match.first}, false);
        if (!match.empty() || done < match.first || match.first == 0) visit(match, true);
        done = from = match.last;
        if (match.empty()) from += from < text.size() ? first_character(text.substr(from)).size() : 1;
      }
      if (done < text.size()) visit({done, text.size()}, false);
    }

    bool search(std::string_view text, size_t from = 0) {
      const auto run = [&](std::uint32_t options) {
        position_ = from;
        return pcre2_match_8(code_, reinterpret_cast<PCRE2_SPTR8>(text.data()), text.size(), from,
                             PCRE2_NO_UTF_CHECK | options, data_.get(), context_.get());
      };
      int status = run(0);
      if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = run(PCRE2_NO_JIT);  // The interpreter uses the heap.
      if (status == PCRE2_ERROR_CALLOUT)
        fail<Unsupported>("the tokenizer's patterns take more than the limit of steps on this text");
      if (status < PCRE2_ERROR_NOMATCH) fail<InvalidArgument>("the text cannot be split: ", describe(status));
      return status >= 0;
    }

   private:
    template <class T>
    using Owned = std::unique_ptr<T, void (*)(T*)>;

    /// PCRE2's own limit starts afresh at each place in the text, and does not count the bytes that a repeat runs over.
    static int on_step(pcre2_callout_block_8* step, void* erased) noexcept {
      auto& self = *static_cast<Matcher*>(erased);
      const size_t from = std::exchange(self.position_, step->current_position), to = self.position_;
      return self.allowance_.take_steps(1 + std::max(from, to) - std::min(from, to)) ? 0 : PCRE2_ERROR_CALLOUT;
    }

    const pcre2_code_8* code_;
    Allowance& allowance_;
    size_t position_ = 0;  ///< Of the last step.
    Owned<pcre2_match_data_8> data_{pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8};
    Owned<pcre2_match_context_8> context_{pcre2_match_context_create_8(nullptr), pcre2_match_context_free_8};
  };

 private:
  Pattern(std::string_view text, std::uint32_t options, Source source) {
    options |= PCRE2_UTF | (source == Source::file ? PCRE2_AUTO_CALLOUT : 0);
    int status = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(
        pcre2_compile_8(reinterpret_cast<PCRE2_SPTR8>(text.data()), text.size(), options, &status, &offset, nullptr),
        pcre2_code_free_8);
    if (!code_) fail<Unsupported>("the pattern ", text, " does not compile: ", describe(status));
    pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);  // Where this is forbidden, matching is interpreted.
  }

  static std::string describe(int status) {
    std::array<PCRE2_UCHAR8, 256> message{};
    pcre2_get_error_message_8(status, message.data(), message.size());
    return reinterpret_cast<const char*>(message.data());
  }

  std::shared_ptr<pcre2_code_8> code_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
