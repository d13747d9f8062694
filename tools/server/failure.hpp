// Why a request gets no answer, and how each API says so.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "server/http.hpp"
#include "server/json.hpp"

namespace server {

struct Failure : std::exception {
  Failure(unsigned status, std::string message, std::string field = "", std::string code = "")
      : status(status), message(std::move(message)), field(std::move(field)), code(std::move(code)) {}

  [[nodiscard]] const char* what() const noexcept override { return message.c_str(); }

  unsigned status;
  std::string message, field, code;
};

/// For the exception that is being handled. Whatever the library refuses is the request's fault.
Failure current_failure();
Failure shutting_down();
/// Also tells whoever runs the server.
Failure own_fault(const std::string& message);

Json openai_error(const Failure& failure);
Json anthropic_error(const Failure& failure);

/// In the shape of the API that `path` belongs to.
http::Response refusal(std::string_view path, const Failure& failure);

}  // namespace server
