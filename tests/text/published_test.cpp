// The only tests of this folder that use the network.
#include "tensorshard/text/hub.hpp"
#include "text/tokenizer_cases.hpp"

namespace text_test {

TEST_CASE("published tokenizers give the ids and the text of AutoTokenizer") {
  const Json expected = Json::parse(shared_file("hub.json"));
  for (const auto& model : expected.items()) {
    CAPTURE(model.key());
    std::filesystem::path folder;
    try {
      folder = ts::download(model.key(), {.weights = false});
    } catch (const ts::CommunicationError& error) {
      MESSAGE("skipped: ", std::string(error.what()));
      continue;
    }
    check_results(ts::Tokenizer(folder), model.value());
  }
}

}  // namespace text_test
