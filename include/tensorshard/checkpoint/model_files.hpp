// The files of a model other than its weights: those in its folder, or those that its GGUF file stands for.
#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/checkpoint/gguf/model_config.hpp"
#include "tensorshard/checkpoint/gguf/tokenizer_files.hpp"
#include "tensorshard/checkpoint/model_path.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Cheap to copy. Those of a GGUF file are made each time they are read.
class ModelFiles {
 public:
  /// All that a GGUF file may stand for.
  static constexpr std::array gguf_names{"config.json", "generation_config.json", "tokenizer_config.json",
                                         "tokenizer.json", "tokenizer.model"};

  [[gnu::cold]] explicit ModelFiles(std::filesystem::path path) : path_(std::move(path)) {
    if (const std::filesystem::path file = gguf::find_file(path_); !file.empty())
      gguf_ = std::make_shared<gguf::Contents>(file);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] bool is_gguf() const { return gguf_ != nullptr; }

  /// What a message should name.
  [[nodiscard]] std::filesystem::path path_of(std::string_view name) const {
    return gguf_ ? gguf_->path() : path_ / name;
  }

  /// A dangling link counts, so that reading it reports what is wrong.
  [[nodiscard, gnu::cold]] bool has(std::string_view name) const {
    if (!gguf_) return is_present(path_ / name);
    if (name == "config.json" || name == "generation_config.json") return true;
    const std::string model = gguf::tokenizer_model(*gguf_);
    return !model.empty() &&
           (name == "tokenizer_config.json" || name == (model == "llama" ? "tokenizer.model" : "tokenizer.json"));
  }
  [[nodiscard]] bool has_file(std::string_view name) const { return gguf_ ? has(name) : is_file(path_ / name); }

  // The rest is for names that the model has.

  /// Any file but JSON.
  [[nodiscard, gnu::cold]] std::string bytes(std::string_view name, size_t limit = max_document_bytes) const {
    return gguf_ ? gguf::TokenizerFiles(*gguf_).sentencepiece() : read_file(path_ / name, limit);
  }

  [[nodiscard, gnu::cold]] nlohmann::json json(std::string_view name) const {
    if (!gguf_) return read_json(path_ / name);
    if (!name.starts_with("tokenizer")) return json_of(config(name));
    const gguf::TokenizerFiles tokenizer(*gguf_);
    return name == "tokenizer.json" ? tokenizer.merging() : tokenizer.settings();
  }

  /// config.json or generation_config.json.
  [[nodiscard, gnu::cold]] Config config(std::string_view name) const {
    if (!gguf_) return Config(path_ / name);
    return config_from(name == "config.json" ? gguf::model_config(*gguf_) : gguf::generation_config(*gguf_),
                       gguf_->path().string());
  }

 private:
  std::filesystem::path path_;
  std::shared_ptr<const gguf::Contents> gguf_;
};

/// `path` is a model's folder, a GGUF file, or a config file itself.
[[gnu::cold]] inline Config config_at(const std::filesystem::path& path) {
  if (const ModelFiles files(path); files.has("config.json")) return files.config("config.json");
  const std::filesystem::path kind = path.extension();
  const bool weights = kind == ".safetensors" || kind == ".bin" || kind == ".pt" || kind == ".pth";
  if (is_file(path) && !weights) return Config(path);
  refuse_other_than_model(path);
  fail<FileError>(path / "config.json", " is missing: name the folder that holds the model's config and weights");
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
