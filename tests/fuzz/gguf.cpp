// GGUF files, whole and split: the weights, the settings that they stand for, and the tokenizer.
#include "fuzz/read_weights.hpp"
#include "gguf/file_builder.hpp"
#include "tensorshard/checkpoint/open.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace fuzz::gguf {

namespace ts = tensorshard;

/// The samples hold mostly weights, so small files with each type and each special name come too.
std::vector<Folder> seeds() {
  using namespace gguf_bytes;
  std::vector<Folder> all(1);
  for (const std::string& name : sample_names("gguf")) {
    if (name.starts_with("split-")) {
      all[0][name] = sample_file("gguf/" + name);
    } else if (name.ends_with(".gguf")) {
      all.push_back({{"m.gguf", sample_file("gguf/" + name)}});
    }
  }
  const Builder small = Builder{.data_bytes = 384 + 2048}.with("llama.attention.key_length", count(2));
  for (std::uint32_t type = 0; type < 40; ++type) {
    all.push_back({{"m.gguf", small.with({"blk.0.attn_q.weight", {256, 2}, type, 384}).bytes()}});
  }
  all.push_back({{"m.gguf", small.with({"blk.0.attn_qkv.weight", {32, 12}, 2, 384}).bytes()}});
  all.push_back({{"m.gguf", small.with({"blk.0.ffn_up_exps.weight", {32, 2, 3}, 8, 384}).bytes()}});
  const Builder worded = small.with("tokenizer.ggml.tokens", texts({"a", "b", "ab"}));
  for (const char* model : {"llama", "gpt2"}) {
    const Builder file =
        worded.with("tokenizer.ggml.model", string_value(model)).with("tokenizer.ggml.merges", texts({"a b"}));
    all.push_back({{"m.gguf", file.bytes()}});
  }
  return all;
}

/// One part of a file may be refused while the others serve.
void attempt(ts::detail::FunctionRef<void()> part) {
  try {
    part();
  } catch (const ts::Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

void run(const fs::path& folder) {
  const ts::detail::ModelFiles files(folder);
  if (!files.is_gguf()) return;
  attempt([&] { read_weights(*ts::detail::open_checkpoint(folder)); });
  attempt([&] { require(files.json("config.json").contains("model_type"), "a config has its type"); });
  attempt([&] { require(files.json("generation_config.json").is_object(), "the settings are an object"); });
  const ts::Tokenizer tokenizer(folder);
  const std::string text = tokenizer.decode(tokenizer.encode(" ab 123<s>\u5206\n"), false);
  require(ts::detail::text::is_utf8(text), "decoded text is UTF-8");
}

const bool is_set = set_target({seeds, run});

}  // namespace fuzz::gguf
