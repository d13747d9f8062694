// download, from a cache that the test lays out. It does not use the network.
#include "tensorshard/text/hub.hpp"

#include <cstdlib>

#include "helpers.hpp"

namespace release_0_1_0 {

TEST_CASE("the fields of HubOptions") {
  const ts::HubOptions defaults{};
  CHECK((defaults.revision == "main" && defaults.weights && defaults.tokenizer && !defaults.on_progress));
  const ts::ProgressCallback callback = [](const ts::Progress&) { return true; };
  const ts::HubOptions by_name{.revision = "a", .weights = false, .tokenizer = true, .on_progress = callback};
  const ts::HubOptions by_position{"a", false, true, callback};
  for (const ts::HubOptions& given : {by_name, by_position})
    CHECK((given.revision == "a" && !given.weights && given.tokenizer && given.on_progress));
}

TEST_CASE("download") {
  const ScratchFolder cache;
  const std::string commit(40, 'a');
  const fs::path model = cache / "models--owner--name";
  sample("llama").write(model / "snapshots" / commit);
  fs::create_directory(model / "refs");
  support::write_file(model / "refs/main", commit);
  setenv("HF_HUB_CACHE", cache.path().c_str(), 1);
  setenv("HF_HUB_OFFLINE", "1", 1);

  const fs::path folder = ts::download("owner/name");
  CHECK(folder == model / "snapshots" / commit);
  CHECK(ts::download("owner/name", {.revision = commit, .weights = false}) == folder);
  check_fails<ts::CommunicationError>([] { ts::download("owner/other"); }, {"owner/other"});
}

}  // namespace release_0_1_0
