// A caller's data, checked against a model.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/checksum.hpp"
#include "tensorshard/train/batch.hpp"
#include "tensorshard/train/dataset.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class Examples {
 public:
  /// `role` starts the name of a part in messages: "" or "validation ".
  Examples(const TrainData& data, const Architecture& model, std::string_view role)
      : data_(data), model_(model), head_(model.encoder_parts.head), role_(role) {
    if (!data.sources.empty() && (model.encoder.empty() || !model.has_decoder())) {
      fail<InvalidArgument>(model.name, model.has_decoder() ? " has no encoder to take sources"
                                                            : " reads the sequences themselves, and takes no sources");
    }
    for (const auto& [name, count] : {std::pair("sources", data.sources.size()),
                                      {"lists of labels", data.labels.size()},
                                      {"lists of type ids", data.type_ids.size()},
                                      {"lists of scores", data.scores.size()}}) {
      if (count == 0 || count == data.sequences.size()) continue;
      fail<InvalidArgument>("there are ", count, " ", name, " for ", data.sequences.size(), " ", role,
                            "sequences: give one for each");
    }
    for (size_t index = 0; index < data.sequences.size(); ++index) add(index);
  }

  void require_predictions() const {
    if (std::ranges::any_of(list, [](const Example& each) { return each.predictions() > 0; })) return;
    fail<InvalidArgument>("the ", role_, "data has no ",
                          data_.labels.empty() ? "sequence of two or more tokens" : "label that counts",
                          ", so there is nothing to predict");
  }

  std::vector<Example> list;
  std::uint64_t hash = 0;

 private:
  template <class T>
  std::span<const T> take(std::span<const std::vector<T>> column, size_t index) {
    if (column.empty()) return {};
    hash = xxh64(std::as_bytes(std::span(column[index])), hash);
    return column[index];
  }

  template <class... Parts>
  void require(bool holds, const Parts&... problem) const {
    if (!holds) fail<InvalidArgument>(role_, "sequence ", list.size(), " ", problem...);
  }

  void require_below(Ids values, size_t limit, std::string_view what, bool may_be_ignored) const {
    for (const TokenId value : values) {
      require((value >= 0 && static_cast<size_t>(value) < limit) || (may_be_ignored && value == ignored_label),
              "has the ", what, " ", value, ", but the model has ", limit);
    }
  }

  void add(size_t index) {
    Example example{take(data_.sequences, index), take(data_.sources, index), take(data_.labels, index),
                    take(data_.type_ids, index), take(data_.scores, index)};
    const std::string problem = problem_with(example.ids, model_);
    require(problem.empty(), problem);
    if (!data_.sources.empty()) {
      const std::string own = example.source.empty() ? "has no tokens" : problem_with(example.source, model_);
      if (!own.empty()) fail<InvalidArgument>(role_, "source ", index, " ", own);
    }
    model_.has_decoder() ? fit_to_decoder(example) : fit_to_classifier(example);
    list.push_back(example);
  }

  /// Without sources, a model with an encoder reads the first half of a sequence and predicts the second.
  void fit_to_decoder(Example& example) const {
    Ids &ids = example.ids, &labels = example.labels;
    require(example.types.empty() && example.scores.empty(), "has type ids or scores, which are for classifying");
    require(labels.empty() || labels.size() == ids.size(), "has ", labels.size(), " labels for ", ids.size(),
            " tokens");
    require_below(labels, model_.vocabulary, "label", true);
    if (!model_.encoder.empty() && example.source.empty()) {
      example.source = ids.first(ids.size() / 2);
      ids = ids.subspan(example.source.size());
      if (!labels.empty()) labels = labels.last(ids.size());
    }
    // The tokens after the last that is predicted change nothing.
    while (labels.size() > 1 && labels.back() == ignored_label) {
      labels = labels.first(labels.size() - 1);
      ids = ids.first(labels.size());
    }
  }

  void fit_to_classifier(Example& example) const {
    example.source = std::exchange(example.ids, {});
    const size_t tokens = example.source.size();
    require(tokens > 0, "has no tokens");
    require(example.types.empty() || example.types.size() == tokens, "has ", example.types.size(), " type ids for ",
            tokens, " tokens");
    require_below(example.types, std::max<size_t>(model_.encoder_parts.types, 1), "type id", false);
    const bool scored = objective_of(model_) != Objective::classes;
    const size_t labels = scored ? 0 : head_.kind == HeadKind::text ? 1 : tokens, scores = scored ? head_.labels : 0;
    require(example.labels.size() == labels && example.scores.size() == scores, "has ", example.labels.size(),
            " labels and ", example.scores.size(), " scores, but the head of this ", model_.name, " takes ", labels,
            " and ", scores);
    require_below(example.labels, head_.labels, "class", true);
    for (const float score : example.scores) {
      require(objective_of(model_) == Objective::regression ? std::isfinite(score) : score >= 0 && score <= 1,
              "has the score ", score, ", but a sigmoid's are from 0 to 1, and all must be finite");
    }
  }

  TrainData data_;
  const Architecture& model_;
  const TaskHead& head_;
  std::string_view role_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
