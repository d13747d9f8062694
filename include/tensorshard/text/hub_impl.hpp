// Defines what text/hub.hpp declares.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "tensorshard/text/hub.hpp"
#include "tensorshard/text/hub/repository.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail::hub {

inline fs::path update_snapshot(Repository& repository, const ModelCache& cache, const std::string& name,
                                const HubOptions& options) {
  const fs::path snapshot = cache.snapshot(repository.commit());
  const auto listed = [&](const std::string& file) { return repository.has(file); };
  FileNames files = options.tokenizer ? tokenizer_files(listed) : FileNames();
  if (listed("generation_config.json")) files.emplace_back("generation_config.json");
  files.emplace_back("config.json");
  if (options.weights) {
    // A set that is already here, or begun, is better than a better one.
    std::string entry =
        weights_entry([&](const std::string& file) { return listed(file) && is_file(snapshot / file); });
    if (entry.empty()) entry = weights_entry(listed);
    if (entry.empty())
      fail<Unsupported>(name, " has neither model.safetensors nor pytorch_model.bin, whole or in shards");
    if (entry.ends_with(".json")) repository.fetch({entry});
    files.push_back(entry);
    for (const std::string& shard : shards_of(snapshot / entry)) files.push_back(shard);
  }
  repository.fetch(files);
  cache.remember(options.revision, repository.commit());  // Last, so that until now the older snapshot stood.
  return snapshot;
}

inline fs::path cached_snapshot(const ModelCache& cache, const std::string& name, const HubOptions& options,
                                std::string_view why) {
  const std::string commit = cache.commit_of(options.revision);
  const std::string missing = commit.empty() ? "" : missing_from(cache.snapshot(commit), options.weights);
  if (!commit.empty() && missing.empty()) return cache.snapshot(commit);
  fail<CommunicationError>(why, ", and the cache in ", cache.folder().parent_path(), " lacks ", missing,
                           missing.empty() ? "" : " of ", name, "; to use a copy on disk, pass its folder instead");
}

}  // namespace detail::hub

TENSORSHARD_ENTRY std::filesystem::path download(std::string_view name, const HubOptions& options) {
  using namespace detail::hub;
  const std::string model(name);
  if (!is_plain_name(model, 1) || model.find("--") != std::string::npos) {
    detail::fail<InvalidArgument>("\"", model,
                                  "\" is not a model's name on the hub, which looks like openai-community/gpt2");
  }
  if (!detail::stays_inside(options.revision)) {
    detail::fail<InvalidArgument>("the revision \"", options.revision, "\" is no branch, tag or commit");
  }
  const Environment environment;
  const ModelCache cache(environment.cache, model);
  if (environment.offline) return cached_snapshot(cache, model, options, "HF_HUB_OFFLINE forbids the network");
  std::optional<Repository> repository;
  try {
    repository.emplace(environment, model, options.revision, cache, options.on_progress);
  } catch (const CommunicationError& error) {
    return cached_snapshot(cache, model, options, error.what());
  }
  return update_snapshot(*repository, cache, model, options);
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
