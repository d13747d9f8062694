// The translation models' tokenizers and languages, against what tests/reference/make_translation.py got.
#include "tensorshard/text/translation.hpp"

#include "support/errors.hpp"
#include "text/case_folder.hpp"

namespace text_test::translation {

using Ids = std::vector<ts::TokenId>;

const Json& references() {
  static const Json all = Json::parse(support::read_file(support::data_folder() / "translation/cases.json"));
  return all;
}

struct Folder : support::ScratchFolder {
  explicit Folder(const Json& name) {
    const Json& all = references().at("cases");
    const Json& own = *std::find_if(all.begin(), all.end(), [&](const Json& each) { return each.at("name") == name; });
    for (const auto& [file, content] : own.at("files").items()) {
      const std::filesystem::path shared = support::data_folder() / "translation";
      support::write_file(
          *this / file, content.is_object() ? content.dump() : support::read_file(shared / content.get<std::string>()));
    }
  }
};

TEST_CASE("the translation models' tokenizers give the ids, texts and languages of transformers") {
  const auto texts = references().at("texts").get<std::vector<std::string>>();
  for (const Json& reference : references().at("cases")) {
    INFO(reference.at("name").dump());
    const ts::Tokenizer tokenizer(Folder(reference.at("name")).path());
    for (size_t index = 0; index < texts.size(); ++index) {
      const auto ids = reference.at("ids")[index].get<Ids>();
      CHECK(Json(tokenizer.encode(texts[index])) == Json(ids));
      CHECK(tokenizer.decode(ids) == reference.at("decoded")[index].get<std::string>());
    }
    const ts::Translation translation(tokenizer, {reference.value("source", ""), reference.value("target", "")});
    CHECK(Json(translation.encode(texts[0])) == reference.value("marked", reference.at("ids")[0]));
    CHECK(translation.options().first_token.value_or(-1) == reference.value("first_token", -1));
    CHECK(translation.options().decoder_start.value_or(-1) == reference.value("decoder_start", -1));
  }
}

TEST_CASE("a Marian text may name its own target, and an unknown language is answered with those there are") {
  const Folder folder("marian");
  const ts::Tokenizer marian(folder.path());
  const ts::Translation french(marian, {.target = "fra"});
  CHECK(marian.encode(">>fra<< the ranks") == french.encode("the ranks"));
  CHECK(french.encode(">>deu<< the ranks") == french.encode("the ranks"));

  const auto refused = [](const ts::Tokenizer& tokenizer, const ts::Languages& languages, std::string_view mention) {
    support::check_fails<ts::InvalidArgument>([&] { return ts::Translation(tokenizer, languages); }, {mention});
  };
  refused(marian, {.target = "de"}, "no target language \"de\": choose from deu, fra");
  refused(marian, {.source = "deu"}, "takes no source language");
  refused(ts::Tokenizer(Folder("nllb_json").path()), {.source = "de"}, "ace_Arab, deu_Latn, eng_Latn, zul_Latn");
  refused(ts::Tokenizer(Folder("pegasus").path()), {.target = "de"}, "takes no target language");

  support::write_file(folder / "tokenizer_config.json", R"({"separate_vocabs": true})");
  support::check_fails<ts::Unsupported>([&] { return ts::Tokenizer(folder.path()); }, {"separate_vocabs"});
  std::filesystem::remove(folder / "vocab.json");
  support::check_fails<ts::FileError>([&] { return ts::Tokenizer(folder.path()); }, {"vocab.json"});
}

}  // namespace text_test::translation
