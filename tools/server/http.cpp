#include "server/http.hpp"

#include <utility>  // Boost 1.74 uses it without including it.

#define BOOST_ASIO_NO_DEPRECATED
#include <boost/asio/dispatch.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <set>
#include <thread>

#include "tensorshard/core/error.hpp"

namespace server::http {
namespace {

namespace asio = boost::asio;
namespace wire = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using namespace std::chrono_literals;
using tensorshard::detail::concat;
using Parser = wire::request_parser<wire::string_body>;

constexpr std::uint32_t most_head_bytes = 32 << 10;
constexpr std::size_t most_unsent_bytes = 64 << 20;  // Of a stream whose reader lags.
constexpr std::size_t read_bytes = 64 << 10;
constexpr auto longest_silence = 10s;
constexpr auto time_to_leave = 5s;

std::string decode_path(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string path;
  for (std::size_t at = 0; at < target.size(); ++at) {
    const char* digits = target.data() + at + 1;
    unsigned char byte = 0;
    const bool escaped =
        target[at] == '%' && at + 2 < target.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    path += escaped ? static_cast<char>(byte) : target[at];
    if (escaped) at += 2;
  }
  return path;
}

Request head_of(const wire::request<wire::string_body>& message) {
  Request head{std::string(message.method_string()), decode_path(std::string(message.target())), {}, {}};
  for (const auto& field : message) {
    std::string name(field.name_string());
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    head.headers.emplace(std::move(name), std::string(field.value()));
  }
  return head;
}

std::string chunk_of(std::string_view bytes) {
  std::array<char, 16> digits{};
  const char* end = std::to_chars(digits.data(), digits.data() + digits.size(), bytes.size(), 16).ptr;
  return concat(std::string_view(digits.data(), end), "\r\n", bytes, "\r\n");
}

class Connection;

/// What the connections share. Only the listener's thread touches it.
struct Site {
  [[nodiscard]] bool is_over_limit() const { return connections.size() > limits.connections; }

  asio::io_context events{1};
  Limits limits;
  Handler& handler;
  std::set<std::shared_ptr<Connection>> connections{};
};

/// Reads a request, waits for its answer and writes that, in turns.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, tcp::socket socket) : site_(site), socket_(std::move(socket)), timer_(site.events) {
    error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    socket_.non_blocking(true, ignored);
  }

  void start() {
    if (!site_.is_over_limit()) return read_head();
    refuse(503, concat("the server already has ", site_.limits.connections, " connections"));
  }

  void close_when_answered() {
    keep_alive_ = false;
    if (phase_ != Phase::answering && phase_ != Phase::answered) close();
  }

  void close() {
    phase_ = Phase::closed;
    if (responder_) std::exchange(responder_, nullptr)->cancel.request_stop();
    error_code ignored;
    socket_.close(ignored);
    timer_.cancel();
    site_.connections.erase(shared_from_this());
  }

 private:
  enum class Phase : std::uint8_t { reading, answering, answered, lingering, closed };

  /// Carries calls from any thread to the connection's, and drops those that come too late.
  class Remote final : public Responder, public std::enable_shared_from_this<Remote> {
   public:
    explicit Remote(Connection& connection)
        : events_(connection.site_.events), connection_(connection.weak_from_this()) {}

    void respond(Response response) override {
      call([response = std::move(response)](Connection& connection) { connection.respond(response); });
    }
    void stream(std::string events) override {
      call([events = std::move(events)](Connection& connection) { connection.stream(events); });
    }
    void end_stream() override { call(&Connection::end_stream); }

   private:
    void call(std::function<void(Connection&)> action) {
      asio::dispatch(events_, [self = shared_from_this(), action = std::move(action)] {
        const std::shared_ptr<Connection> connection = self->connection_.lock();
        if (connection && connection->responder_ == self) action(*connection);
      });
    }

    asio::io_context& events_;
    std::weak_ptr<Connection> connection_;
  };

  /// A completion handler that keeps the connection alive, and does nothing once that is closed.
  auto then(void (Connection::*step)(error_code, std::size_t)) {
    return [self = shared_from_this(), step](error_code error, std::size_t bytes) {
      if (self->phase_ != Phase::closed) ((*self).*step)(error, bytes);
    };
  }

  /// Replaces what was to happen before.
  void after(std::chrono::seconds delay, void (Connection::*step)()) {
    timer_.expires_after(delay);
    timer_.async_wait([self = shared_from_this(), step, due = timer_.expiry()](error_code error) {
      if (!error && self->phase_ != Phase::closed && self->timer_.expiry() == due) ((*self).*step)();
    });
  }

  void read_head() {
    phase_ = Phase::reading;
    request_ = {};
    streaming_ = false;
    parser_ = std::make_unique<Parser>();
    parser_->header_limit(most_head_bytes);
    parser_->body_limit(site_.limits.body_bytes);
    after(site_.limits.patience, &Connection::close);
    wire::async_read_header(socket_, input_, *parser_, then(&Connection::on_head));
  }

  void on_head(error_code error, std::size_t /*bytes*/) {
    request_ = head_of(parser_->get());
    if (error) return on_bad_request(error);
    chunked_ = parser_->get().version() >= 11;
    keep_alive_ = parser_->keep_alive();
    if (const std::optional<Response> refusal = site_.handler.screen(request_)) {
      keep_alive_ = keep_alive_ && parser_->is_done();
      return respond(*refusal);
    }
    if (parser_->is_done()) return on_body({}, 0);
    if (boost::beast::iequals(parser_->get()[wire::field::expect], "100-continue"))
      write("HTTP/1.1 100 Continue\r\n\r\n");
    input_.reserve(read_bytes);  // Beast reads no more at once than there is room for.
    after(site_.limits.patience, &Connection::close);
    wire::async_read(socket_, input_, *parser_, then(&Connection::on_body));
  }

  void on_body(error_code error, std::size_t /*bytes*/) {
    if (error) return on_bad_request(error);
    phase_ = Phase::answering;
    timer_.expires_at(asio::steady_timer::time_point::max());
    responder_ = std::make_shared<Remote>(*this);
    watch();
    Request request = request_;
    request.body = std::move(parser_->get().body());
    site_.handler.handle(std::move(request), responder_);
  }

  void on_bad_request(error_code error) {
    if (error == wire::error::body_limit)
      return refuse(413, concat("the body is larger than ", site_.limits.body_bytes, " bytes"));
    if (error == wire::error::header_limit || error == wire::error::buffer_overflow)
      return refuse(431, concat("the headers are larger than ", most_head_bytes, " bytes"));
    const bool left = error == wire::error::end_of_stream || error == wire::error::partial_message ||
                      error.category() != make_error_code(wire::error::bad_method).category();
    left ? close() : refuse(400, "this is not HTTP/1.1: " + error.message());
  }

  void refuse(unsigned status, const std::string& message) {
    keep_alive_ = false;
    respond(site_.handler.refuse(request_, status, message));
  }

  /// Sees a client leave while nothing is written to it. What it sends meanwhile is its next request.
  void watch() {
    socket_.async_wait(tcp::socket::wait_read, [self = shared_from_this(), turn = responder_](error_code error) {
      if (self->responder_ != turn) return;
      if (self->input_.size() >= read_bytes) return self->close();
      if (!error) self->input_.commit(self->socket_.read_some(self->input_.prepare(read_bytes), error));
      error&& error != asio::error::would_block ? self->close() : self->watch();
    });
  }

  [[nodiscard]] std::string head_text(const Response& response, std::string_view framing) const {
    std::string text = concat("HTTP/1.1 ", response.status, " ",
                              std::string(wire::obsolete_reason(wire::int_to_status(response.status))),
                              "\r\nContent-Type: ", response.content_type,
                              "\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nConnection: ",
                              keep_alive_ ? "keep-alive" : "close", "\r\n", framing);
    for (const auto& [name, value] : response.headers) text += concat(name, ": ", value, "\r\n");
    return text + "\r\n";
  }

  void respond(const Response& response) {
    finish(concat(head_text(response, concat("Content-Length: ", response.body.size(), "\r\n")),
                  request_.method == "HEAD" ? std::string_view() : response.body));
  }

  void stream(std::string_view events) {
    if (!std::exchange(streaming_, true)) {
      keep_alive_ = keep_alive_ && chunked_;
      write(head_text({.content_type = "text/event-stream", .headers = {{"X-Accel-Buffering", "no"}}},
                      chunked_ ? "Transfer-Encoding: chunked\r\n" : ""));
    }
    if (unsent_.size() > most_unsent_bytes) return close();
    if (!events.empty()) write(chunked_ ? chunk_of(events) : std::string(events));
  }

  void break_silence() { stream(": waiting\n\n"); }
  void end_stream() { finish(chunked_ ? chunk_of("") : ""); }

  void finish(std::string_view last_bytes) {
    phase_ = Phase::answered;
    responder_ = nullptr;
    write(last_bytes);
  }

  void write(std::string_view bytes) {
    unsent_ += bytes;
    if (sending_.empty()) on_written({}, 0);
  }

  void on_written(error_code error, std::size_t bytes) {
    if (error) return close();
    sent_ += bytes;
    if (sent_ == sending_.size()) {
      std::exchange(unsent_, {}).swap(sending_);  // Frees what a large answer took.
      sent_ = 0;
    }
    if (!sending_.empty()) {
      after(site_.limits.patience, &Connection::close);
      socket_.async_write_some(asio::buffer(sending_) + sent_, then(&Connection::on_written));
    } else if (phase_ == Phase::answered) {
      keep_alive_ ? read_head() : linger();
    } else if (streaming_) {
      after(std::min<std::chrono::seconds>(longest_silence, site_.limits.patience), &Connection::break_silence);
    } else if (phase_ == Phase::answering) {
      timer_.expires_at(asio::steady_timer::time_point::max());
    }
  }

  /// Closing a socket with unread input resets it, and a client that is still sending would lose the answer.
  void linger() {
    phase_ = Phase::lingering;
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
    after(site_.is_over_limit() ? 1s : site_.limits.patience, &Connection::close);
    discard({}, 0);
  }

  void discard(error_code error, std::size_t /*bytes*/) {
    if (error) return close();
    input_.clear();
    socket_.async_read_some(input_.prepare(read_bytes), then(&Connection::discard));
  }

  Site& site_;
  tcp::socket socket_;
  asio::steady_timer timer_;
  Phase phase_ = Phase::reading;
  boost::beast::flat_buffer input_{2 * read_bytes};
  std::unique_ptr<Parser> parser_;
  Request request_;                    // Without its body.
  std::shared_ptr<Remote> responder_;  // While answering.
  bool keep_alive_ = false, chunked_ = true, streaming_ = false;
  std::string sending_, unsent_;
  std::size_t sent_ = 0;  // Of `sending_`.
};

}  // namespace

bool is_loopback(std::string_view host) {
  error_code error;
  return host == "localhost" || (asio::ip::make_address(std::string(host), error).is_loopback() && !error);
}

class Listener::State {
 public:
  State(const tcp::endpoint& wanted, const Limits& limits, Handler& handler)
      : site_{.limits = limits, .handler = handler},
        acceptor_(site_.events, wanted),
        endpoint_(acceptor_.local_endpoint()),
        thread_([this](const std::stop_token& stop) { run(stop); }) {}

  [[nodiscard]] const tcp::endpoint& endpoint() const { return endpoint_; }

 private:
  using Clock = std::chrono::steady_clock;

  void run(const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [this] { asio::dispatch(site_.events, [this] { wind_down(); }); });
    accept();
    site_.events.run();
  }

  void accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) return after(100ms, &State::accept);  // Out of descriptors, until some connection ends.
      const auto connection = std::make_shared<Connection>(site_, std::move(socket));
      site_.connections.insert(connection);
      connection->start();
      accept();
    });
  }

  void wind_down() {
    error_code ignored;
    acceptor_.close(ignored);
    deadline_ = std::min(deadline_, Clock::now() + time_to_leave);
    for (const auto& connection : std::set(site_.connections))
      Clock::now() < deadline_ ? connection->close_when_answered() : connection->close();
    if (!site_.connections.empty()) after(10ms, &State::wind_down);
  }

  void after(std::chrono::milliseconds delay, void (State::*step)()) {
    timer_.expires_after(delay);
    timer_.async_wait([this, step](error_code error) {
      if (!error) (this->*step)();
    });
  }

  Site site_;
  tcp::acceptor acceptor_;
  tcp::endpoint endpoint_;
  asio::steady_timer timer_{site_.events};
  Clock::time_point deadline_ = Clock::time_point::max();
  std::jthread thread_;
};

Listener::Listener(const std::string& host, std::uint16_t port, const Limits& limits, Handler& handler) {
  using tensorshard::detail::fail;
  error_code error;
  const asio::ip::address address = asio::ip::make_address(host == "localhost" ? "127.0.0.1" : host, error);
  if (error) fail<tensorshard::InvalidArgument>("the host \"", host, "\" is not an IP address");
  try {
    state_ = std::make_unique<State>(tcp::endpoint(address, port), limits, handler);
  } catch (const boost::system::system_error& failure) {
    fail<tensorshard::Error>("cannot listen on port ", port, " of ", host, ": ", failure.code().message());
  }
}

Listener::~Listener() = default;

std::string Listener::url() const {
  const asio::ip::address address = state_->endpoint().address();
  return concat("http://", address.is_v6() ? "[" + address.to_string() + "]" : address.to_string(), ":",
                state_->endpoint().port());
}

}  // namespace server::http
