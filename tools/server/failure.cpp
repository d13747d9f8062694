#include "server/failure.hpp"

#include "cli/console.hpp"
#include "tensorshard/generate/scheduler.hpp"

namespace server {
namespace {

/// Anthropic's names, which OpenAI's clients do not mind.
const char* error_type(unsigned status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return status < 500 ? "invalid_request_error" : "api_error";
  }
}

std::string message_naming_field(const Failure& failure) {
  const bool named = failure.message.find(failure.field) != std::string::npos;
  return ts::detail::printable(named ? failure.message : concat(failure.field, ": ", failure.message));
}

}  // namespace

Failure current_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const FieldError& error) {
    return {400, error.what(), error.field()};
  } catch (const ts::ChatError& error) {
    return {400, error.what(), error.field()};
  } catch (const ts::Overloaded& error) {
    return {429, error.what(), "", "queue_full"};
  } catch (const ts::OutOfMemory& error) {  // The prompt is longer than the whole cache.
    return {400, error.what(), "", "context_length_exceeded"};
  } catch (const ts::Cancelled&) {
    return shutting_down();
  } catch (const ts::InvalidArgument& error) {
    return {400, error.what()};
  } catch (const ts::Unsupported& error) {
    return {400, error.what()};
  } catch (const std::bad_alloc&) {
    return {503, "the server is out of memory"};
  } catch (const std::exception& error) {
    return own_fault(error.what());
  }
}

Failure shutting_down() { return {503, "the server is shutting down", "", "shutting_down"}; }

Failure own_fault(const std::string& message) {
  cli::note("error: a request failed: " + message);
  return {500, message};
}

Json openai_error(const Failure& failure) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"error",
           {{"message", message_naming_field(failure)},
            {"type", error_type(failure.status)},
            {"param", or_null(failure.field)},
            {"code", or_null(failure.code)}}}};
}

Json anthropic_error(const Failure& failure) {
  return {{"type", "error"},
          {"error", {{"type", error_type(failure.status)}, {"message", message_naming_field(failure)}}}};
}

http::Response refusal(std::string_view path, const Failure& failure) {
  http::Response response{.status = failure.status};
  response.body = dump(path.starts_with("/v1/messages") ? anthropic_error(failure) : openai_error(failure));
  if (failure.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (failure.status == 429 || failure.status == 503) response.headers["Retry-After"] = "1";
  return response;
}

}  // namespace server
