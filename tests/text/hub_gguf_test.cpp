// Downloading one of a repository's GGUF files.
#include "text/mock_hub.hpp"

namespace text_test {

struct GgufHub : MockHub {
  GgufHub() {
    files.clear();
    for (const char* name :
         {"m-Q4_K.gguf", "m-Q4_K_M.gguf", "m.F16.GGUF", "m-BF16.gguf", "mmproj-F16.gguf", "m-IQ4_XS.gguf",
          "m-UD-IQ4_XS.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"})
      files[name] = name;
  }

  static fs::path download(const std::string& tag) { return ts::download("owner/model" + tag); }
  [[nodiscard]] size_t fetched() const {
    const auto is_blob = [](const fs::directory_entry& entry) { return entry.path().filename().native().size() == 40; };
    return static_cast<size_t>(std::ranges::count_if(fs::directory_iterator(cache / "blobs"), is_blob));
  }
};

TEST_CASE_FIXTURE(GgufHub, "a tag fetches one GGUF file, or its parts, and nothing else") {
  CHECK(download(":q4_k") == cache / "snapshots" / commit / "m-Q4_K.gguf");
  CHECK(fetched() == 1);
  const fs::path first = download(":Q8_0");
  CHECK(support::read_file(first) == "Q8_0/m-Q8_0-00001-of-00002.gguf");
  CHECK(fs::exists(first.parent_path() / "m-Q8_0-00002-of-00002.gguf"));
  CHECK(fetched() == 3);
  CHECK(download(":F16").filename() == "m.F16.GGUF");
  CHECK(download(":UD-IQ4_XS").filename() == "m-UD-IQ4_XS.gguf");
  CHECK(download(":m-IQ4_XS").filename() == "m-IQ4_XS.gguf");
  CHECK(download(":m-BF16.gguf").filename() == "m-BF16.gguf");
}

TEST_CASE_FIXTURE(GgufHub, "a tag that is absent, unknown or ambiguous gets the choices") {
  const auto check = [](const std::string& tag, std::string_view mention) {
    support::check_fails<ts::InvalidArgument>([&] { download(tag); }, {mention});
  };
  const std::string_view choices = "Q8_0, BF16, m-IQ4_XS, Q4_K, Q4_K_M, m-UD-IQ4_XS, F16";
  check("", choices);
  check(":Q4", choices);
  check(":IQ4_XS", "m-IQ4_XS.gguf, m-UD-IQ4_XS.gguf");
  check(":", "has no tag");
  check(":../m-Q4_K.gguf", "has no tag");
  files["config.json"] = "{}";
  check("", choices);
  files = {{"config.json", "{}"}, {"../m-Q4_K.gguf", "outside"}};
  check(":Q4_K", "lists no GGUF files");
}

TEST_CASE_FIXTURE(GgufHub, "the cache serves each tag offline, whichever commit it came from") {
  const fs::path older = download(":Q4_K_M"), split = download(":Q8_0");
  commit = std::string(40, 'b');
  const fs::path newer = download(":BF16");
  variables.set("HF_HUB_OFFLINE", "1");
  CHECK(download(":Q4_K_M") == older);
  CHECK(download(":m-Q4_K_M.gguf") == older);
  CHECK(download(":bf16") == newer);
  CHECK(download(":Q8_0") == split);
  fs::remove(split.parent_path() / "m-Q8_0-00002-of-00002.gguf");
  support::check_fails<ts::CommunicationError>([] { download(":Q8_0"); }, {"HF_HUB_OFFLINE", "the tag Q8_0"});
  support::check_fails<ts::CommunicationError>([] { download(""); }, {"it has the tags Q8_0, Q4_K_M"});
}

}  // namespace text_test
