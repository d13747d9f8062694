// How a draft model is loaded, and which models can be one.
#pragma once

#include <algorithm>
#include <string_view>
#include <utility>

#include "tensorshard/runtime/engine.hpp"
#include "tensorshard/runtime/options.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The draft model's options, from those of the model that it serves, which is `dtype`. All its layers are resident,
/// and run on the CPU.
[[gnu::cold]] inline Options draft_model_options(Options options, std::string_view dtype) {
  const Draft draft = std::exchange(options.draft, {.lookup = false});
  if (options.max_memory > 0) {
    fail<InvalidArgument>("a memory budget does not cover a draft model: give a number of resident layers instead, ",
                          "or draft by lookup");
  }
  options.resident_layers.reset();
  options.matrix_dtypes.clear();
  const Device device = std::exchange(options.device, {});
  if (draft.folder.empty()) {
    if (device.driver != nullptr) {
      fail<Unsupported>("a copy in ", draft.kernels->dtype,
                        " cannot read a cache that is on a device: ", "draft by lookup, or with a smaller model");
    }
    if (draft.kernels->dtype == dtype)
      fail<InvalidArgument>("the model is ", dtype, " already, so a copy in ", dtype, " would draft no faster");
    options.on_warning = {};  // They would all come twice.
    return options;
  }
  options.overrides.clear();
  options.adapters.clear();
  options.expert_groups = 1;
  if (options.on_warning) {
    options.on_warning = [warn = options.on_warning](std::string_view text) {
      warn(concat("in the draft model, ", text));
    };
  }
  return options;
}

/// `saved_dtype` is that of a pre-sharded folder, or empty.
[[gnu::cold]] inline void check_draft_copy(std::string_view saved_dtype, const Kernels& copy) {
  if (saved_dtype.starts_with("int") && copy.linear.group_columns() > 1 && saved_dtype != copy.dtype) {
    fail<Unsupported>("the folder is quantised to ", saved_dtype, " already, so it gives no copy in ", copy.dtype,
                      ": shard the original model as ", copy.dtype, ", and name that folder as the draft");
  }
}

[[gnu::cold]] inline void check_draft_model(const ModelInfo& draft, const ModelInfo& main) {
  // The models of a series pad one vocabulary to different sizes.
  const auto [smaller, larger] = std::minmax(draft.vocabulary, main.vocabulary);
  if (larger - smaller > larger / 16) {
    fail<InvalidArgument>("the draft model has a vocabulary of ", draft.vocabulary, " tokens, but the model has ",
                          main.vocabulary, ": choose one with the same tokenizer and vocabulary");
  }
  if (draft.has_encoder != main.has_encoder) {
    fail<InvalidArgument>(draft.family, " cannot draft for ", main.family, ", since only one of them has an encoder");
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
