// The results of encoders as JSON, for the command line and the server.
#pragma once

#include <array>
#include <charconv>
#include <span>
#include <string>
#include <vector>

#include "cli/request_fields.hpp"
#include "tensorshard/text/text_encoder.hpp"

namespace cli {

/// The fewest digits that give the same float again.
inline std::string shortest(float value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

/// JSON holds doubles, which would print a float with twice its digits.
inline OrderedJson float_json(float value) {
  const std::string digits = shortest(value);
  double wide = value;
  std::from_chars(digits.data(), digits.data() + digits.size(), wide);
  return wide;
}

inline OrderedJson vector_json(std::span<const float> values) {
  OrderedJson list = OrderedJson::array();
  for (const float value : values) list.push_back(float_json(value));
  return list;
}

inline void add_usage(OrderedJson& result, ts::TokenUsage usage) {
  result["tokens"] = usage.tokens;
  result["truncated_tokens"] = usage.truncated_tokens;
}

inline OrderedJson labels_json(const std::vector<ts::ScoredLabel>& labels, const char* key) {
  OrderedJson list = OrderedJson::array();
  for (const auto& [label, id, score] : labels)
    list.push_back({{key, label}, {"id", id}, {"score", float_json(score)}});
  return list;
}

inline OrderedJson span_json(const ts::TextSpan& span) {
  OrderedJson object{{"text", span.text}, {"start_byte", span.bytes.first}, {"end_byte", span.bytes.last}};
  if (!span.label.empty()) object["label"] = span.label;
  object["score"] = float_json(span.score);
  return object;
}

inline void add_classification(OrderedJson& result, const ts::Classification& found, ts::HeadKind head) {
  if (head == ts::HeadKind::text) {
    result["labels"] = labels_json(found.labels, "label");
  } else if (head == ts::HeadKind::span) {
    result["answer"] = found.answer ? span_json(*found.answer) : OrderedJson();
  } else {
    OrderedJson& list = result[head == ts::HeadKind::token ? "entities" : "masks"] = OrderedJson::array();
    for (const ts::TextSpan& entity : found.entities) list.push_back(span_json(entity));
    for (const auto& words : found.masks) list.push_back(labels_json(words, "word"));
  }
}

}  // namespace cli
