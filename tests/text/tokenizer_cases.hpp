// A tokenizer of a few tokens, and checking any against its expected results.
#pragma once

#include <doctest/doctest.h>

#include <span>
#include <string>
#include <vector>

#include "text/case_folder.hpp"

namespace text_test {

using Ids = std::vector<ts::TokenId>;

/// a, b, space, "ab", "a ", "a b" and "ba" have the ids 0 to 6.
inline ts::Tokenizer tiny_bpe(const std::string& changes) {
  Json document = Json::parse(R"({"decoder": {"type": "Fuse"}, "model": {"type": "BPE", "merges": [],
      "vocab": {"a": 0, "b": 1, " ": 2, "ab": 3, "a ": 4, "a b": 5, "ba": 6}}})");
  document.merge_patch(Json::parse(changes));
  const support::ScratchFolder folder;
  support::write_file(folder / "tokenizer.json", document.dump());
  return ts::Tokenizer(folder.path());
}

inline std::string streamed(const ts::Tokenizer& tokenizer, std::span<const ts::TokenId> ids,
                            std::span<const ts::TokenId> context = {}) {
  ts::TextStream stream(tokenizer, context);
  std::string text;
  for (const ts::TokenId id : ids) text += stream.push(id);
  return text + stream.finish();
}

inline void check_results(const ts::Tokenizer& tokenizer, const Json& results) {
  static const std::vector<std::string> texts = Json::parse(shared_file("texts.json"));
  REQUIRE(results.size() == texts.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    const Json& row = results[i];
    if (row.is_null()) continue;
    CAPTURE(texts[i]);
    CHECK(Json(tokenizer.encode(texts[i])).dump() == row[0].dump());
    if (row.size() == 1) continue;
    const Ids ids = row[0];
    const std::string skipped = row[1].is_string() ? row[1].get<std::string>() : texts[i];
    CHECK(tokenizer.decode(ids) == skipped);
    CHECK(streamed(tokenizer, ids) == skipped);
    CHECK(tokenizer.decode(ids, false) == (row[2].is_string() ? row[2].get<std::string>() : skipped));
  }
}

}  // namespace text_test
