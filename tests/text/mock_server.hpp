// An HTTP server on the loopback interface, which answers one request per connection.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/file.hpp"

namespace text_test {

struct HttpRequest {
  std::string text;

  [[nodiscard]] std::string after(const std::string& start, char end) const {
    const size_t found = text.find(start);
    if (found == std::string::npos) return "";
    const size_t first = found + start.size();
    return text.substr(first, text.find(end, first) - first);
  }
  [[nodiscard]] bool is_head() const { return text.starts_with("HEAD"); }
  [[nodiscard]] std::string path() const { return after(" ", ' '); }
  [[nodiscard]] std::string header(const std::string& name) const { return after("\r\n" + name + ": ", '\r'); }
};

struct HttpResponse {
  int status = 200;
  std::string body{};
  std::string headers{};            ///< Each ends in CR LF.
  size_t sent = std::string::npos;  ///< The connection breaks after this much of the body.
  bool states_length = true;
};

class MockServer {
 public:
  /// At 127.0.0.`host`. Port 0 is any free one.
  explicit MockServer(std::function<HttpResponse(const HttpRequest&)> answer, std::uint8_t host = 1,
                      std::uint16_t port = 0)
      : answer_(std::move(answer)) {
    sockaddr_in address{.sin_family = AF_INET,
                        .sin_port = htons(port),
                        .sin_addr = {htonl(INADDR_LOOPBACK - 1 + host)},
                        .sin_zero = {}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (bind(listener_.get(), generic, size) != 0 || listen(listener_.get(), 16) != 0 ||
        getsockname(listener_.get(), generic, &size) != 0) {
      throw std::runtime_error("cannot listen on the loopback interface");
    }
    port_ = ntohs(address.sin_port);
    url_ = tensorshard::detail::concat("http://127.0.0.", int{host}, ":", port_);
    thread_ = std::jthread([this] {
      while (const Socket connection{accept(listener_.get(), nullptr, nullptr)}) serve(connection.get());
    });
  }
  ~MockServer() { shutdown(listener_.get(), SHUT_RDWR); }

  [[nodiscard]] const std::string& url() const { return url_; }
  [[nodiscard]] std::uint16_t port() const { return port_; }

  /// Those since the last call.
  std::vector<HttpRequest> take_requests() {
    const std::lock_guard lock(mutex_);
    return std::exchange(requests_, {});
  }

 private:
  using Socket = tensorshard::detail::Descriptor;

  void serve(int connection) {
    HttpRequest request;
    while (!request.text.ends_with("\r\n\r\n")) {
      std::array<char, 1024> buffer{};
      const ssize_t count = recv(connection, buffer.data(), buffer.size(), 0);
      if (count <= 0) return;
      request.text.append(buffer.data(), static_cast<size_t>(count));
    }
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
    const HttpResponse response = answer_(request);
    if (response.status == 0) return;  // Hangs up, as a broken network does.
    const std::string length = tensorshard::detail::concat("Content-Length: ", response.body.size(), "\r\n");
    const std::string bytes = tensorshard::detail::concat(
        "HTTP/1.1 ", response.status, " Mock\r\nConnection: close\r\n", response.states_length ? length : "",
        response.headers, "\r\n", response.body.substr(0, request.is_head() ? 0 : response.sent));
    send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  std::function<HttpResponse(const HttpRequest&)> answer_;
  Socket listener_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::string url_;
  std::uint16_t port_ = 0;
  std::mutex mutex_;
  std::vector<HttpRequest> requests_;
  std::jthread thread_;
};

}  // namespace text_test
