// Reading and checking SentencePiece models: tokenizer.model and spiece.model.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/text/tokenizer/character_map.hpp"
#include "tensorshard/text/tokenizer/lookup.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// A field of a Protocol Buffers message.
struct MessageField {
  enum Wire : std::uint8_t { varint = 0, fixed64 = 1, sized = 2, fixed32 = 5 };

  std::uint64_t tag = 0;
  std::uint64_t number = 0;
  std::string_view bytes{};  ///< Of a sized field.
  std::string_view whole{};  ///< As it is written.

  /// Like the library, we must pass over a field of the wrong type, or we would check other values than it uses.
  [[nodiscard]] bool is(std::uint64_t field, Wire wire) const { return tag == field * 8 + wire; }
};

inline void for_each_field(std::string_view message, FunctionRef<void(const MessageField&)> visit) {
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
    const std::string_view start = message;
    MessageField field{.tag = varint()};
    const std::uint64_t wire = field.tag >> 32U == 0 ? field.tag % 8 : 7;
    if (wire == MessageField::varint) {
      field.number = varint();
    } else if (wire == MessageField::sized) {
      field.bytes = take(varint());
    } else if (wire == MessageField::fixed64 || wire == MessageField::fixed32) {
      for (unsigned shift = 0; shift < (wire == MessageField::fixed64 ? 64U : 32U); shift += 8)
        field.number |= std::uint64_t{byte_at(take(1), 0)} << shift;
    } else {
      fail<FileError>("it is no SentencePiece model");
    }
    field.whole = start.substr(0, start.size() - message.size());
    visit(field);
  }
}

/// What transformers takes from a model. The library shows these only through generated code, which it does not
/// install. The field numbers are those of sentencepiece_model.proto.
struct SentencePieceFile {
  enum Kind : std::uint8_t { normal = 1, unknown = 2, control = 3, user_defined = 4, last_kind = 6 };

  struct Piece {
    std::string text;
    float score = 0;
    std::uint64_t kind = normal;
  };

  std::string bytes;  ///< The fields that encoding needs. Others would have the library run tests, and print.
  std::vector<Piece> pieces;
  std::string character_map;
  bool adds_space = true;
  bool trims_spaces = true;

  SentencePieceFile() = default;

  explicit SentencePieceFile(std::string_view contents) {
    for_each_field(contents, [&](const MessageField& field) {
      if (field.is(1, sized)) {
        read_piece(field.bytes);
      } else if (field.is(3, sized)) {
        read_normalizer(field.bytes);
      } else if (!field.is(2, sized)) {  // The trainer's settings.
        return;
      }
      bytes += field.whole;
    });
    if (pieces.empty()) fail<FileError>("it is no SentencePiece model");
    if (!character_map.empty()) std::ignore = CharacterMap(character_map);
    check_user_pieces();
  }

  /// A field that comes again overrides the first. This is normalizer_spec { precompiled_charsmap: ""
  /// add_dummy_prefix: false remove_extra_whitespaces: false }.
  void drop_normalizer() { bytes += {'\x1A', '\x06', '\x12', '\x00', '\x18', '\x00', '\x20', '\x00'}; }

 private:
  using enum MessageField::Wire;

  void read_piece(std::string_view message) {
    Piece& piece = pieces.emplace_back();
    require_within(pieces.size(), max_tokens, "tokens");
    for_each_field(message, [&](const MessageField& field) {
      if (field.is(1, sized)) piece.text = field.bytes;
      if (field.is(2, fixed32)) piece.score = std::bit_cast<float>(static_cast<std::uint32_t>(field.number));
      if (!field.is(3, varint)) return;
      if (field.number < normal || field.number > last_kind)
        fail<FileError>("piece ", pieces.size() - 1, " is of no known type");
      piece.kind = field.number;
    });
    require_within(piece.text.size(), max_searched_bytes, "bytes in a token");
    if (!is_utf8(piece.text)) fail<FileError>("piece ", pieces.size() - 1, " is not UTF-8");
    if (std::isnan(piece.score)) fail<FileError>("piece ", pieces.size() - 1, " has a score that is no number");
  }

  void read_normalizer(std::string_view message) {
    for_each_field(message, [&](const MessageField& field) {
      if (field.is(2, sized)) character_map = field.bytes;
      if (field.is(3, varint)) adds_space = field.number != 0;
      if (field.is(4, varint)) trims_spaces = field.number != 0;
    });
  }

  void check_user_pieces() const {
    std::vector<std::string_view> texts;
    for (const Piece& piece : pieces) {
      if (piece.kind == user_defined) texts.emplace_back(piece.text.c_str());  // The library stops at a NUL.
    }
    PrefixTree tree;
    for (const std::string_view text : texts) tree.assign(text, 0);
    for (const std::string_view text : texts) {
      size_t nested = 0;
      tree.for_each_prefix(text, [&](size_t, TokenId) { ++nested; });
      require_within(nested, max_nested_user_pieces, "user-defined pieces that start one another");
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
