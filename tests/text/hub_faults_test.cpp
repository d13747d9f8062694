// Downloading when the world is less kind: shared and damaged caches, rate limits, outages and plain mirrors.
#include <pwd.h>

#include <chrono>

#include "text/mock_hub.hpp"

namespace text_test {
namespace {

struct WarnedHub : MockHub {
  std::string warnings;

  fs::path download_warned(ts::HubOptions options = {}) {
    options.on_warning = [&](std::string_view message) { warnings += ts::detail::concat(message, "\n"); };
    return download(options);
  }

  [[nodiscard]] bool warned(std::string_view part) const { return warnings.find(part) != std::string::npos; }

  /// The storage still answers.
  void refuse_files(const HttpResponse& refusal) {
    interfere = [refusal](const HttpRequest& request, HttpResponse& response) {
      if (request.path().starts_with("/owner/")) response = refusal;
    };
  }

  void new_commit() {
    ++commit[0];
    files["config.json"] += "more";
  }
};

}  // namespace

TEST_CASE_FIXTURE(MockHub, "two hosts whose locks do not bind each other never mix their bytes") {
  download({.weights = false});
  fs::create_directories(home / "other");
  fs::create_directory_symlink(cache, home / "other/models--owner--model");
  variables.set("HF_HUB_CACHE", home / "other");  // The same model folder, with other locks.
  interfere_with_weights([](HttpResponse& response) { response.sent = 40'000; });
  bool overtaken = false;
  const auto overtake = [&](const ts::Progress& progress) {
    if (progress.bytes_done == 0 || std::exchange(overtaken, true)) return true;
    variables.set("HF_HUB_CACHE", home / "hub");
    check_weights(download());
    return true;
  };
  check_weights(download({.on_progress = overtake}));
  CHECK(overtaken);
  CHECK(drafts().empty());
}

TEST_CASE_FIXTURE(WarnedHub, "a damaged file in the cache is fetched again") {
  const fs::path snapshot = download();
  const auto published = fs::last_write_time(weights_blob());
  const auto damage = [&](const std::string& bytes) {
    support::write_file(weights_blob(), bytes);
    fs::last_write_time(weights_blob(), published + std::chrono::seconds(1));
  };
  const std::string changed = "x" + weights().substr(1);
  SUBCASE("cut short") { damage(weights().substr(0, 500)); }
  SUBCASE("too long") { damage(weights() + "more"); }
  SUBCASE("changed") { damage(changed); }
  SUBCASE("left by another client") {
    damage(changed);
    fs::remove_all(cache / ".verified");
  }
  SUBCASE("a small one") { support::write_file(snapshot / "config.json", "jello!\n"); }
  SUBCASE("and until then is not served") {
    damage(changed);
    refuse_files({403});
    support::check_fails<ts::CommunicationError>([] { download(); }, {"403", "an undamaged model.safetensors"});
    interfere_with_weights([](HttpResponse&) {});
  }
  check_weights(download_warned());
  CHECK(support::read_file(snapshot / "config.json") == "hello\n");
  CHECK(warned("is not what the hub sent"));
}

TEST_CASE_FIXTURE(MockHub, "a sound file is hashed once, unless the caller asks") {
  download();
  fs::remove_all(cache / ".verified");
  storage.take_requests();
  size_t reports = 0;
  const ts::HubOptions counted{.on_progress = [&](const ts::Progress&) { return ++reports > 0; }};
  download(counted);
  CHECK(std::exchange(reports, 0) > 0);
  download(counted);
  CHECK(reports == 0);
  CHECK(storage.take_requests().empty());

  const auto published = fs::last_write_time(weights_blob());
  support::write_file(weights_blob(), "x" + weights().substr(1));
  fs::last_write_time(weights_blob(), published);
  check_weights(download({.verify = true}));
}

TEST_CASE("the wait is the one that huggingface_hub takes from the headers") {
  using ts::detail::hub::seconds_to_wait;
  CHECK(seconds_to_wait({429, {{"ratelimit", R"("api";r=0;t=55)"}, {"retry-after", "3"}}}) == 56U);
  CHECK(seconds_to_wait({429, {{"ratelimit", R"("resolvers" ; r = 0 ; t = 7)"}}}) == 8U);
  CHECK(seconds_to_wait({429, {{"ratelimit", R"("api";r=9;t=55)"}, {"retry-after", "3"}}}) == 3U);
  CHECK_FALSE(seconds_to_wait({503, {{"ratelimit", R"("api";r=0;t=55)"}}}));
  CHECK_FALSE(seconds_to_wait({503, {{"retry-after", "Wed, 21 Oct 2015 07:28:00 GMT"}}}));
  const auto until_2100 = static_cast<double>(4'102'444'800 - std::time(nullptr));
  const auto dated = seconds_to_wait({503, {{"retry-after", "Fri, 01 Jan 2100 00:00:00 GMT"}}});
  CHECK(std::abs(static_cast<double>(dated.value_or(0)) - until_2100) < 60);
}

TEST_CASE_FIXTURE(WarnedHub, "every kind of request is repeated when the server says") {
  std::string limited;
  SUBCASE("the listing") { limited = "GET /api/"; }
  SUBCASE("a description") { limited = "HEAD /moved/tokenizer.json"; }
  SUBCASE("a file") { limited = "GET /model.safetensors"; }
  std::vector<std::chrono::steady_clock::time_point> asked;
  interfere = [&](const HttpRequest& request, HttpResponse& response) {
    if (!request.text.starts_with(limited)) return;
    asked.push_back(std::chrono::steady_clock::now());
    if (asked.size() <= 6) response = {429, "", asked.size() == 6 ? "Retry-After: 1\r\n" : "Retry-After: 0\r\n"};
  };
  check_weights(download_warned());
  REQUIRE(asked.size() == 7);
  CHECK(asked[6] - asked[5] >= std::chrono::seconds(1));
  CHECK(warned("trying again in 1 s"));
}

TEST_CASE_FIXTURE(WarnedHub, "a wait can be cancelled, and one of an hour is not begun") {
  refuse_files({429, "", "Retry-After: 300\r\n"});
  CHECK_THROWS_AS(download({.on_progress = [](const ts::Progress&) { return false; }}), ts::Cancelled);
  refuse_files({429, "", "Retry-After: 3600\r\n"});
  support::check_fails<ts::CommunicationError>([] { download(); }, {"429", "wait 3600 s"});
}

TEST_CASE_FIXTURE(WarnedHub, "the cache serves when a new commit's files fail") {
  const fs::path old = download();
  new_commit();
  SUBCASE("gated") { refuse_files({401, "", "X-Error-Code: GatedRepo\r\n"}); }
  SUBCASE("an outage") { refuse_files({503}); }
  SUBCASE("a rate limit") { refuse_files({429, "", "Retry-After: 300\r\n"}); }
  SUBCASE("a cache that cannot be written") { support::write_file(cache / "snapshots" / commit, ""); }
  CHECK(download_warned() == old);
  CHECK(warned("using the cached " + old.string()));
}

TEST_CASE_FIXTURE(WarnedHub, "a cache without the tokenizer does not hide why that failed") {
  download({.tokenizer = false});
  refuse_files({403});
  support::check_fails<ts::CommunicationError>([] { download(); }, {"403", "lacks the tokenizer"});
}

TEST_CASE_FIXTURE(WarnedHub, "fetching part of a new commit leaves the model usable offline") {
  fs::path expected = download();
  new_commit();
  SUBCASE("the config") { CHECK(download({.weights = false, .tokenizer = false}).filename() == commit); }
  SUBCASE("the tokenizer") { download({.weights = false}); }
  SUBCASE("the weights") { expected = download({.tokenizer = false}); }
  variables.set("HF_HUB_OFFLINE", "1");
  CHECK(download() == expected);
  CHECK(fs::exists(expected / "tokenizer.json"));
}

TEST_CASE_FIXTURE(MockHub, "a mirror needs neither a listing nor sizes") {
  interfere = [&](const HttpRequest& request, HttpResponse& response) {
    const std::string name = fs::path(request.path()).filename();
    if (request.path().starts_with("/api/") || !files.contains(name)) {
      response = {404};
    } else if (request.is_head()) {
      const std::string etag = digest_of(Digest::sha256, files.at(name));
      response = {200, "", "X-Repo-Commit: " + commit + "\r\nETag: \"" + etag + "\"\r\n"};
      response.states_length = false;
    } else {
      response = {200, files.at(name)};
      response.states_length = false;
    }
  };
  const fs::path snapshot = download();
  CHECK(snapshot.filename() == commit);
  check_weights(snapshot);
  CHECK(support::read_file(snapshot / "tokenizer.json") == "{}");
}

TEST_CASE_FIXTURE(WarnedHub, "a refusal gives the server's own cause") {
  const auto check = [&](const HttpResponse& refusal, std::string_view mention) {
    refuse_files(refusal);
    try {
      download();
      FAIL_CHECK("nothing was thrown");
    } catch (const ts::CommunicationError& error) {
      const std::string message = error.what();
      CHECK_MESSAGE(message.find(mention) != std::string::npos, message);
      CHECK(message.find("spelling") == std::string::npos);
      CHECK(message.size() < 1000);
    }
  };
  check({401, "", "X-Error-Message: Invalid credentials in Authorization header\r\n"}, "has expired");
  check({403, "", "X-Error-Code: GatedRepo\r\n"}, "accept its terms");
  check({403, "", "X-Error-Code: EgressLimitReached\r\n"}, "allowance");
  check({404, "", "X-Error-Code: RevisionNotFound\r\n"}, "no such branch");
  check({403, "", "X-Error-Message: Disabled\x1b[2J" + std::string(5000, '.') + "\r\n"}, "Disabled?[2J");
}

TEST_CASE_FIXTURE(MockHub, "a file above 50 GB that is refused points to Xet") {
  interfere = [](const HttpRequest& request, HttpResponse& response) {
    if (!request.path().ends_with("/model.safetensors")) return;
    request.is_head() ? void(response.headers += "X-Linked-Size: 50000000001\r\n") : void(response = {400});
  };
  support::check_fails<ts::CommunicationError>([] { download(); }, {"400", "Xet", "hf download owner/model"});
}

TEST_CASE_FIXTURE(MockHub, "paths are expanded as by Python's expanduser and expandvars") {
  variables.set("SCRATCH", "/s");
  variables.set("HOME", "/h");
  for (const auto& [given, expected] : {std::pair<std::string, std::string>{"$SCRATCH/hf", "/s/hf"},
                                        {"/a${SCRATCH}b$SCRATCH", "/a/sb/s"},
                                        {"/$SCRATCH_UNSET/${SCRATCH/$/${}", "/$SCRATCH_UNSET/${SCRATCH/$/${}"},
                                        {"~", "/h"},
                                        {"~/$SCRATCH", "/h//s"},
                                        {"~root/x", std::string(getpwnam("root")->pw_dir) + "/x"},
                                        {"~no-such-user/x", "~no-such-user/x"}}) {
    variables.set("HF_HUB_CACHE", given);
    CHECK(ts::detail::hub::Environment().cache.string() == expected);
  }
  variables.set("HF_HUB_CACHE", "");
  variables.set("SCRATCH", home.path());
  variables.set("HF_HOME", "$SCRATCH");
  support::write_file(home / "token", "secret");
  CHECK(ts::detail::hub::Environment().cache == home / "hub");
  CHECK(ts::detail::hub::Environment().token == "secret");
}

TEST_CASE_FIXTURE(MockHub, "the config can be refused before any weight comes") {
  const auto refuse = [](const fs::path& folder) { throw ts::Unsupported(support::read_file(folder / "config.json")); };
  support::check_fails<ts::Unsupported>([&] { download({.on_config = refuse}); }, {"hello"});
  CHECK(storage.take_requests().empty());
}

TEST_CASE_FIXTURE(MockHub, "a repository without a config says what it holds") {
  files = {{"adapter_config.json", "{}"}};
  support::check_fails<ts::Unsupported>([] { download(); }, {"PEFT adapter"});
}

}  // namespace text_test
