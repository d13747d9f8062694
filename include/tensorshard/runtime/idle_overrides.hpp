// Reporting overrides of a config that change nothing, such as mistyped ones.
#pragma once

#include <filesystem>
#include <string>

#include "tensorshard/checkpoint/open.hpp"
#include "tensorshard/runtime/model_info.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Reports each override whose key neither was in the config nor has been read. `config` is from `read_model_config`,
/// and `model` was recognised from it.
[[gnu::cold]] inline void warn_of_idle_overrides(const std::filesystem::path& folder, const Config& config,
                                                 const Architecture& model, const Options& options) {
  if (!options.on_warning || unread_keys(config).empty()) return;
  describe_model(folder, config, model, options.overrides);  // It reads keys too.
  for (const std::string& key : unread_keys(config)) {
    if (key == "dtype" || key == "torch_dtype" || key == named_weights_key) continue;  // These are read later.
    report(options.on_warning, concat("the override of \"", key, "\" has no effect: it is not a top-level key of ",
                                      config.name(), ", and this ", model.name, " does not read it"));
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
