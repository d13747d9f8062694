// What a hub's replies cannot make a download do: give away the token, read without end, or leave its folder.
#include <memory>

#include "text/mock_hub.hpp"

namespace text_test {

TEST_CASE_FIXTURE(MockHub, "the token goes to the hub and nowhere else") {
  support::write_file(home / "token", "from-file\n");
  std::string expected = "Bearer from-file";
  SUBCASE("from its file") {}
  SUBCASE("from the environment") {
    variables.set("HF_TOKEN", "from-variable");
    expected = "Bearer from-variable";
  }
  download();
  for (const HttpRequest& request : hub.take_requests()) CHECK(request.header("Authorization") == expected);
  CHECK(storage.take_requests().at(0).header("Authorization").empty());
}

TEST_CASE_FIXTURE(MockHub, "no kind of request takes the token along to another host or port") {
  variables.set("HF_TOKEN", "secret");
  const auto send_back = [&](const HttpRequest& request) {
    return HttpResponse{307, "", "Location: " + hub.url() + request.path() + "\r\n"};
  };
  std::unique_ptr<MockServer> other;
  std::string user;
  SUBCASE("another port") { other = std::make_unique<MockServer>(send_back); }
  SUBCASE("another host") { other = std::make_unique<MockServer>(send_back, 2, hub.port()); }
  SUBCASE("another host, with the hub as its user name") {
    other = std::make_unique<MockServer>(send_back, 2, hub.port());
    user = hub.url().substr(7) + "@";
  }
  // Each request to the hub makes one detour.
  bool returning = false;
  interfere = [&](const HttpRequest& request, HttpResponse& response) {
    if (request.path() == "/model.safetensors" || std::exchange(returning, !returning)) return;
    response = {307, "", "Location: http://" + user + other->url().substr(7) + request.path() + "\r\n"};
  };
  check_weights(download());
  const std::vector<HttpRequest> detours = other->take_requests();
  CHECK(detours.at(0).path().starts_with("/api/"));
  CHECK(std::ranges::count_if(detours, &HttpRequest::is_head) == 5);
  for (const HttpRequest& request : detours) CHECK(request.text.find("secret") == std::string::npos);
  for (const HttpRequest& request : hub.take_requests()) CHECK(request.header("Authorization") == "Bearer secret");
}

TEST_CASE("only the hub's own scheme, host and port are trusted with the token") {
  using enum ts::detail::hub::Trust;
  using ts::detail::hub::trust_in;  // It only reads the addresses.
  for (const char* same : {"https://hub.invalid/a", "HTTPS://Hub.Invalid:443/a?b"}) {
    CHECK(trust_in(same, "https://hub.invalid") == with_token);
  }
  for (const char* other : {"https://hub.invalid:8443/", "https://cdn.hub.invalid/", "https://hub.invalid.b.invalid/",
                            "https://hub.invalid@b.invalid/", "https://b.invalid/https://hub.invalid"}) {
    CHECK(trust_in(other, "https://hub.invalid") == without_token);
  }
  for (const char* insecure : {"http://hub.invalid/", "http://hub.invalid:443/", "ftp://hub.invalid/", "/a", ""}) {
    CHECK(trust_in(insecure, "https://hub.invalid") == none);
  }
  CHECK(trust_in("https://hub.invalid:80/", "http://hub.invalid") == without_token);
}

TEST_CASE_FIXTURE(MockHub, "an error page is not read without end") {
  interfere_with_weights(
      [](HttpResponse& response) { response = {404, std::string(ts::detail::hub::max_reply_overhead, 'x')}; });
  support::check_fails<ts::CommunicationError>([] { download(); }, {"limit", "error page"});
}

TEST_CASE_FIXTURE(MockHub, "no name leads outside its folder") {
  const std::string outside = home / "escaped";
  SUBCASE("from the caller") {
    for (const char* name : {"", "../model", "/model", "a/b/c", "a/..", "a b", "a--b", "a?b"}) {
      CHECK_THROWS_AS(ts::download(name), ts::InvalidArgument);
    }
    CHECK_THROWS_AS(download({.revision = "../../../escaped"}), ts::InvalidArgument);
  }
  SUBCASE("from an index") {
    files.erase("model.safetensors");
    for (const std::string& name : {outside, std::string("../../../../escaped")}) {
      ++commit[0];
      files[name] = "shard";
      files["model.safetensors.index.json"] = R"({"weight_map": {"a": ")" + name + "\"}}";
      support::check_fails<ts::FileError>([] { download(); }, {name, "inside its folder"});
    }
  }
  SUBCASE("from the config") {
    files["../escaped.safetensors"] = "weights";
    files["config.json"] = R"({"transformers_weights": "../escaped.safetensors"})";
    support::check_fails<ts::FileError>([] { download(); }, {"transformers_weights", "inside its folder"});
  }
  SUBCASE("as a commit") {
    commit = "../../../escaped";
    interfere = [&](const HttpRequest& request, HttpResponse& response) {
      if (request.is_head()) response = {200, "", "X-Repo-Commit: " + commit + "\r\n"};
    };
    support::check_fails<ts::CommunicationError>([] { download(); }, {"commit"});
  }
  SUBCASE("as an ETag") {
    interfere = [](const HttpRequest&, HttpResponse& response) {
      response.headers += "X-Linked-ETag: ../../../escaped\r\n";
    };
    support::check_fails<ts::CommunicationError>([] { download(); }, {"ETag"});
  }
  SUBCASE("as a redirect to a local file") {
    support::write_file(home / "private", weights());
    interfere_with_weights([&](HttpResponse& response) {
      response = {302, "", "Location: file://" + (home / "private").string() + "\r\n"};
    });
    support::check_fails<ts::CommunicationError>([] { download(); }, {"insecure"});
  }
  CHECK_FALSE(fs::exists(outside));
}

}  // namespace text_test
