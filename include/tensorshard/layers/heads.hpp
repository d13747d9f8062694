// The heads that classify: which one a config names, and what stands before its output.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/layers/layer_spec.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// By the name of transformers' class.
[[gnu::cold]] inline HeadKind head_kind_of(const Config& config) {
  const auto classes = config.get<std::vector<std::string>>("architectures", {});
  for (const auto& [end, kind] :
       {std::pair("ForSequenceClassification", HeadKind::text), std::pair("ForTokenClassification", HeadKind::token),
        std::pair("ForQuestionAnswering", HeadKind::span), std::pair("ForMaskedLM", HeadKind::masked_word)}) {
    if (!classes.empty() && classes[0].ends_with(end)) return kind;
  }
  return HeadKind::none;
}

inline size_t label_count(const Config& config) {
  const size_t named = config.child("id2label").keys().size();
  return named > 0 ? named : config.count("num_labels", 2);
}

/// From the encoder's last states to the input of the head's output. A dense layer makes them `width` wide.
[[gnu::cold]] inline Value before_output(Ops& ops, Value x, const TaskHead& head, size_t width, const NormSpec& norm) {
  if (head.kind == HeadKind::text)
    x = builder_of(ops).add(op::Pool{head.pooling, head.padding}, {x}, Split::whole(x.width()));
  if (!head.dense.empty())
    x = ops.linear(x, head.dense, Split::features(width), {.bias = head.dense_bias, .activation = head.activation});
  return head.norm.empty() ? x : ops.normalize(x, head.norm, norm);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
