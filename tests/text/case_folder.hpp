// The tokenizers that tests/reference/make_tokenizers.py and make_encoder_tokenizers.py wrote, as model folders.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "support/files.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace text_test {

namespace ts = tensorshard;
using Json = nlohmann::json;

inline std::string shared_file(const std::string& name) {
  return support::read_file(support::data_folder() / "text" / name);
}

inline const Json& cases() {
  static const Json all = [] {
    Json both = Json::parse(shared_file("cases.json"));
    both.update(Json::parse(shared_file("encoder_cases.json")));
    return both;
  }();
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

}  // namespace text_test
