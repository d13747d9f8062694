// What a failed request means: how long to wait, and what to tell the user.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>

#include "tensorshard/text/hub/http.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

/// From `RateLimit: "api";r=0;t=55`, which says that no request remains for 55 seconds, or else from `Retry-After`.
inline std::optional<std::uint64_t> seconds_to_wait(const Reply& reply) {
  std::string limits = reply.header("ratelimit");
  std::erase(limits, ' ');
  constexpr std::string_view exhausted = ";r=0;t=";
  if (const size_t at = limits.find(exhausted); reply.status == 429 && at != std::string::npos) {
    // The hub rounds down.
    if (const auto seconds = leading_number(limits.substr(at + exhausted.size()))) return *seconds + 1;
  }
  const std::string after = reply.header("retry-after");
  if (const auto seconds = leading_number(after)) return seconds;
  const std::time_t date = curl_getdate(after.c_str(), nullptr), now = std::time(nullptr);
  if (date <= now) return std::nullopt;
  return static_cast<std::uint64_t>(date - now);
}

/// In seconds: what the server asks for, or else a quarter after the first failure, doubling up to eight.
inline double pause_after(const Reply& reply, unsigned failures) {
  if (const auto seconds = seconds_to_wait(reply)) return static_cast<double>(*seconds);
  return static_cast<double>(1U << std::min(failures, 6U)) / 8;
}

/// The codes and the message are those that huggingface_hub tells apart.
inline std::string advice_for(const Reply& reply, bool has_token) {
  const std::string code = reply.header("x-error-code");
  const char* const token = has_token ? "an HF_TOKEN with access" : "a token in HF_TOKEN";
  if (reply.header("x-error-message") == "Invalid credentials in Authorization header")
    return "the token is wrong or has expired: renew HF_TOKEN, or log in again with `hf auth login`";
  if (code == "RevisionNotFound") return "there is no such branch, tag or commit";
  if (code == "GatedRepo") return concat("the model is gated: accept its terms on its page, and give ", token);
  if (code == "EgressLimitReached") return "the account has used up its allowance for downloads";
  if (const auto seconds = seconds_to_wait(reply).value_or(0); seconds > 0)
    return concat("it asks to wait ", seconds, " s");
  const bool unexplained = code.empty() && (reply.status == 401 || (!reply.headers.contains("x-error-message") &&
                                                                    (reply.status == 403 || reply.status == 404)));
  return code == "RepoNotFound" || unexplained ? concat("check the spelling; a private or gated model needs ", token)
                                               : "";
}

inline std::string explain(const Reply& reply, const Environment& environment, const std::string& subject) {
  if (!reply.failure.empty())
    return concat("cannot reach ", environment.endpoint, " for ", subject, " (", reply.failure, ")");
  std::string text = concat(environment.endpoint, " answers HTTP ", reply.status, " for ", subject);
  std::string message = reply.header("x-error-message").substr(0, 300);
  std::ranges::replace_if(message, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  if (!message.empty()) text += concat(": \"", message, "\"");
  const std::string advice = advice_for(reply, !environment.token.empty());
  return advice.empty() ? text : concat(text, " (", advice, ")");
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
