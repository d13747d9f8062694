// A SentencePiece model whose pieces have their ids in another vocabulary.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/tokenizer/sentencepiece.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

class MappedSentencePiece final : public WordModel {
 public:
  MappedSentencePiece(const Json& model, const SentencePieceFile& file, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        unknown_(vocabulary.find(string_of(model.at("unk_token")))),
        leading_code_(flag_or(model, "leading_code")) {
    if (unknown_ == no_token) fail<FileError>("the vocabulary lacks ", model.at("unk_token").dump());
    load_sentencepiece(processor_, file.bytes);
  }

  void encode(const Words& words, std::vector<TokenId>& ids) const override {
    std::vector<std::string> pieces;
    for (const Range range : words.ranges) {
      std::string_view text = slice(words.text, range);
      const size_t end = leading_code_ && text.starts_with(">>") ? text.find("<<") : std::string_view::npos;
      if (end != std::string_view::npos) {
        ids.push_back(id_of(text.substr(0, end + 2)));
        text.remove_prefix(end + 2);
      }
      const auto status = processor_.Encode(std::string(text), &pieces);
      if (!status.ok()) fail<InvalidArgument>("SentencePiece cannot encode the text: ", status.ToString());
      for (const std::string& piece : pieces) ids.push_back(id_of(piece));
    }
  }

 private:
  [[nodiscard]] TokenId id_of(std::string_view piece) const {
    const TokenId id = vocabulary_.find(piece);
    return id == no_token ? unknown_ : id;
  }

  sentencepiece::SentencePieceProcessor processor_;
  const Vocabulary& vocabulary_;
  TokenId unknown_;
  bool leading_code_;  // Marian's: a text may start with a token such as >>deu<<.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
