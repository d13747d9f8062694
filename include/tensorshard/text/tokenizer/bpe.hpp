// Byte-pair encoding: start from characters, and keep merging the adjacent pair of lowest rank.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tensorshard/text/tokenizer/vocabulary.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

class Bpe final : public WordModel {
 public:
  Bpe(const Json& model, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        bytes_(model, vocabulary),
        word_end_(string_or(model, "end_of_word_suffix")),
        fuse_unknown_(flag_or(model, "fuse_unk")),
        whole_words_first_(flag_or(model, "ignore_merges")) {
    if (!string_or(model, "continuing_subword_prefix").empty()) refuse_step("BPE option", "continuing_subword_prefix");
    require_within(word_end_.size(), max_word_end_bytes, "bytes in end_of_word_suffix");
    if (const Json& dropout = member(model, "dropout"); !dropout.is_null() && dropout.get<double>() > 0) {
      refuse_step("BPE option", "dropout");
    }
    unknown_piece_ = string_or(model, "unk_token");
    if (flag_or(model, "merges_by_id")) {
      for (TokenId id = 0; id < vocabulary.id_limit(); ++id) add_merges_into(id);
      return;
    }
    std::uint32_t rank = 0;
    for (const Json& merge : model.at("merges")) add_merge(merge, rank++);
  }

  void encode(const Words& words, std::vector<TokenId>& ids) const override {
    Scratch scratch;
    std::unordered_map<std::string_view, Range> seen;  // Where in `ids` a word's tokens already are.
    for (const Range range : words.ranges) {
      const std::string_view word = slice(words.text, range);
      const auto [entry, is_new] = seen.try_emplace(word, Range{ids.size(), 0});
      if (is_new) {
        encode_word(word, scratch, ids);
        entry->second.last = ids.size();
      } else {
        for (size_t i = entry->second.first; i < entry->second.last; ++i) ids.push_back(ids[i]);
      }
    }
  }

 private:
  struct Merge {
    std::uint32_t rank;
    TokenId result;
  };

  /// A word's symbols as a linked list, in which a merge leaves `no_token` in the right one's place.
  struct Scratch {
    std::vector<TokenId> symbols;
    std::vector<std::uint32_t> previous, next;
    std::vector<std::uint64_t> heap;  ///< Rank, then position. Entries that a merge made stale are dropped on arrival.
  };

  /// "left right", or ["left", "right"], which allows spaces in the pieces.
  void add_merge(const Json& merge, std::uint32_t rank) {
    std::string_view left;
    std::string_view right;
    if (merge.is_string()) {
      const std::string_view line = string_of(merge);
      if (line.starts_with("#version")) return;
      if (std::count(line.begin(), line.end(), ' ') == 1) {
        left = line.substr(0, line.find(' '));
        right = line.substr(left.size() + 1);
      }
    } else if (merge.is_array() && merge.size() == 2) {
      left = string_of(merge[0]);
      right = string_of(merge[1]);
    }
    if (left.empty() || right.empty())
      fail<FileError>("merge ", rank + 1, ", \"", merge.is_string() ? string_of(merge) : merge.dump(),
                      "\", is not two pieces");
    const auto id_of = [&](std::string_view piece) {
      const TokenId id = vocabulary_.find(piece);
      if (id == no_token) fail<FileError>("merge ", rank + 1, " needs \"", piece, "\", which is not in the vocabulary");
      return id;
    };
    merges_.assign(id_of(left), id_of(right), {rank, id_of(concat(left, right))});
  }

  /// tiktoken has no list of merges: any two pieces that make a token merge, and the lower its id, the sooner.
  void add_merges_into(TokenId id) {
    const std::string_view piece = vocabulary_.piece(id);
    require_within(piece.size(), max_searched_bytes, "bytes in a token");
    for (size_t cut = 1; cut < piece.size(); ++cut) {
      const TokenId left = vocabulary_.find(piece.substr(0, cut));
      const TokenId right = left == no_token ? no_token : vocabulary_.find(piece.substr(cut));
      if (right != no_token) merges_.assign(left, right, {static_cast<std::uint32_t>(id), id});
    }
  }

  void spell(std::string_view word, std::vector<TokenId>& symbols) const {
    symbols.clear();
    bool after_unknown = false;
    std::string last;
    while (!word.empty()) {
      std::string_view character = take_character(word);
      if (word.empty() && !word_end_.empty()) character = last.append(character).append(word_end_);
      const TokenId id = vocabulary_.find(character);
      if (id != no_token) symbols.push_back(id);
      const bool unknown = id == no_token && !bytes_.append(character, symbols);
      // Without an unknown token the character is dropped, as in the `tokenizers` library.
      if (unknown && !unknown_piece_.empty() && !(fuse_unknown_ && after_unknown)) {
        symbols.push_back(vocabulary_.find(unknown_piece_));
        if (symbols.back() == no_token) fail<InvalidArgument>("the tokenizer has no token for \"", character, "\"");
      }
      after_unknown = unknown;
    }
  }

  /// O(n log n), since without a pre-tokenizer, as in Llama 2, the whole text is one word.
  void encode_word(std::string_view word, Scratch& scratch, std::vector<TokenId>& ids) const {
    if (const TokenId whole = whole_words_first_ ? vocabulary_.find(word) : no_token; whole != no_token) {
      return ids.push_back(whole);
    }
    spell(word, scratch.symbols);
    std::vector<TokenId>& symbols = scratch.symbols;
    std::vector<std::uint64_t>& heap = scratch.heap;
    const auto count = static_cast<std::uint32_t>(symbols.size());
    const auto merge_at = [&](std::uint32_t left) -> const Merge* {
      if (left >= count || symbols[left] == no_token || scratch.next[left] == count) return nullptr;
      return merges_.find(symbols[left], symbols[scratch.next[left]]);
    };
    const auto offer = [&](std::uint32_t left) {
      if (const Merge* merge = merge_at(left)) {
        heap.push_back((std::uint64_t{merge->rank} << 32U) | left);
        std::push_heap(heap.begin(), heap.end(), std::greater<>());
      }
    };
    scratch.previous.resize(count + 1);
    scratch.next.resize(count);
    for (std::uint32_t i = 0; i < count; ++i) {
      scratch.previous[i] = i - 1;  // Wraps around for the first, to a position that `merge_at` rejects.
      scratch.next[i] = i + 1;
      offer(i);
    }
    while (!heap.empty()) {
      std::pop_heap(heap.begin(), heap.end(), std::greater<>());
      const std::uint64_t best = heap.back();
      heap.pop_back();
      const auto left = static_cast<std::uint32_t>(best);
      const Merge* merge = merge_at(left);
      if (merge == nullptr || merge->rank != best >> 32U) continue;
      const std::uint32_t right = scratch.next[left];
      symbols[left] = merge->result;
      symbols[right] = no_token;
      scratch.next[left] = scratch.next[right];
      scratch.previous[scratch.next[left]] = left;
      offer(scratch.previous[left]);
      offer(left);
    }
    for (std::uint32_t i = 0; i < count; i = scratch.next[i]) ids.push_back(symbols[i]);
  }

  const Vocabulary& vocabulary_;
  ByteFallback bytes_;
  PairMap<Merge> merges_;
  std::string unknown_piece_;
  std::string word_end_;  ///< Joins a word's last character.
  bool fuse_unknown_;
  bool whole_words_first_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
