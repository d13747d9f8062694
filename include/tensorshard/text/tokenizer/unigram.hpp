// The Unigram model: of all ways to cut a word into pieces, the one with the highest total score.
#pragma once

#include <algorithm>
#include <limits>
#include <string_view>
#include <vector>

#include "tensorshard/text/tokenizer/vocabulary.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

class Unigram final : public WordModel {
 public:
  Unigram(const Json& model, const Vocabulary& vocabulary) : vocabulary_(vocabulary), bytes_(model, vocabulary) {
    for (const Json& entry : model.at("vocab")) {
      pieces_.assign(string_of(entry.at(0)), static_cast<TokenId>(scores_.size()));
      scores_.push_back(entry.at(1).get<double>());
    }
    constexpr double unknown_penalty = 10;
    unknown_score_ = *std::min_element(scores_.begin(), scores_.end()) - unknown_penalty;
    if (const Json& id = member(model, "unk_id"); !id.is_null()) unknown_ = token_id_of(id);
    if (unknown_ >= vocabulary.size()) fail<FileError>("unk_id ", unknown_, " is outside the vocabulary");
  }

  void encode(const Words& words, std::vector<TokenId>& ids) const override {
    std::vector<Path> best;
    std::vector<Range> cuts;
    for (const Range range : words.ranges) {
      const std::string_view word = slice(words.text, range);
      search(word, best);

      for (size_t end = word.size(); end > 0; end = cuts.back().first) {
        size_t start = best[end].start;
        while (best[end].id == unknown_ && start > 0 && best[start].id == unknown_) start = best[start].start;
        cuts.push_back({start, end});  // A run of unknown characters is one token.
      }
      for (; !cuts.empty(); cuts.pop_back()) append(slice(word, cuts.back()), best[cuts.back().last].id, ids);
    }
  }

 private:
  /// The best way to reach an offset: its score, and its last piece.
  struct Path {
    double score = 0;
    size_t start = std::string_view::npos;
    TokenId id = no_token;
  };

  /// Viterbi's algorithm.
  void search(std::string_view word, std::vector<Path>& best) const {
    best.assign(word.size() + 1, {});
    for (size_t start = 0; start < word.size();) {
      const auto extend = [&](size_t length, TokenId id, double score) {
        Path& path = best[start + length];
        score += best[start].score;
        if (path.start == std::string_view::npos || score > path.score) path = {score, start, id};
      };
      const size_t character = first_character(word.substr(start)).size();
      bool known = false;
      pieces_.for_each_prefix(word.substr(start), [&](size_t length, TokenId id) {
        extend(length, id, scores_[static_cast<size_t>(id)]);
        known = known || length == character;
      });
      if (!known) extend(character, unknown_, unknown_score_);
      start += character;
    }
  }

  void append(std::string_view piece, TokenId id, std::vector<TokenId>& ids) const {
    if (id == unknown_) id = vocabulary_.find(piece);
    if (id == no_token && bytes_.append(piece, ids)) return;
    if (id == no_token && unknown_ == no_token)
      fail<InvalidArgument>("the tokenizer has no token for \"", first_character(piece), "\"");
    ids.push_back(id == no_token ? unknown_ : id);
  }

  const Vocabulary& vocabulary_;
  ByteFallback bytes_;
  PrefixTree pieces_;
  std::vector<double> scores_;
  TokenId unknown_ = no_token;
  double unknown_score_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
