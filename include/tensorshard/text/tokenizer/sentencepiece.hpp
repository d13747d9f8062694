// SentencePiece models: tokenizer.model and spiece.model.
#pragma once

#include <sentencepiece_processor.h>

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/tokenizer/vocabulary.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET::detail::text {

/// Visits the fields of a Protocol Buffers message. Each has either a number or bytes.
inline void for_each_field(std::string_view message,
                           FunctionRef<void(std::uint64_t field, std::uint64_t number, std::string_view bytes)> visit) {
  const auto take = [&](std::uint64_t count) {
    if (count > message.size()) fail<FileError>("it is cut short, or is no SentencePiece model");
    const std::string_view bytes = message.substr(0, count);
    message.remove_prefix(count);
    return bytes;
  };
  const auto varint = [&] {
    std::uint64_t value = 0;
    for (unsigned shift = 0, byte = 0x80; byte >= 0x80 && shift < 64; shift += 7) {
      byte = byte_at(take(1), 0);
      value |= std::uint64_t{byte & 0x7FU} << shift;
    }
    return value;
  };
  while (!message.empty()) {
    const std::uint64_t tag = varint();
    const std::uint64_t wire_type = tag % 8;
    std::uint64_t number = wire_type == 0 ? varint() : 0;
    const std::string_view bytes = wire_type == 2 ? take(varint()) : std::string_view();
    if (wire_type == 1 || wire_type == 5) {
      for (unsigned shift = 0; shift < (wire_type == 1 ? 64U : 32U); shift += 8)
        number |= std::uint64_t{byte_at(take(1), 0)} << shift;
    } else if (wire_type > 2) {
      fail<FileError>("it is no SentencePiece model");
    }
    visit(tag / 8, number, bytes);
  }
}

/// What transformers takes from a model. The library shows these only through generated code, which it does not
/// install. The field numbers are those of sentencepiece_model.proto.
struct SentencePieceFile {
  enum Kind : std::uint8_t { normal = 1, unknown = 2, control = 3, user_defined = 4 };

  struct Piece {
    std::string text;
    float score = 0;
    std::uint64_t kind = normal;
  };

  std::string bytes;
  std::vector<Piece> pieces;
  std::string character_map;
  bool adds_space = true;
  bool trims_spaces = true;

  SentencePieceFile() = default;

  explicit SentencePieceFile(std::string contents) : bytes(std::move(contents)) {
    for_each_field(bytes, [&](std::uint64_t field, std::uint64_t, std::string_view message) {
      if (field == 1) read_piece(message);
      if (field == 3) read_normalizer(message);
    });
    if (pieces.empty()) fail<FileError>("it is no SentencePiece model");
  }

 private:
  void read_piece(std::string_view message) {
    Piece& piece = pieces.emplace_back();
    for_each_field(message, [&](std::uint64_t field, std::uint64_t number, std::string_view text) {
      if (field == 1) piece.text = text;
      if (field == 2) piece.score = std::bit_cast<float>(static_cast<std::uint32_t>(number));
      if (field == 3) piece.kind = number;
    });
    if (!is_utf8(piece.text)) fail<FileError>("piece ", pieces.size() - 1, " is not UTF-8");
  }

  void read_normalizer(std::string_view message) {
    for_each_field(message, [&](std::uint64_t field, std::uint64_t number, std::string_view blob) {
      if (field == 2) character_map = blob;
      if (field == 3) adds_space = number != 0;
      if (field == 4) trims_spaces = number != 0;
    });
  }
};

/// Encodes with the SentencePiece library, which does its own normalising and splitting.
class SentencePiece final : public WordModel {
 public:
  SentencePiece(const Json& model, const SentencePieceFile& file)
      : scheme_(prepend_scheme_of(model)), trims_spaces_(file.trims_spaces) {
    load(with_space_, file.bytes);
    // A field that comes again overrides the first: this is normalizer_spec { add_dummy_prefix: false }.
    if (scheme_ != Prepend::always) load(without_space_, file.bytes + std::string{'\x1A', '\x02', '\x18', '\x00'});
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
  static void load(sentencepiece::SentencePieceProcessor& processor, const std::string& bytes) {
    if (const auto status = processor.LoadFromSerializedProto(bytes); !status.ok()) fail<FileError>(status.ToString());
  }

  sentencepiece::SentencePieceProcessor with_space_;
  sentencepiece::SentencePieceProcessor without_space_;
  Prepend scheme_;
  bool trims_spaces_;
};

}  // namespace tensorshard::inline TENSORSHARD_TARGET::detail::text
