// HTTP requests through libcurl.
#pragma once

#include <curl/curl.h>

#include <array>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/text/hub/environment.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

struct Reply {
  long status = 0;
  std::map<std::string, std::string> headers{};  ///< By name in lower case.
  std::string failure{};                         ///< Why the exchange broke off, if it did.

  [[nodiscard]] bool ok() const { return failure.empty() && status / 100 == 2; }
  [[nodiscard]] bool worth_retrying() const {
    return !failure.empty() || status == 408 || status == 429 || (status / 100 == 5 && status != 501);
  }

  [[nodiscard]] std::string header(const char* name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

/// Of one reply's headers, together with a body that is not wanted, such as an error page.
inline constexpr size_t max_reply_overhead = size_t{4} << 20U;

using CurlText = std::unique_ptr<char, void (*)(void*)>;

/// "scheme host port", or nothing for what is no URL.
inline std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (!parsed || curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  std::string origin;
  for (const CURLUPart part : {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT}) {
    char* text = nullptr;
    if (curl_url_get(parsed.get(), part, &text, CURLU_DEFAULT_PORT) != CURLUE_OK) return "";
    origin.append(CurlText(text, curl_free).get()).append(" ");
  }
  return ascii_lowercase(origin);
}

enum class Trust : std::uint8_t { none, without_token, with_token };

/// How far to trust a URL that the hub at `endpoint` leads to. Only a hub without TLS may lead to a place without it.
inline Trust trust_in(const std::string& url, const std::string& endpoint) {
  const std::string origin = origin_of(url), home = origin_of(endpoint);
  if (!origin.starts_with("https ") && !(origin.starts_with("http ") && home.starts_with("http "))) return Trust::none;
  return origin == home ? Trust::with_token : Trust::without_token;
}

/// Keeps its connections between requests. Redirects are followed here, not by libcurl, to decide who sees the token.
class HttpClient {
 public:
  /// Gets each part of a successful reply's body, and an empty part about once a second. It may throw.
  using Receiver = FunctionRef<void(const Reply&, std::string_view part)>;

  explicit HttpClient(const Environment& environment) : environment_(environment) {
    static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (initialised == CURLE_OK) curl_.reset(curl_easy_init());
    if (!curl_) fail<CommunicationError>("libcurl cannot start");
    if (!environment.endpoint.starts_with("https://") && !environment.endpoint.starts_with("http://")) {
      fail<InvalidArgument>("HF_ENDPOINT is \"", environment.endpoint, "\", but must start with https:// or http://");
    }
    set(CURLOPT_USERAGENT, "tensorshard");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, environment.timeout_seconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, environment.timeout_seconds);
    set(CURLOPT_BUFFERSIZE, 512L << 10U);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_HEADERFUNCTION, &Exchange::on_header);
    set(CURLOPT_WRITEFUNCTION, &Exchange::on_body);
    set(CURLOPT_XFERINFOFUNCTION, &Exchange::on_tick);
    if (!environment.certificate_file.empty()) set(CURLOPT_CAINFO, environment.certificate_file.c_str());
    if (!environment.certificate_folder.empty()) set(CURLOPT_CAPATH, environment.certificate_folder.c_str());
  }

  /// Stops at a redirect to a large file's storage, because that redirect describes the file.
  Reply head(const std::string& url, Receiver receive) { return follow(url, true, 0, receive); }

  /// The server may ignore `offset`, and then answers 200 instead of 206.
  Reply get(const std::string& url, std::uint64_t offset, Receiver receive) {
    return follow(url, false, offset, receive);
  }

  [[nodiscard]] std::string escape(const std::string& text) const {
    const CurlText escaped(curl_easy_escape(curl_.get(), text.c_str(), 0), curl_free);
    if (!escaped) fail<InvalidArgument>("\"", text, "\" cannot be part of an address");
    return escaped.get();
  }

 private:
  /// What libcurl's callbacks share. No exception may pass through libcurl, so it waits here.
  struct Exchange {
    Receiver receive;
    Reply reply{};
    std::exception_ptr thrown{};
    size_t overhead = 0;

    void count_overhead(size_t bytes) {
      overhead += bytes;
      if (overhead <= max_reply_overhead) return;
      fail<CommunicationError>("the server sent more than the limit of ", max_reply_overhead,
                               " bytes of headers or of an error page");
    }

    bool guarded(FunctionRef<void()> action) noexcept {
      try {
        if (!thrown) action();
      } catch (...) {
        thrown = std::current_exception();
      }
      return !thrown;
    }

    void read_header(std::string_view line) {
      count_overhead(line.size());
      if (line.starts_with("HTTP/")) {
        reply = {static_cast<long>(leading_number(line.substr(line.find(' ') + 1)).value_or(0))};
      } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
        reply.headers[ascii_lowercase(std::string(line.substr(0, colon)))] = trimmed(line.substr(colon + 1));
      }
    }

    static size_t on_header(char* data, size_t, size_t size, void* erased) {
      auto& self = *static_cast<Exchange*>(erased);
      return self.guarded([&] { self.read_header({data, size}); }) ? size : 0;
    }

    static size_t on_body(char* data, size_t, size_t size, void* erased) {
      auto& self = *static_cast<Exchange*>(erased);
      const auto take = [&] { self.reply.ok() ? self.receive(self.reply, {data, size}) : self.count_overhead(size); };
      return self.guarded(take) ? size : 0;
    }

    static int on_tick(void* erased, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
      auto& self = *static_cast<Exchange*>(erased);
      return self.guarded([&] { self.receive(self.reply, {}); }) ? 0 : 1;
    }
  };

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  Reply follow(std::string url, bool head_only, std::uint64_t offset, Receiver receive) {
    std::string commit;
    for (int redirects = 0; redirects < 10; ++redirects) {
      const Trust trust = trust_in(url, environment_.endpoint);
      if (trust == Trust::none) {
        fail<CommunicationError>(environment_.endpoint,
                                 " leads to an invalid or insecure address: ", url.substr(0, url.find('?')));
      }
      Reply reply = perform(url, head_only, offset, trust == Trust::with_token, receive);
      commit = reply.headers.try_emplace("x-repo-commit", commit).first->second;  // Only the first reply may have it.
      const char* next = nullptr;
      curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
      if (reply.status / 100 != 3 || next == nullptr) return reply;
      if (head_only && (reply.headers.contains("x-linked-size") || reply.headers.contains("x-linked-etag"))) {
        reply.headers.erase("content-length");  // That of the redirect.
        reply.status = 200;
        return reply;
      }
      url = next;
    }
    fail<CommunicationError>(environment_.endpoint, " redirects without end");
  }

  Reply perform(const std::string& url, bool head_only, std::uint64_t offset, bool with_token, Receiver receive) {
    const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
        curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
    if (!headers) fail<OutOfMemory>("no memory is left for a request");
    if (with_token && !environment_.token.empty())
      curl_slist_append(headers.get(), ("Authorization: Bearer " + environment_.token).c_str());
    if (offset > 0) curl_slist_append(headers.get(), concat("Range: bytes=", offset, "-").c_str());
    Exchange exchange{receive};
    message_[0] = '\0';
    set(CURLOPT_URL, url.c_str());
    set(head_only ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
    set(CURLOPT_HTTPHEADER, headers.get());
    set(CURLOPT_ERRORBUFFER, message_.data());
    for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA})
      set(option, &exchange);
    set(CURLOPT_NOPROGRESS, 0L);
    const CURLcode result = curl_easy_perform(curl_.get());
    set(CURLOPT_NOPROGRESS, 1L);  // Closing a connection would tick once more, when `exchange` is gone.
    if (exchange.thrown) std::rethrow_exception(exchange.thrown);
    if (result != CURLE_OK) exchange.reply.failure = message_[0] != '\0' ? message_.data() : curl_easy_strerror(result);
    return exchange.reply;
  }

  const Environment& environment_;
  std::array<char, CURL_ERROR_SIZE> message_{};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{nullptr, curl_easy_cleanup};
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
