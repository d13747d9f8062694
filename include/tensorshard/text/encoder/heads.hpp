// From the logits of a head to labels, entities and answers.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/matrix_view.hpp"
#include "tensorshard/text/encoder/results.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::sentence {

inline std::vector<float> softmax(std::span<const float> logits) {
  const float best = std::ranges::max(logits);
  std::vector<float> shares;
  for (const float logit : logits) shares.push_back(std::exp(logit - best));
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (float& share : shares) share = static_cast<float>(share / total);
  return shares;
}

/// The highest `count`, and of equals the earlier.
inline std::vector<ScoredLabel> likeliest(std::span<const float> scores, size_t count,
                                          FunctionRef<std::string(size_t)> name_of) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), size_t{0});
  count = std::min(count, order.size());
  std::ranges::partial_sort(order, order.begin() + static_cast<std::ptrdiff_t>(count), [&](size_t a, size_t b) {
    return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
  });
  std::vector<ScoredLabel> best;
  for (const size_t id : std::span(order).first(count))
    best.push_back({name_of(id), static_cast<TokenId>(id), scores[id]});
  return best;
}

/// A word has the label of its first token. Neighbours of one kind join, unless a B- or an S- starts the later. O is
/// no entity. The score is the mean of the words'.
inline std::vector<TextSpan> entities_of(const Passage& passage, MatrixView<const float> logits,
                                         std::span<const std::string> labels) {
  std::vector<TextSpan> spans;
  float words = 0;
  for (size_t token = 0; token < logits.rows; ++token) {
    const TokenPlace& place = passage.tokens.places[token];
    if (place.text != TokenPlace::Text::first) continue;
    if (place.starts_word || spans.empty()) {
      const std::vector<float> shares = softmax(logits[token]);
      const auto best = std::ranges::max_element(shares);
      const std::string& label = labels[static_cast<size_t>(best - shares.begin())];
      const bool tagged =
          label.size() > 2 && label[1] == '-' && std::string_view("BIES").find(label[0]) != std::string_view::npos;
      const std::string kind = label.substr(tagged ? 2 : 0);
      if (spans.empty() || spans.back().label != kind || (tagged && (label[0] == 'B' || label[0] == 'S'))) {
        spans.push_back({.label = kind, .bytes = place.bytes});
        words = 0;
      }
      spans.back().score += (*best - spans.back().score) / ++words;
    }
    Range& bytes = spans.back().bytes;
    if (!place.bytes.empty())
      bytes = {bytes.empty() ? place.bytes.first : bytes.first, std::max(bytes.last, place.bytes.last)};
  }
  std::erase_if(spans, [](const TextSpan& span) { return span.label == "O" || span.bytes.empty(); });
  for (TextSpan& span : spans) span.text = passage.text.substr(span.bytes.first, span.bytes.size());
  return spans;
}

inline constexpr size_t longest_answer = 30;  ///< In tokens, as in BERT's evaluation on SQuAD.

/// The likeliest start and end in the second text, widened to whole words. The first token, which stands for no
/// answer, takes its share of the probability.
inline std::optional<TextSpan> answer_of(const Passage& passage, MatrixView<const float> logits) {
  const std::vector<TokenPlace>& places = passage.tokens.places;
  const auto in_context = [&](size_t token) {
    return token < places.size() && places[token].text == TokenPlace::Text::second;
  };
  const auto shares_of = [&](size_t column) {
    std::vector<float> kept(places.size(), -std::numeric_limits<float>::infinity());
    for (size_t token = 0; token < places.size(); ++token) {
      if (token == 0 || in_context(token)) kept[token] = logits[token][column];
    }
    return softmax(kept);
  };
  const std::vector<float> starts = shares_of(0), ends = shares_of(1);
  float best = -1;
  size_t first = 0, last = 0;
  for (size_t start = 0; start < places.size(); ++start) {
    for (size_t end = start; in_context(end) && end < start + longest_answer; ++end) {
      if (starts[start] * ends[end] > best) best = starts[start] * ends[end], first = start, last = end;
    }
  }
  if (best < 0) return std::nullopt;
  while (!places[first].starts_word && in_context(first - 1)) --first;
  while (in_context(last + 1) && !places[last + 1].starts_word) ++last;
  const Range bytes{places[first].bytes.first, std::max(places[first].bytes.first, places[last].bytes.last)};
  return TextSpan{.text = passage.text.substr(bytes.first, bytes.size()), .bytes = bytes, .score = best};
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::sentence
