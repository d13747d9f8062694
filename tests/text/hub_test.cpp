// Downloading into the cache, and serving from it.
#include <set>

#include "text/mock_hub.hpp"

namespace text_test {
namespace {

using Names = std::set<std::string>;

Names files_in(const fs::path& folder) {
  Names names;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_directory()) names.insert(entry.path().lexically_relative(folder));
  }
  return names;
}

}  // namespace

TEST_CASE("the digests are those of FIPS 180") {
  const std::string two_blocks = "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq";
  const std::string million(1'000'000, 'a');
  CHECK(digest_of(Digest::sha1, "") == "da39a3ee5e6b4b0d3255bfef95601890afd80709");
  CHECK(digest_of(Digest::sha1, two_blocks) == "84983e441c3bd26ebaae4aa1f95129e5e54670f1");
  CHECK(digest_of(Digest::sha1, million) == "34aa973cd4c4daa4f61eeb2bdbad27316534016f");
  CHECK(digest_of(Digest::sha256, "abc") == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  CHECK(digest_of(Digest::sha256, two_blocks) == "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  CHECK(digest_of(Digest::sha256, million) == "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

TEST_CASE("a libcrypto that is missing or unfit is an error that names its package") {
  using ts::detail::hub::Libcrypto;
  support::check_fails<ts::Unsupported>([] { return Libcrypto(std::array{"libcrypto.so.absent"}); },
                                        {"libssl3", "libcrypto.so.absent"});
  support::check_fails<ts::Unsupported>([] { return Libcrypto(std::array{"libcrypto.so.absent", "libc.so.6"}); },
                                        {"libssl3", "EVP_sha1"});
}

TEST_CASE_FIXTURE(MockHub, "a sentence-transformers folder comes with its modules, and without its exported copies") {
  files.erase("tokenizer.json");
  const Names wanted{"config.json",         "model.safetensors",         "modules.json",
                     "vocab.txt",           "sentence_bert_config.json", "1_Pooling/config.json",
                     "2_Dense/config.json", "2_Dense/model.safetensors"};
  for (const std::string& name : wanted) files.try_emplace(name, "{}");
  for (const char* name :
       {"2_Dense/pytorch_model.bin", "onnx/config.json", "onnx/model.onnx", "openvino/openvino_model.bin"})
    files[name] = "{}";
  files["modules.json"] = R"([{"path": "", "type": "Transformer"}, {"path": "1_Pooling", "type": "Pooling"},
      {"path": "2_Dense", "type": "Dense"}, {"path": "3_Normalize", "type": "Normalize"}])";
  CHECK(files_in(download()) == wanted);
}

TEST_CASE_FIXTURE(MockHub, "a download has the layout of huggingface_hub, and happens once") {
  ts::Progress last;
  const ts::HubOptions options{.on_progress = [&](const ts::Progress& progress) {
    CHECK(progress.bytes_done >= last.bytes_done);
    last = progress;
    return true;
  }};
  const fs::path snapshot = download(options);
  CHECK(snapshot == cache / "snapshots" / commit);
  CHECK(support::read_file(cache / "refs/main") == commit);
  CHECK(fs::read_symlink(snapshot / "config.json") ==
        "../../blobs/ce013625030ba8dba906f756967f9e9ca394464a");  // git's id.
  CHECK(fs::exists(home / "hub/.locks/models--owner--model/ce013625030ba8dba906f756967f9e9ca394464a.lock"));
  CHECK(files_in(cache / "blobs").size() == 3);
  check_weights(snapshot);
  CHECK(last.files == 3);
  CHECK(last.bytes_total == weights().size() + 8);
  CHECK(last.bytes_done == last.bytes_total);

  hub.take_requests();
  CHECK(download(options) == snapshot);
  CHECK(hub.take_requests().size() == 1);
}

TEST_CASE_FIXTURE(MockHub, "only the files that are needed come") {
  for (const char* name :
       {"README.md", "vocab.json", "merges.txt", "tokenizer_config.json", "pytorch_model.bin", "onnx/model.onnx"})
    files[name] = name;
  SUBCASE("in stages") {
    CHECK(files_in(download({.weights = false, .tokenizer = false})) == Names{"config.json"});
    CHECK(files_in(download({.tokenizer = false})) == Names{"config.json", "model.safetensors"});
    CHECK(files_in(download()) == Names{"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"});
  }
  SUBCASE("older formats") {
    files.erase("model.safetensors");
    files.erase("tokenizer.json");
    CHECK(files_in(download()) ==
          Names{"config.json", "pytorch_model.bin", "vocab.json", "merges.txt", "tokenizer_config.json"});
  }
  SUBCASE("tiktoken's vocabulary, and a processor's template") {
    files = {{"config.json", files["config.json"]}, {"tiktoken.model", "a"}, {"processor_config.json", "{}"}};
    CHECK(files_in(download({.weights = false})) == Names{"config.json", "tiktoken.model", "processor_config.json"});
  }
  SUBCASE("the shards that the index names") {
    files.erase("model.safetensors");
    files["1.safetensors"] = files["more/2.safetensors"] = files["consolidated.safetensors"] = "shard";
    files["model.safetensors.index.json"] =
        R"({"weight_map": {"a": "1.safetensors", "b": "more/2.safetensors", "c": "1.safetensors"}})";
    const fs::path snapshot = download({.tokenizer = false});
    CHECK(files_in(snapshot) ==
          Names{"config.json", "model.safetensors.index.json", "1.safetensors", "more/2.safetensors"});
    CHECK(support::read_file(snapshot / "more/2.safetensors") == "shard");
    fs::remove(snapshot / "1.safetensors");
    variables.set("HF_HUB_OFFLINE", "1");
    support::check_fails<ts::CommunicationError>([] { download(); }, {"lacks 1.safetensors"});
  }
  SUBCASE("weights that are already there") {
    support::write_file(download({.weights = false}) / "pytorch_model.bin", "earlier");
    CHECK_FALSE(fs::exists(download() / "model.safetensors"));
  }
  SUBCASE("an adapter beside the weights, and a chat template") {
    for (const char* name :
         {"adapter_config.json", "adapter_model.safetensors", "adapter_model.bin", "chat_template.jinja"})
      files[name] = name;
    CHECK(files_in(download({.weights = false})) ==
          Names{"config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"});
    CHECK(files_in(download()) == Names{"config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja",
                                        "model.safetensors", "adapter_config.json", "adapter_model.safetensors"});
  }
  SUBCASE("an adapter by itself") {
    support::check_fails<ts::FileError>([] { download({.adapter = true}); }, {"no PEFT adapter"});
    for (const char* name : {"adapter_config.json", "adapter_model.bin"}) files[name] = name;
    CHECK(files_in(download({.tokenizer = false, .adapter = true})) ==
          Names{"adapter_config.json", "adapter_model.bin"});
  }
  SUBCASE("the chat template for tools") {
    files["additional_chat_templates/tool_use.jinja"] = "tools";
    CHECK(support::read_file(download({.weights = false}) / "additional_chat_templates/tool_use.jinja") == "tools");
  }
  SUBCASE("the weights that the config names") {
    files["config.json"] = R"({"transformers_weights": "own.safetensors"})";
    files["own.safetensors"] = "own";
    const fs::path snapshot = download({.tokenizer = false});
    CHECK(files_in(snapshot) == Names{"config.json", "own.safetensors"});
    variables.set("HF_HUB_OFFLINE", "1");
    CHECK(download() == snapshot);
  }
  SUBCASE("no weights") {
    files.erase("model.safetensors");
    files.erase("pytorch_model.bin");
    support::check_fails<ts::Unsupported>([] { download(); }, {"owner/model", "model.safetensors"});
  }
}

TEST_CASE_FIXTURE(MockHub, "a new commit reuses blobs, and takes over only when it is complete") {
  const fs::path old = download({.revision = "refs/pr/1"});
  CHECK(hub.take_requests()[0].path().ends_with("/refs%2Fpr%2F1"));
  commit = std::string(40, 'b');
  files["config.json"] = "changed";
  CHECK_THROWS_AS(download({.revision = "refs/pr/1", .on_progress = [](const ts::Progress&) { return false; }}),
                  ts::Cancelled);
  CHECK(support::read_file(cache / "refs/refs/pr/1") == old.filename());
  check_weights(download({.revision = "refs/pr/1"}));
  CHECK(support::read_file(cache / "refs/refs/pr/1") == commit);
  CHECK(storage.take_requests().size() == 1);
}

TEST_CASE_FIXTURE(MockHub, "a broken download resumes") {
  SUBCASE("within a call, for as long as it advances") {
    interfere_with_weights([](HttpResponse& response) { response.sent = 20'000; });
    check_weights(download());
    CHECK(storage.take_requests().at(4).header("Range") == "bytes=80000-");
  }
  SUBCASE("in the next call") {
    interfere_with_weights([](HttpResponse& response) {
      response.sent = response.status == 200 ? 30'000 : 0;
      response.headers += "Retry-After: 0\r\n";
    });
    support::check_fails<ts::CommunicationError>([] { download(); }, {"model.safetensors", "resume"});
    CHECK_FALSE(fs::exists(weights_blob()));
    CHECK_FALSE(fs::exists(cache / "refs/main"));
    storage.take_requests();
    interfere_with_weights([](HttpResponse&) {});
    check_weights(download());
    CHECK(storage.take_requests().at(0).header("Range") == "bytes=30000-");
  }
  SUBCASE("or starts again") {
    fs::create_directories(cache / "blobs");
    support::write_file(partial_weights(), weights().substr(0, 500));
    SUBCASE("if the server ignores ranges") {
      interfere_with_weights([](HttpResponse& response) { response = {200, weights()}; });
    }
    SUBCASE("if the part is damaged") { support::write_file(partial_weights(), "damaged"); }
    SUBCASE("if the part is too long") { support::write_file(partial_weights(), weights() + "!"); }
    check_weights(download());
  }
  CHECK(drafts().empty());
}

TEST_CASE_FIXTURE(MockHub, "wrong bytes never enter the cache") {
  SUBCASE("changed") {
    interfere_with_weights([](HttpResponse& response) { response.body[77] = 'x'; });
  }
  SUBCASE("too many") {
    interfere_with_weights([](HttpResponse& response) { response.body += 'x'; });
  }
  SUBCASE("an error page") {
    interfere_with_weights([](HttpResponse& response) { response.status = 403; });
  }
  support::check_fails<ts::CommunicationError>([] { download(); }, {"model.safetensors"});
  CHECK_FALSE(fs::exists(weights_blob()));
  CHECK(drafts().empty());
}

TEST_CASE_FIXTURE(MockHub, "downloads at the same time fetch each file once") {
  {
    std::array<std::jthread, 4> threads;
    for (std::jthread& thread : threads) thread = std::jthread([] { check_weights(download()); });
  }
  CHECK(storage.take_requests().size() == 1);
  CHECK(files_in(cache / "blobs").size() == 3);
}

TEST_CASE_FIXTURE(MockHub, "waiting for another's lock can be cancelled") {
  download({.weights = false});
  const ts::detail::hub::FileLock theirs(
      home / "hub/.locks/models--owner--model" / (weights_blob().filename() += ".lock"), [] {});
  int reports = 0;
  CHECK_THROWS_AS(download({.on_progress = [&](const ts::Progress&) { return ++reports < 3; }}), ts::Cancelled);
  CHECK(storage.take_requests().empty());
}

TEST_CASE_FIXTURE(MockHub, "without the hub, the cache serves") {
  const fs::path snapshot = download({.weights = false});
  std::string reason = "cannot reach";
  SUBCASE("no network") {
    interfere = [](const HttpRequest&, HttpResponse& response) { response.status = 0; };
  }
  SUBCASE("an outage") {
    interfere = [](const HttpRequest&, HttpResponse& response) { response = {503, "", "Retry-After: 0\r\n"}; };
    reason = "503";
  }
  SUBCASE("a log-in page") {
    interfere = [](const HttpRequest&, HttpResponse& response) { response = {200, "<html>"}; };
    reason = "does not answer";
  }
  SUBCASE("by choice") {
    interfere = [](const HttpRequest&, HttpResponse&) { FAIL_CHECK("the network was used"); };
    variables.set("HF_HUB_OFFLINE", "True");
    reason = "HF_HUB_OFFLINE";
  }
  CHECK(download({.weights = false}) == snapshot);
  CHECK(download({.revision = commit, .weights = false}) == snapshot);
  support::check_fails<ts::CommunicationError>([] { download(); }, {reason, "lacks the weights", "pass its folder"});
  support::check_fails<ts::CommunicationError>([] { ts::download("owner/other"); },
                                               {reason, "owner/other", "pass its folder"});
}

TEST_CASE_FIXTURE(MockHub, "an unknown or private model points to the token") {
  support::check_fails<ts::CommunicationError>([] { ts::download("owner/private"); },
                                               {"owner/private", "401", "HF_TOKEN"});
}

TEST_CASE_FIXTURE(MockHub, "HF_HUB_CACHE moves the cache") {
  variables.set("HF_HUB_CACHE", home / "elsewhere");
  CHECK(download() == home / "elsewhere/models--owner--model/snapshots" / commit);
  variables.set("HF_HUB_CACHE", home / "elsewhere/models--owner--model/refs/main");
  support::check_fails<ts::FileError>([] { download(); }, {"cannot write", "refs/main"});
}

}  // namespace text_test
