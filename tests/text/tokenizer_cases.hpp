// The tokenizers that tests/reference/make_tokenizers.py wrote, and their expected results.
#pragma once

#include <doctest/doctest.h>

#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "support/files.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace text_test {

namespace ts = tensorshard;
using Json = nlohmann::json;
using Ids = std::vector<ts::TokenId>;

inline std::string shared_file(const std::string& name) {
  return support::read_file(support::data_folder() / "text" / name);
}

inline const Json& cases() {
  static const Json all = Json::parse(shared_file("cases.json"));
  return all;
}

/// The model folder of a case.
class CaseFolder : public support::ScratchFolder {
 public:
  explicit CaseFolder(const std::string& name) {
    for (const auto& [file, content] : cases().at(name).at("files").items()) {
      support::write_file(
          *this / file, content.is_object() ? content.dump() : shared_file(content.is_array() ? content[0] : content));
      if (content.is_array()) patch(file, content[1]);
    }
  }

  void patch(const std::string& file, const Json& changes) const {
    Json document = Json::parse(support::read_file(*this / file));
    document.merge_patch(changes);
    support::write_file(*this / file, document.dump());
  }
};

inline ts::Tokenizer tokenizer_of(const std::string& name) { return ts::Tokenizer(CaseFolder(name).path()); }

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
