// The only tests of this folder that use the network.
#include "support/download.hpp"
#include "text/tokenizer_cases.hpp"

namespace text_test {

TEST_CASE("published tokenizers give the ids and the text of AutoTokenizer" * doctest::test_suite("published") *
          doctest::skip()) {
  const Json expected = Json::parse(shared_file("hub.json"));
  for (const auto& model : expected.items()) {
    CAPTURE(model.key());
    if (const auto folder = support::download_or_skip(model.key(), {.weights = false}))
      check_results(ts::Tokenizer(*folder), model.value());
  }
}

}  // namespace text_test
