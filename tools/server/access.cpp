#include "server/access.hpp"

#include <strings.h>

namespace server {
namespace {

/// The time that it takes tells nothing about how much of a guess is right.
bool is_key(std::string_view guess, std::string_view key) {
  volatile size_t difference = guess.size() ^ key.size();
  for (size_t at = 0; at < guess.size(); ++at)
    difference = difference | static_cast<unsigned char>(guess[at] ^ key[at % key.size()]);
  return difference == 0;
}

std::string_view bearer_token(std::string_view authorization) {
  const std::string scheme(authorization.substr(0, std::string_view("Bearer ").size()));
  return strcasecmp(scheme.c_str(), "Bearer ") == 0 ? authorization.substr(scheme.size()) : "";
}

std::string_view without_port(std::string_view host) {
  return host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
}

}  // namespace

std::optional<Failure> Access::check(const http::Request& request, bool needs_key) const {
  if (!key.empty()) {
    if (!needs_key || is_key(bearer_token(request.header("authorization")), key) ||
        is_key(request.header("x-api-key"), key))
      return std::nullopt;
    return Failure(401, "the API key is missing or wrong", "", "invalid_api_key");
  }
  // Any site can make a browser send requests here, and one whose name it points at 127.0.0.1 can read the answers.
  const std::string_view host = request.header("host"), origin = request.header("origin");
  if (on_loopback && !host.empty() && !http::is_loopback(without_port(host)))
    return Failure(403, "without an API key, the Host header must name this machine's loopback", "", "forbidden_host");
  if (!origin.empty() && origin != concat("http://", host) && origin != concat("https://", host))
    return Failure(403, "without an API key, requests from another Origin are refused", "", "forbidden_origin");
  return std::nullopt;
}

}  // namespace server
