// Llama checkpoints whose every weight a test chooses.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "support/draws.hpp"
#include "support/files.hpp"
#include "tensorshard/core/error.hpp"

namespace support {

struct LlamaSizes {
  std::size_t vocabulary = 101, hidden = 48, intermediate = 100, layers = 2, heads = 6, kv_heads = 3, head_size = 8;
};

/// The weights start out random, with gains of one. Nothing is on disk before `save`.
class LlamaFolder : public ScratchFolder {
 public:
  struct Tensor {
    std::vector<std::size_t> shape;
    std::vector<float> values;

    float& operator()(std::size_t row, std::size_t column) { return values[row * shape[1] + column]; }
  };

  explicit LlamaFolder(const LlamaSizes& sizes = {}) : sizes_(sizes) {
    const auto [vocabulary, hidden, intermediate, layers, heads, kv_heads, head_size] = sizes;
    add("model.embed_tokens", {vocabulary, hidden});
    add("model.norm", {hidden});
    add("lm_head", {vocabulary, hidden});
    for (std::size_t index = 0; index < layers; ++index) {
      const std::string layer = tensorshard::detail::concat("model.layers.", index, ".");
      add(layer + "input_layernorm", {hidden});
      add(layer + "self_attn.q_proj", {heads * head_size, hidden});
      add(layer + "self_attn.k_proj", {kv_heads * head_size, hidden});
      add(layer + "self_attn.v_proj", {kv_heads * head_size, hidden});
      add(layer + "self_attn.o_proj", {hidden, heads * head_size});
      add(layer + "post_attention_layernorm", {hidden});
      add(layer + "mlp.gate_proj", {intermediate, hidden});
      add(layer + "mlp.up_proj", {intermediate, hidden});
      add(layer + "mlp.down_proj", {hidden, intermediate});
    }
  }

  Tensor& embedding() { return tensors.at("model.embed_tokens.weight"); }
  Tensor& head() { return tensors.at("lm_head.weight"); }

  /// `settings` are further members of config.json, each with a comma after it.
  const std::filesystem::path& save(std::string_view settings = "") const {
    using tensorshard::detail::concat;
    write_file(*this / "config.json",
               concat("{", settings, R"("model_type": "llama", "vocab_size": )", sizes_.vocabulary,
                      R"(, "hidden_size": )", sizes_.hidden, R"(, "intermediate_size": )", sizes_.intermediate,
                      R"(, "num_hidden_layers": )", sizes_.layers, R"(, "num_attention_heads": )", sizes_.heads,
                      R"(, "num_key_value_heads": )", sizes_.kv_heads, R"(, "head_dim": )", sizes_.head_size, "}"));
    std::string header = "{", data;
    for (const auto& [name, tensor] : tensors) {
      const std::size_t start = data.size();
      data += bytes_of(std::span(tensor.values));
      header += concat("\"", name, R"(": {"dtype": "F32", "shape": [)", tensor.shape[0],
                       tensor.shape.size() == 2 ? concat(", ", tensor.shape[1]) : "", R"(], "data_offsets": [)", start,
                       ", ", data.size(), "]},");
    }
    header.back() = '}';
    const std::uint64_t length = header.size();
    write_file(*this / "model.safetensors", concat(bytes_of(std::span(&length, 1)), header, data));
    return path();
  }

  std::map<std::string, Tensor> tensors;

 private:
  template <class T>
  static std::string_view bytes_of(std::span<T> values) {
    return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
  }

  void add(const std::string& name, const std::vector<std::size_t>& shape) {
    std::vector<float> values(shape.size() == 1 ? shape[0] : shape[0] * shape[1], 1);
    if (shape.size() == 2) {
      for (float& value : values) value = draws_.uniform(-2, 2) / std::sqrt(static_cast<float>(shape[1]));
    }
    tensors[name + ".weight"] = {shape, std::move(values)};
  }

  LlamaSizes sizes_;
  Draws draws_{0};
};

/// A model whose logits are a table of the last token alone, with a tokenizer in which a byte's id is its value.
/// Until `follow` says otherwise, all tokens are equally likely.
class BigramFolder : public LlamaFolder {
 public:
  static constexpr tensorshard::TokenId end_of_text = 256;  ///< A special token, and the last that the tokenizer has.
  static constexpr std::size_t vocabulary = 260;

  BigramFolder() : LlamaFolder({vocabulary, vocabulary, 1, 1, 1, 1, 2}) {
    for (auto& [name, tensor] : tensors) {
      if (tensor.shape.size() == 2) tensor.values.assign(tensor.values.size(), 0);
    }
    for (std::size_t id = 0; id < vocabulary; ++id) embedding()(id, id) = 1000;  // So the norm's epsilon is nothing.
    write_tokenizer();
  }

  void follow(tensorshard::TokenId last, tensorshard::TokenId next, float logit = 30) {
    head()(next, last) = logit / std::sqrt(static_cast<float>(vocabulary));
  }

  /// Each byte is followed by the next, so none but the last may be a repeat.
  void recite(std::string_view text) {
    for (std::size_t i = 1; i < text.size(); ++i) {
      follow(static_cast<unsigned char>(text[i - 1]), static_cast<unsigned char>(text[i]));
    }
  }

 private:
  /// GPT-2's alphabet: visible Latin-1 stands for itself, and the other bytes take the code points from 256 on.
  void write_tokenizer() const {
    using tensorshard::detail::concat;
    std::string entries;
    for (unsigned byte = 0, spare = 256; byte < 256; ++byte) {
      const unsigned point = (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++;
      const auto digit = [&](unsigned place) { return "0123456789abcdef"[point >> (4 * place) & 15U]; };
      entries += concat(byte > 0 ? ", " : "", "\"\\u0", digit(2), digit(1), digit(0), "\": ", byte);
    }
    write_file(*this / "tokenizer_config.json", R"({"tokenizer_class": "PreTrainedTokenizerFast"})");
    write_file(*this / "tokenizer.json",
               concat(R"({"added_tokens": [{"id": 256, "content": "<|endoftext|>", "special": true}],
                          "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
                          "decoder": {"type": "ByteLevel"},
                          "model": {"type": "BPE", "merges": [], "vocab": {)",
                      entries, "}}}"));
  }
};

}  // namespace support
