// Encoding with the SentencePiece library.
#pragma once

#include <sentencepiece_processor.h>

#include <exception>
#include <string>
#include <vector>

#include "tensorshard/text/tokenizer/sentencepiece_file.hpp"
#include "tensorshard/text/tokenizer/vocabulary.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

inline void load_sentencepiece(sentencepiece::SentencePieceProcessor& processor, const std::string& bytes) {
  std::string problem;
  try {
    if (const auto status = processor.LoadFromSerializedProto(bytes); !status.ok()) problem = status.ToString();
  } catch (const std::exception& error) {  // Its trie builder throws.
    problem = error.what();
  }
  if (!problem.empty()) fail<FileError>(problem);
}

/// The library does its own normalising and splitting.
class SentencePiece final : public WordModel {
 public:
  SentencePiece(const Json& model, const SentencePieceFile& file)
      : scheme_(prepend_scheme_of(model)), trims_spaces_(file.trims_spaces) {
    load_sentencepiece(with_space_, file.bytes);
    // A field that comes again overrides the first: this is normalizer_spec { add_dummy_prefix: false }.
    if (scheme_ != Prepend::always)
      load_sentencepiece(without_space_, file.bytes + std::string{'\x1A', '\x02', '\x18', '\x00'});
  }

  void encode(const Words& words, std::vector<TokenId>& ids) const override {
    const bool has_space = words.text.starts_with(metaspace) || (words.text.starts_with(' ') && !trims_spaces_);
    const bool prepend = scheme_ == Prepend::always || (scheme_ == Prepend::first && words.start_input && !has_space);
    std::vector<int> found;
    const auto status = (prepend ? with_space_ : without_space_).Encode(words.text, &found);
    if (!status.ok()) fail<InvalidArgument>("SentencePiece cannot encode the text: ", status.ToString());
    ids.insert(ids.end(), found.begin(), found.end());
  }

 private:
  sentencepiece::SentencePieceProcessor with_space_;
  sentencepiece::SentencePieceProcessor without_space_;
  Prepend scheme_;
  bool trims_spaces_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
