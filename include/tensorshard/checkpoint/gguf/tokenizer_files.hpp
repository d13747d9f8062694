// The tokenizer of a GGUF file, as the files of a model's folder. They give the ids that llama.cpp gives.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/gguf/splittings.hpp"
#include "tensorshard/checkpoint/gguf/vocabulary.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

/// Marks a tokenizer_config.json whose tokenizer is whole, so that no class of transformers replaces its steps.
inline constexpr const char* origin_key = "from_gguf";

class TokenizerFiles {
 public:
  [[gnu::cold]] explicit TokenizerFiles(const Contents& contents)
      : contents_(contents),
        metadata_(contents.metadata()),
        vocabulary_(contents),
        is_sentencepiece_(tokenizer_model(contents) == "llama"),
        by_characters_(tokenizer_model(contents) == "gemma4"),
        splitting_(find_splitting(metadata_)) {}

  /// tokenizer_config.json, with the chat templates.
  [[nodiscard, gnu::cold]] Json settings() const {
    Json settings = literal(R"({"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": null, "eos_token": null,
                                "added_tokens_decoder": {}, "additional_special_tokens": []})");
    settings[origin_key] = true;
    const std::optional<size_t> start = added_as("bos"), end = added_as("eos");
    if (is_sentencepiece_) {
      settings["add_bos_token"] = start.has_value();
      settings["add_eos_token"] = end.has_value();
    }
    const std::pair<const char*, std::optional<size_t>> roles[] = {{"bos_token", stated_token(contents_, "bos")},
                                                                   {"eos_token", stated_token(contents_, "eos")},
                                                                   {"unk_token", stated_token(contents_, "unknown")},
                                                                   {"pad_token", stated_token(contents_, "padding")}};
    const std::string model_name = ascii_lowercase(metadata_.get<std::string>("general.name", ""));
    const bool phi3 = model_name.find("phi3") != std::string::npos || model_name.find("phi-3") != std::string::npos;
    contents_.for_each_text(tokens_key, [&](size_t id, std::string_view text) {
      // A role would make a plain token special, and some files pad with "!".
      if (text.empty() || !(vocabulary_.is_added(id) || id == start)) return;
      require_utf8("token", id, text);
      for (const auto& [role, holder] : roles) {
        if (holder == id) settings[role] = std::string(text);
      }
      Json& token = settings["added_tokens_decoder"][concat(id)];
      token["content"] = std::string(text);
      token["special"] = vocabulary_.is_special(id);
      token["normalized"] = token["lstrip"] = token["single_word"] = false;
      token["rstrip"] = phi3 && text != "<unk>" && text != "<s>" && text != "<|endoftext|>";
    });
    add_templates(start && settings["bos_token"].is_string() ? settings["bos_token"].get<std::string>() : "", settings);
    return settings;
  }

  /// tokenizer.json.
  [[nodiscard, gnu::cold]] Json merging() const {
    if (tokenizer_model(contents_) != "gpt2" && !by_characters_) {
      metadata_.refuse("tokenizer.ggml.model",
                       "only llama, gpt2 and gemma4 are implemented; pass token ids instead of text");
    }
    Json document = by_characters_ ? steps_on_characters() : steps_on_bytes();
    document["version"] = "1.0";
    document["added_tokens"] = document["model"]["merges"] = Json::array();
    document["model"]["type"] = "BPE";
    add_tokens(document);
    add_post_processor(document);
    return document;
  }

  /// tokenizer.model. The field numbers are those of sentencepiece_model.proto.
  [[nodiscard, gnu::cold]] std::string sentencepiece() const {
    using enum TokenKind;
    const std::vector<double> scores = vocabulary_.per_token(contents_, "tokenizer.ggml.scores");
    const size_t unknown_id = find_unknown();
    bool has_bytes = false;
    std::string model;
    contents_.for_each_text(tokens_key, [&](size_t id, std::string_view text) {
      const bool is_byte = text.size() == 6 && text.starts_with("<0x") && text.ends_with('>');
      has_bytes = has_bytes || is_byte;
      // User-defined tokens are taken out before the model sees a text.
      const TokenKind kind = id == unknown_id             ? unknown
                             : is_byte                    ? byte
                             : vocabulary_.is_special(id) ? control
                                                          : normal;
      const auto score = static_cast<float>(scores.empty() ? 0 : scores[id]);
      std::string piece = sized_field(1, text.empty() ? concat("<empty ", id, ">") : text) + '\x15';
      piece.append(reinterpret_cast<const char*>(&score), sizeof score);
      model += sized_field(1, piece + number_field(3, static_cast<size_t>(kind)));
    });
    constexpr size_t bpe = 2;
    model += sized_field(2, number_field(3, bpe) + number_field(35, has_bytes ? 1 : 0) + number_field(40, unknown_id));
    const bool adds_space = metadata_.get("tokenizer.ggml.add_space_prefix", true);
    return model +
           sized_field(3, sized_field(1, "identity") + number_field(3, adds_space ? 1 : 0) + number_field(4, 0));
  }

 private:
  static Json literal(std::string_view json) { return parse_json(json, "a built-in tokenizer"); }

  [[nodiscard, gnu::cold]] Json steps_on_bytes() const {
    if (splitting_ == nullptr)
      metadata_.refuse(splitting_key, "that way of splitting text is not implemented; pass token ids instead of text");
    Json document = literal(R"({"pre_tokenizer": {"type": "Sequence"},
        "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}})");
    add_normalizer(document);
    Json& steps = document["pre_tokenizer"]["pretokenizers"];
    for (const std::string_view pattern : splitting_->patterns) {
      if (pattern.empty()) break;
      steps.push_back(literal(R"({"type": "Split", "behavior": "Isolated", "invert": false})"));
      steps.back()["pattern"]["Regex"] = std::string(pattern);
    }
    steps.push_back(document["decoder"]);
    document["model"]["ignore_merges"] = splitting_->whole_words_first;
    return document;
  }

  /// Spaces are written as in SentencePiece, and the text is not split.
  [[gnu::cold]] static Json steps_on_characters() {
    return literal(R"({"normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"},
        "model": {"byte_fallback": true},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "},
            {"type": "ByteFallback"}, {"type": "Fuse"}]}})");
  }

  static std::string varint(size_t value) {
    std::string bytes;
    for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
    return bytes + static_cast<char>(value);
  }
  static std::string number_field(size_t field, size_t value) { return varint(field * 8) + varint(value); }
  static std::string sized_field(size_t field, std::string_view bytes) {
    return (varint(field * 8 + 2) + varint(bytes.size())).append(bytes);
  }

  /// JSON could not hold it otherwise.
  void require_utf8(std::string_view what, size_t index, std::string_view text) const {
    for (size_t bytes = 0; !text.empty(); text.remove_prefix(bytes)) {
      bytes = character_bytes(text);
      if (bytes == 0) fail<FileError>(contents_.path(), ": ", what, " ", index, " is not UTF-8");
    }
  }

  /// The token that every text gets in this role, "bos" or "eos", if any.
  [[nodiscard, gnu::cold]] std::optional<size_t> added_as(std::string_view role) const {
    if (role == "bos" && by_characters_) return stated_token(contents_, role);  // Early files wrongly say otherwise.
    const bool usual = role == "bos" && (is_sentencepiece_ || (splitting_ != nullptr && splitting_->adds_start));
    if (!metadata_.get(concat("tokenizer.ggml.add_", role, "_token"), usual)) return std::nullopt;
    if (const std::optional<size_t> id = stated_token(contents_, role)) return id;
    fail<FileError>(contents_.path(), " adds a ", role, " token to each text, but has none in its vocabulary");
  }

  /// The library needs exactly one, and converters often mark it as a control token.
  [[nodiscard, gnu::cold]] size_t find_unknown() const {
    if (const std::optional<size_t> id = stated_token(contents_, "unknown")) return *id;
    for (const TokenKind kind : {TokenKind::unknown, TokenKind::control}) {
      const auto found = std::ranges::find(vocabulary_.kinds, kind);
      if (found != vocabulary_.kinds.end()) return static_cast<size_t>(found - vocabulary_.kinds.begin());
    }
    return 0;
  }

  /// llama.cpp puts `start` before a conversation too, so some files have had it taken out of their template.
  [[gnu::cold]] void add_templates(const std::string& start, Json& settings) const {
    Json named;
    for (const std::string_view name : {"default", "tool_use"}) {
      const std::string key = concat("tokenizer.chat_template", name == "default" ? "" : ".tool_use");
      if (!metadata_.has(key)) continue;
      Json& entry = named[named.size()];
      entry["name"] = std::string(name);
      const auto source = metadata_.get<std::string>(key);
      const bool starts = source.find("bos_token") != std::string::npos || source.find(start) != std::string::npos;
      entry["template"] = starts ? source : "{{ bos_token }}" + source;
    }
    if (named.is_null()) return;
    settings["chat_template"] = metadata_.has("tokenizer.chat_template.tool_use") ? named : named[0]["template"];
  }

  [[gnu::cold]] void add_normalizer(Json& document) const {
    for (const std::string& key : metadata_.keys()) {
      if (key.starts_with("tokenizer.ggml.normalizer.") && !key.ends_with(".nfc") && metadata_.get<bool>(key))
        metadata_.refuse(key, "that is not implemented; pass token ids instead of text");
    }
    if (metadata_.get("tokenizer.ggml.normalizer.nfc", splitting_->composes)) document["normalizer"]["type"] = "NFC";
  }

  /// Unused tokens only fill the embedding's spare rows, and stand for no text.
  [[gnu::cold]] void add_tokens(Json& document) const {
    Json& model = document["model"];
    auto& ids = (model["vocab"] = Json::object()).get_ref<Json::object_t&>();
    contents_.for_each_text(tokens_key, [&](size_t id, std::string_view text) {
      if (text.empty() || vocabulary_.kinds[id] == TokenKind::unused) return;
      require_utf8("token", id, text);
      Json& slot = ids[std::string(text)];
      if (!slot.is_null()) fail<FileError>(contents_.path(), " has the token \"", text, "\" twice");
      slot = id;
    });
    const Json added = std::move(settings()["added_tokens_decoder"]);
    for (const auto& [id, token] : added.get_ref<const Json::object_t&>()) {
      document["added_tokens"].push_back(token);
      document["added_tokens"].back()["id"] = literal(id);
    }
    constexpr std::string_view merges_key = "tokenizer.ggml.merges";
    if (!metadata_.has(merges_key)) fail<FileError>(contents_.path(), " lacks \"", merges_key, "\"");
    Json& merges = model["merges"];
    contents_.for_each_text(merges_key, [&](size_t rank, std::string_view text) {
      require_utf8("merge", rank + 1, text);
      merges.push_back(std::string(text));
    });
  }

  /// The tokens around every text.
  [[gnu::cold]] void add_post_processor(Json& document) const {
    Json step = literal(R"({"type": "TemplateProcessing", "single": [], "special_tokens": {},
        "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}]})");
    const auto add_if = [&](const char* role) {
      const std::optional<size_t> id = added_as(role);
      if (!id) return;
      step["single"].push_back(literal(concat(R"({"SpecialToken": {"type_id": 0, "id": ")", role, "\"}}")));
      step["special_tokens"][role] =
          literal(concat(R"({"id": ")", role, R"(", "tokens": [")", role, R"("], "ids": [)", *id, "]}"));
    };
    add_if("bos");
    step["single"].push_back(step["pair"][0]);
    add_if("eos");
    document["post_processor"] = std::move(step);
  }

  const Contents& contents_;
  const Config& metadata_;
  Vocabulary vocabulary_;
  bool is_sentencepiece_;
  bool by_characters_;
  const Splitting* splitting_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf
