// Defines what text/hub.hpp declares.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/text/hub.hpp"
#include "tensorshard/text/hub/repository.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail::hub {

/// One call of `download`.
class Download {
 public:
  Download(std::string name, const HubOptions& options)
      : name_(std::move(name)),
        options_(options),
        cache_(environment_.cache, name_),
        integrity_(cache_, options.verify, options.on_progress) {}

  fs::path run() {
    if (environment_.offline) return from_cache("HF_HUB_OFFLINE forbids the network");
    try {
      return from_hub();
    } catch (const CommunicationError& error) {
      return fall_back(error);
    } catch (const FileError& error) {  // Such as a new commit, and a cache that is full or read-only.
      if (!cache_serves()) throw;
      return fall_back(error);
    }
  }

 private:
  /// The snapshot that the revision had when it was last fetched; empty if there is none.
  [[nodiscard]] fs::path cached() const {
    const std::string commit = cache_.commit_of(options_.revision);
    return commit.empty() ? fs::path() : cache_.snapshot(commit);
  }

  [[nodiscard]] bool is_cached(const std::string& file) const { return !cached().empty() && is_file(cached() / file); }

  fs::path from_hub() {
    const auto serves = [&] { return cache_serves(); };
    Repository repository(environment_, name_, options_, cache_, integrity_, serves);
    fs::path snapshot = cache_.snapshot(repository.commit());
    const auto listed = [&](const std::string& file) { return repository.has(file); };
    const auto had = [&](const std::string& file) { return is_cached(file); };
    if (!listed("config.json")) refuse_without_config(repository);
    needs_vocabulary_ = options_.tokenizer && has_vocabulary(listed);

    repository.fetch(config_files(listed));
    if (options_.on_config) options_.on_config(snapshot);
    // A revision never moves to a snapshot that has less than its last, since use without the hub follows it.
    const bool moves = snapshot != cached();
    FileNames files = options_.tokenizer || (moves && has_vocabulary(had)) ? tokenizer_files(listed) : FileNames();
    if (options_.weights) add_weights(repository, snapshot, files);
    repository.fetch(files);
    if (options_.weights || weights_entry(cached(), had).empty())
      cache_.remember(options_.revision, repository.commit());
    return snapshot;
  }

  [[noreturn]] void refuse_without_config(Repository& repository) const {
    if (repository.has("adapter_config.json"))
      fail<Unsupported>(name_, " is a PEFT adapter, not a whole model: merge it into its base model first");
    if (repository.has_any(".gguf"))
      fail<Unsupported>(name_, " holds GGUF files, which are not read: use the model that they were made from");
    fail<FileError>(name_, " has no config.json at commit ", repository.commit());
  }

  void add_weights(Repository& repository, const fs::path& snapshot, FileNames& files) const {
    const auto listed = [&](const std::string& file) { return repository.has(file); };
    // A set that is already here, or begun, is better than a better one.
    std::string entry =
        weights_entry(snapshot, [&](const std::string& file) { return is_file(snapshot / file) && listed(file); });
    if (entry.empty()) entry = weights_entry(snapshot, listed);
    if (entry.empty()) entry = named_weights(snapshot);  // Fetching it says that it is missing.
    if (entry.empty())
      fail<Unsupported>(name_, " has neither model.safetensors nor pytorch_model.bin, whole or in shards");
    if (entry.ends_with(".json")) repository.fetch({entry});
    for (const std::string& file : adapter_files(listed)) files.push_back(file);
    files.push_back(entry);
    for (const std::string& shard : shards_of(snapshot / entry)) files.push_back(shard);
  }

  /// What the cached snapshot lacks to be used without the hub, in words; empty if nothing.
  std::string missing() {
    const fs::path snapshot = cached();
    const auto had = [&](const std::string& file) { return is_cached(file); };
    const auto first_unfit = [&](const FileNames& files) -> std::string {
      for (const std::string& file : files) {
        if (!integrity_.has_sound_file(snapshot / file)) return had(file) ? "an undamaged " + file : file;
      }
      return "";
    };
    if (!had("config.json")) return "config.json";
    if (needs_vocabulary_ && !has_vocabulary(had)) return "the tokenizer";
    std::string unfit = first_unfit(config_files(had));
    if (unfit.empty() && options_.tokenizer) unfit = first_unfit(tokenizer_files(had));
    if (!unfit.empty() || !options_.weights) return unfit;
    const std::string entry = weights_entry(snapshot, had);
    if (entry.empty()) return "the weights";
    unfit = first_unfit({entry});
    return unfit.empty() ? first_unfit(shards_of(snapshot / entry)) : unfit;
  }

  bool cache_serves() { return missing().empty(); }

  fs::path from_cache(std::string_view why) {
    const std::string lacking = missing();
    if (lacking.empty()) return cached();
    fail<CommunicationError>(why, ", and the cache in ", environment_.cache, " lacks ",
                             cached().empty() ? "" : lacking + " of ", name_,
                             "; to use a copy on disk, pass its folder instead");
  }

  fs::path fall_back(const Error& error) {
    fs::path snapshot = from_cache(error.what());
    report(options_.on_warning, concat("using the cached ", snapshot, ", since ", error.what()));
    return snapshot;
  }

  std::string name_;
  const HubOptions& options_;
  Environment environment_;
  ModelCache cache_;
  Integrity integrity_;
  bool needs_vocabulary_ = false;  ///< Known only from the hub, since some models have none.
};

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
  return Download(model, options).run();
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
