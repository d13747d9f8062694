// HTTP/1.1 with server-sent events, in plain types. Only http.cpp sees Boost.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

namespace server::http {

using Headers = std::map<std::string, std::string, std::less<>>;

struct Request {
  std::string method;
  std::string path;  ///< Without the query, and with its escapes decoded.
  Headers headers;   ///< Their names are in lower case.
  std::string body;

  /// Empty if there is none.
  [[nodiscard]] std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

struct Response {
  unsigned status = 200;
  std::string content_type = "application/json";
  std::string body{};
  Headers headers{};
};

/// The way back to the client of one request. Any thread may use it, and no call blocks.
class Responder {
 public:
  virtual ~Responder() = default;

  /// The whole answer.
  virtual void respond(Response response) = 0;
  /// Instead: a piece of an event stream. The first, which may be empty, opens it. Silences are filled with comments.
  virtual void stream(std::string events) = 0;
  virtual void end_stream() = 0;

  /// Stop is requested when the connection ends before the answer has. Others may request it too.
  std::stop_source cancel;
};

/// Called on the thread that serves all connections, so it must be quick.
class Handler {
 public:
  virtual ~Handler() = default;

  /// May refuse a request before its body is read.
  virtual std::optional<Response> screen(const Request& head) = 0;
  virtual void handle(Request request, std::shared_ptr<Responder> responder) = 0;
  /// Words a refusal that the transport decided on.
  virtual Response refuse(const Request& head, unsigned status, const std::string& message) = 0;
};

struct Limits {
  std::size_t body_bytes;
  std::size_t connections;
  /// For a request's head to arrive, for its body, and for a reader to take more of the answer.
  std::chrono::seconds patience;
};

/// Whether `host` is "localhost" or spells a loopback address. Nothing is looked up.
bool is_loopback(std::string_view host);

/// Serves on a thread of its own. It must outlive every `Responder`.
class Listener {
 public:
  /// Throws if the port cannot be had. Port 0 takes any that is free.
  Listener(const std::string& host, std::uint16_t port, const Limits& limits, Handler& handler);
  /// Takes no more requests, and gives the answers under way a few seconds to leave.
  ~Listener();

  /// As "http://127.0.0.1:8000".
  [[nodiscard]] std::string url() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace server::http
