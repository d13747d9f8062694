// Small models of each kind that the runtime treats differently, with random weights.
#pragma once

#include <array>
#include <span>
#include <string>

#include "compiled/engine.hpp"
#include "runtime/meters.hpp"
#include "support/bits.hpp"
#include "support/errors.hpp"
#include "support/llama_folder.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/runtime/cache_dtype.hpp"

namespace runtime_test {

namespace ts = tensorshard;
using std::size_t;
using support::Bits;
using support::bits_of;
using support::check_fails;
using support::Draws;
using support::last_rows;
using ts::Rows;
using ts::detail::concat;
using Ids = std::vector<ts::TokenId>;
using IdSpan = std::span<const ts::TokenId>;

inline constexpr size_t vocabulary = 101;

struct Kind {
  const char* name;
  const char* dtype;
  const char* settings;
  bool int8_cache = false;
};

namespace kinds {

inline constexpr Kind llama{"llama", "bf16", R"("num_key_value_heads": 2)"};
inline constexpr Kind one_kv_head{"llama", "f16", R"("num_key_value_heads": 1, "max_position_embeddings": 10000000)"};
inline constexpr Kind long_rope{"llama", "f32", R"("rope_scaling": {"type": "longrope", "short_factor": [1, 1, 1, 1],
    "long_factor": [2, 3, 4, 5], "original_max_position_embeddings": 80})"};
inline constexpr Kind window{"mistral", "int8", R"("num_key_value_heads": 3, "sliding_window": 20)"};
inline constexpr Kind two_caches{"gemma2", "bf16", R"("num_key_value_heads": 2, "head_dim": 8, "sliding_window": 20)"};
inline constexpr Kind int8_cache{"gemma2", "f32", R"("num_key_value_heads": 2, "head_dim": 70, "sliding_window": 20)",
                                 true};
inline constexpr Kind experts{"mixtral", "int4", R"("num_key_value_heads": 3, "num_local_experts": 5)"};
inline constexpr Kind learned_positions{"gpt2", "f32",
                                        R"("n_embd": 48, "n_layer": 2, "n_head": 6, "n_positions": 300)"};
inline constexpr Kind filter{"yuan", "bf16",
                             R"("reset_attention_mask": true, "reset_position_ids": true, "eod_token": 7)"};
inline constexpr Kind encoder{"t5", "bf16",
                              R"("d_model": 48, "d_ff": 100, "d_kv": 8, "num_layers": 2, "num_heads": 6)"};
inline constexpr Kind delta_net{"qwen3_5_text", "int8", R"("head_dim": 8, "full_attention_interval": 2,
    "num_key_value_heads": 2, "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 5,
    "linear_value_head_dim": 40)"};

}  // namespace kinds

inline void for_kinds(ts::detail::FunctionRef<void(const Kind&)> test) {
  using namespace kinds;
  for (const Kind& kind :
       {llama, long_rope, window, two_caches, int8_cache, experts, learned_positions, filter, encoder, delta_net}) {
    INFO(concat(kind.name, " as ", kind.dtype));
    test(kind);
  }
}

inline void write_config(const support::ScratchFolder& folder, const Kind& kind) {
  support::write_file(folder / "config.json",
                      concat(R"({"model_type": ")", kind.name, R"(", "vocab_size": )", vocabulary,
                             R"(, "hidden_size": 48, "intermediate_size": 100, "num_hidden_layers": 2,
                                  "num_attention_heads": 6, )",
                             kind.settings, "}"));
}

inline ts::Engine open(const Kind& kind, ts::Options options = {.ranks = 1, .threads = 1},
                       std::unique_ptr<ts::detail::Exchange> world = nullptr) {
  const support::ScratchFolder folder;
  write_config(folder, kind);
  options.random_weights = true;
  if (kind.int8_cache) options.cache_dtype = ts::cache_dtype<ts::int8>();
  return compiled::open_engine(folder.path(), kind.dtype, options, std::move(world));
}

inline bool is_recurrent(ts::Engine& engine) { return backend_of(engine).room().state_bytes > 0; }

/// Options with a cache that holds `positions` of a model without an encoder, and three states.
inline ts::Options with_cache_for(const Kind& kind, size_t positions) {
  ts::Engine engine = open(kind);
  const ts::detail::Room room = backend_of(engine).room();
  const auto bytes = static_cast<double>(room.cache_bytes) / static_cast<double>(room.cache_positions);
  return {
      .ranks = 1,
      .threads = 1,
      .cache_bytes = static_cast<std::uint64_t>(bytes * 1.01 * static_cast<double>(positions)) + 3 * room.state_bytes};
}

/// A model with an encoder gets the source that `seed` stands for.
inline ts::Sequence start(ts::Engine& engine, size_t seed = 0) {
  return engine.new_sequence(engine.info().has_encoder ? Draws(seed).ids(5 + 32 * seed, vocabulary) : Ids());
}

/// The logits of every position, from a new sequence.
inline Bits afresh(ts::Engine& engine, IdSpan ids, size_t seed = 0) {
  ts::Sequence sequence = start(engine, seed);
  return bits_of(engine.forward(sequence, ids, Rows::all));
}

inline Ids ids_of(const ts::Sequence& sequence) { return {sequence.ids().begin(), sequence.ids().end()}; }

}  // namespace runtime_test
