// From a request's method and path to its answer.
#pragma once

#include <mutex>

#include "server/access.hpp"
#include "server/service.hpp"
#include "server/workers.hpp"

namespace server {

/// Answers 503 before `open` and after `close`.
class Router final : public http::Handler {
 public:
  Router(Access access, size_t most_waiting);

  void open(Service& service);
  /// Returns when nothing uses the service any more.
  void close();

  std::optional<http::Response> screen(const http::Request& head) override;
  void handle(http::Request request, std::shared_ptr<http::Responder> responder) override;
  http::Response refuse(const http::Request& head, unsigned status, const std::string& message) override;

 private:
  Access access_;
  std::mutex mutex_;
  Service* service_ = nullptr;
  Failure absence_{503, "the model is loading", "", "loading"};
  Workers workers_;
};

}  // namespace server
