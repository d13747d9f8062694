// A hub on loopback, for the tests of downloading.
#pragma once

#include <map>
#include <optional>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "tensorshard/text/hub.hpp"
#include "text/mock_server.hpp"

namespace text_test {

namespace fs = std::filesystem;
namespace ts = tensorshard;
using ts::detail::hub::Digest;

inline std::string digest_of(Digest::Algorithm algorithm, std::string_view bytes) {
  Digest digest(algorithm);
  for (; !bytes.empty(); bytes.remove_prefix(std::min<size_t>(bytes.size(), 1001)))
    digest.update(bytes.substr(0, 1001));
  return digest.finish();
}

/// Changes environment variables for as long as it lives.
class Variables {
 public:
  ~Variables() {
    for (const auto& [name, value] : original_)
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

  void set(const char* name, const std::string& value) {
    const char* before = std::getenv(name);
    original_.try_emplace(name, before != nullptr ? std::optional<std::string>(before) : std::nullopt);
    setenv(name, value.c_str(), 1);
  }

 private:
  std::map<std::string, std::optional<std::string>> original_;
};

/// A hub with the one model "owner/model", whose weights are on a second host, and an empty cache.
struct MockHub {
  std::string commit = std::string(40, 'a');
  std::map<std::string, std::string> files = {
      {"config.json", "hello\n"}, {"tokenizer.json", "{}"}, {"model.safetensors", weights()}};
  std::function<void(const HttpRequest&, HttpResponse&)> interfere = [](const HttpRequest&, HttpResponse&) {};
  MockServer storage{
      [this](const HttpRequest& request) { return finished(request, contents(request, request.path().substr(1))); }};
  MockServer hub{[this](const HttpRequest& request) { return finished(request, answer(request)); }};
  support::ScratchFolder home;
  fs::path cache = home / "hub/models--owner--model";
  Variables variables;

  MockHub() {
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH",
          "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
      variables.set(name, "");
    }
    variables.set("HF_HOME", home.path());
    variables.set("HF_ENDPOINT", hub.url() + "/");
    variables.set("no_proxy", "127.0.0.1,127.0.0.2");
  }

  static std::string weights() {
    std::string bytes;
    for (int i = 0; bytes.size() < 100'000; ++i) bytes += std::to_string(i);
    return bytes;
  }

  static fs::path download(const ts::HubOptions& options = {}) { return ts::download("owner/model", options); }
  [[nodiscard]] fs::path weights_blob() const { return cache / "blobs" / digest_of(Digest::sha256, weights()); }
  [[nodiscard]] fs::path partial_weights() const { return weights_blob() += ".incomplete"; }
  [[nodiscard]] auto drafts() const { return ts::detail::hub::drafts_of(weights_blob()); }
  static void check_weights(const fs::path& snapshot) {
    CHECK((support::read_file(snapshot / "model.safetensors") == weights()));
  }

  void interfere_with_weights(const std::function<void(HttpResponse&)>& change) {
    interfere = [change](const HttpRequest& request, HttpResponse& response) {
      if (request.path() == "/model.safetensors") change(response);
    };
  }

 private:
  [[nodiscard]] HttpResponse finished(const HttpRequest& request, HttpResponse response) const {
    interfere(request, response);
    return response;
  }

  [[nodiscard]] HttpResponse contents(const HttpRequest& request, const std::string& name) const {
    const std::string& bytes = files.at(name);
    const std::string offset = request.after("Range: bytes=", '-');
    if (!offset.empty()) return {206, bytes.substr(std::stoul(offset))};
    return {200, bytes,
            "ETag: W/\"" + digest_of(Digest::sha1, ts::detail::concat("blob ", bytes.size(), '\0', bytes)) + "\"\r\n"};
  }

  [[nodiscard]] HttpResponse answer(const HttpRequest& request) const {
    if (request.path().starts_with("/api/models/owner/model/revision/")) {
      nlohmann::json listing = {{"sha", commit}};
      for (const auto& file : files) listing["siblings"].push_back({{"rfilename", file.first}});
      return {200, listing.dump()};
    }
    if (const std::string name = request.after("/owner/model/resolve/" + commit + "/", ' '); files.contains(name)) {
      if (!name.ends_with(".safetensors")) return {307, "", "Location: /moved/" + name + "\r\n"};
      return {302, "",
              ts::detail::concat("Location: ", storage.url(), "/", name, "\r\nX-Linked-Size: ", files.at(name).size(),
                                 "\r\nX-Linked-ETag: \"", digest_of(Digest::sha256, files.at(name)), "\"\r\n")};
    }
    return request.path().starts_with("/moved/") ? contents(request, request.path().substr(7)) : HttpResponse{401};
  }
};

}  // namespace text_test
