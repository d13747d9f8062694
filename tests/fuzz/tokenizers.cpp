// A tokenizer's files in all their forms, then encoding prompt.txt and decoding.
#include <numeric>
#include <set>

#include "fuzz/target.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace fuzz::tokenizers {

namespace ts = tensorshard;
using Json = nlohmann::json;

/// Keeps a few merges and the pieces that they need: the rest would cost time and reach no other code.
void shrink(Json& model) {
  if (!model.contains("merges")) return;
  Json& merges = model["merges"];
  merges.erase(merges.begin() + 12, merges.end());
  std::set<std::string> kept{"<unk>", "<s>", "</s>", "<0x0A>", "<0xC3>", "<0xA9>", "a", "e", "h", "t"};
  for (const Json& merge : merges) {
    const std::string left = merge[0], right = merge[1];
    kept.insert({left, right, left + right});
  }
  Json vocabulary;
  for (const std::string& piece : kept) vocabulary.emplace(piece, vocabulary.size());
  model["vocab"] = vocabulary;
}

/// `recipe` is as in cases.json: an object, the name of a shared file, or such a name and a patch.
std::string file_from(const Json& recipe) {
  if (recipe.is_object()) return recipe.dump();
  std::string shared = sample_file("text/" + (recipe.is_array() ? recipe[0] : recipe).get<std::string>());
  if (!recipe.is_array()) return shared;
  Json document = Json::parse(shared);
  document.merge_patch(recipe[1]);
  shrink(document["model"]);
  return document.dump();
}

std::vector<Folder> seeds() {
  std::vector<Folder> all;
  for (const Json& each : Json::parse(sample_file("text/cases.json"))) {
    Folder& folder = all.emplace_back();
    for (const auto& file : each.at("files").items()) folder[file.key()] = file_from(file.value());
    folder["prompt.txt"] =
        "It's the  rank , <s> <L> WORD <R> 1234 e\u0301\uFB01 \u5206\U0001F600\n\n<|endoftext|></s> ";
  }
  return all;
}

void check_decoding(const ts::Tokenizer& tokenizer, const std::vector<ts::TokenId>& ids) {
  ts::TextStream stream(tokenizer);
  std::string streamed;
  for (const ts::TokenId id : ids) streamed += stream.push(id);
  require(streamed + stream.finish() == tokenizer.decode(ids), "a stream gives what decode gives");
  require(ts::detail::text::is_utf8(tokenizer.decode(ids, false)), "decoded text is UTF-8");
}

void run(const fs::path& folder) {
  const ts::Tokenizer tokenizer(folder);
  std::vector<ts::TokenId> first_ids(48);
  std::iota(first_ids.begin(), first_ids.end(), -1);
  check_decoding(tokenizer, first_ids);
  check_decoding(tokenizer, tokenizer.encode(ts::detail::read_file(folder / "prompt.txt")));
}

const bool is_set = set_target({seeds, run});

}  // namespace fuzz::tokenizers
