// Defines what text/hub.hpp declares.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/text/hub.hpp"
#include "tensorshard/text/hub/gguf_choice.hpp"
#include "tensorshard/text/hub/repository.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail::hub {

/// One call of `download`.
class Download {
 public:
  Download(std::string name, std::string tag, const HubOptions& options)
      : name_(std::move(name)),
        tag_(std::move(tag)),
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
    if (!tag_.empty()) return gguf_from_hub(repository);
    fs::path snapshot = cache_.snapshot(repository.commit());
    const auto listed = [&](const std::string& file) { return repository.has(file); };
    const auto had = [&](const std::string& file) { return is_cached(file); };
    if (options_.adapter) {
      if (!listed("adapter_config.json")) fail<FileError>(name_, " is no PEFT adapter: it has no adapter_config.json");
      if (options_.tokenizer) repository.fetch(tokenizer_files(listed));
      repository.fetch(adapter_files(listed));
      cache_.remember(options_.revision, repository.commit());
      return snapshot;
    }
    if (!listed("config.json")) refuse_without_config(repository);
    needs_vocabulary_ = options_.tokenizer && has_vocabulary(listed);

    repository.fetch(config_files(listed));
    if (const GgufChoices choices(repository.files()); !choices.empty() && weights_entry(snapshot, listed).empty()) {
      if (options_.weights || !has_vocabulary(listed)) ask_for_tag(choices);
    }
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

  void refuse_adapter(Repository& repository) const {
    if (!repository.has("adapter_config.json")) return;
    fail<Unsupported>(
        name_, " is a PEFT adapter, not a whole model: name its base model as the model, and this as the adapter");
  }

  [[noreturn]] void refuse_without_config(Repository& repository) const {
    refuse_adapter(repository);
    if (const GgufChoices choices(repository.files()); !choices.empty()) ask_for_tag(choices);
    fail<FileError>(name_, " has no config.json at commit ", repository.commit());
  }

  [[noreturn]] void ask_for_tag(const GgufChoices& choices) const {
    fail<InvalidArgument>(name_, " holds GGUF files: choose one as ", name_, ":TAG, where TAG is one of ",
                          choices.tags());
  }

  /// Each tag remembers its own commit, since fetching one file of a newer commit must not hide the others.
  [[nodiscard]] std::string tagged_revision() const {
    if (is_hex(options_.revision, 40)) return options_.revision;
    std::string tag = ascii_lowercase(tag_);
    std::ranges::replace(tag, '/', ':');
    return concat(options_.revision, ":", tag);
  }

  fs::path gguf_from_hub(Repository& repository) {
    if (gguf::FileName::of(tag_)) repository.has(tag_);  // Without a listing, only asking makes it known.
    const GgufChoices choices(repository.files());
    if (choices.empty()) fail<InvalidArgument>(name_, " lists no GGUF files, so it takes no tag such as :", tag_);
    const FileNames found = choices.matching(tag_);
    if (found.empty())
      fail<InvalidArgument>(name_, " has no GGUF file with the tag ", tag_, ": its tags are ", choices.tags());
    if (found.size() > 1)
      fail<InvalidArgument>(name_, " has several GGUF files with the tag ", tag_, ": use one of ", comma_list(found));
    repository.fetch(GgufChoices::parts_of(found[0]));
    cache_.remember(tagged_revision(), repository.commit());
    if (cached().empty()) cache_.remember(options_.revision, repository.commit());
    return cache_.snapshot(repository.commit()) / found[0];
  }

  /// Empty unless all its parts are sound. Other programs remember only the revision.
  fs::path cached_gguf() {
    for (const std::string& revision : {tagged_revision(), options_.revision}) {
      const std::string commit = cache_.commit_of(revision);
      if (commit.empty()) continue;
      const fs::path snapshot = cache_.snapshot(commit);
      const FileNames found = GgufChoices::in_snapshot(snapshot).matching(tag_);
      const auto sound = [&](const std::string& part) { return integrity_.has_sound_file(snapshot / part); };
      if (found.size() == 1 && std::ranges::all_of(GgufChoices::parts_of(found[0]), sound)) return snapshot / found[0];
    }
    return {};
  }

  void add_weights(Repository& repository, const fs::path& snapshot, FileNames& files) const {
    const auto listed = [&](const std::string& file) { return repository.has(file); };
    // A set that is already here, or begun, is better than a better one.
    std::string entry =
        weights_entry(snapshot, [&](const std::string& file) { return is_file(snapshot / file) && listed(file); });
    if (entry.empty()) entry = weights_entry(snapshot, listed);
    if (entry.empty()) entry = named_weights(snapshot);  // Fetching it says that it is missing.
    if (entry.empty()) refuse_adapter(repository);
    if (entry.empty())
      fail<Unsupported>(name_, " has neither model.safetensors nor pytorch_model.bin, whole or in shards");
    if (entry.ends_with(".json")) repository.fetch({entry});
    for (const std::string& file : module_files(snapshot, listed)) files.push_back(file);
    for (const std::string& file : adapter_files(listed)) files.push_back(file);
    files.push_back(entry);
    for (const std::string& shard : shards_of(snapshot / entry)) files.push_back(shard);
  }

  /// What the cached snapshot lacks to be used without the hub, in words; empty if nothing.
  std::string missing() {
    if (!tag_.empty()) return cached_gguf().empty() ? concat("one whole file with the tag ", tag_) : "";
    const fs::path snapshot = cached();
    const auto had = [&](const std::string& file) { return is_cached(file); };
    const auto first_unfit = [&](const FileNames& files) -> std::string {
      for (const std::string& file : files) {
        if (!integrity_.has_sound_file(snapshot / file)) return had(file) ? "an undamaged " + file : file;
      }
      return "";
    };
    if (options_.adapter) return had("adapter_config.json") ? first_unfit(adapter_files(had)) : "the adapter";
    if (!had("config.json")) return "config.json";
    if (needs_vocabulary_ && !has_vocabulary(had)) return "the tokenizer";
    std::string unfit = first_unfit(config_files(had));
    if (unfit.empty() && options_.tokenizer) unfit = first_unfit(tokenizer_files(had));
    if (!unfit.empty() || !options_.weights) return unfit;
    const std::string entry = weights_entry(snapshot, had);
    if (entry.empty()) return "the weights";
    FileNames files = module_files(snapshot, had);
    files.push_back(entry);
    unfit = first_unfit(files);
    return unfit.empty() ? first_unfit(shards_of(snapshot / entry)) : unfit;
  }

  bool cache_serves() { return missing().empty(); }

  fs::path from_cache(std::string_view why) {
    const std::string lacking = missing();
    if (lacking.empty()) return tag_.empty() ? cached() : cached_gguf();
    const GgufChoices choices = GgufChoices::in_snapshot(cached());
    fail<CommunicationError>(why, ", and the cache in ", environment_.cache, " lacks ",
                             cached().empty() ? "" : lacking + " of ", name_,
                             choices.empty() ? "" : concat(" (it has the tags ", choices.tags(), ")"),
                             "; to use a copy on disk, pass its folder instead");
  }

  fs::path fall_back(const Error& error) {
    fs::path snapshot = from_cache(error.what());
    report(options_.on_warning, concat("using the cached ", snapshot, ", since ", error.what()));
    return snapshot;
  }

  std::string name_;
  std::string tag_;  ///< Of a GGUF file, or empty.
  const HubOptions& options_;
  Environment environment_;
  ModelCache cache_;
  Integrity integrity_;
  bool needs_vocabulary_ = false;  ///< Known only from the hub, since some models have none.
};

}  // namespace detail::hub

TENSORSHARD_ENTRY std::filesystem::path download(std::string_view name, const HubOptions& options) {
  using namespace detail::hub;
  const size_t colon = std::min(name.find(':'), name.size());
  const std::string model(name.substr(0, colon)), tag(name.substr(std::min(colon + 1, name.size())));
  if (!is_plain_name(model, 1) || model.find("--") != std::string::npos) {
    detail::fail<InvalidArgument>("\"", name,
                                  "\" is not a model's name on the hub, which looks like openai-community/gpt2");
  }
  if (colon < name.size() && !detail::stays_inside(tag))
    detail::fail<InvalidArgument>("\"", name, "\" has no tag of a GGUF file after its colon, such as Q4_K_M");
  if (!detail::stays_inside(options.revision)) {
    detail::fail<InvalidArgument>("the revision \"", options.revision, "\" is no branch, tag or commit");
  }
  if (options.adapter && !tag.empty())
    detail::fail<InvalidArgument>("an adapter takes no tag, but \"", name, "\" has one");
  return Download(model, tag, options).run();
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
