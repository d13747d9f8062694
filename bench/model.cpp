// Whole steps on two ranks, with random weights: a dense model, one that is nearly all experts, and one with 128 small
// ones.
#include <numeric>

#include "ceilings.hpp"
#include "compiled/catalog.hpp"
#include "compiled/engine.hpp"
#include "tensorshard/checkpoint/config.hpp"

namespace bench { namespace {

/// The weights that one token multiplies, and their bytes.
Cost cost_of_token(const ts::Config& config, std::string_view dtype) {
  const td::Kernels& kernels = compiled::kernels(dtype);
  const size_t hidden = config.count("hidden_size"), heads = config.count("num_attention_heads");
  const size_t attention =
      2 * (heads + config.count("num_key_value_heads", heads)) * config.count("head_dim", hidden / heads);
  const size_t mlp = 3 * config.count(config.first_of({"moe_intermediate_size", "intermediate_size"})) *
                     config.count("num_experts_per_tok", 1);
  const size_t layer_rows = config.count("num_hidden_layers") * (attention + mlp),
               head_rows = config.count("vocab_size");
  const size_t bytes =
      layer_rows * kernels.linear.panel_bytes(hidden) + head_rows * kernels.vocabulary.panel_bytes(hidden);
  const size_t router_bytes = config.count("num_hidden_layers") *
                              config.count(config.first_of({"num_experts", "num_local_experts"}), 0) * hidden *
                              sizeof(float);
  return {static_cast<double>(bytes) / td::panel_rows + static_cast<double>(router_bytes),
          2 * static_cast<double>((layer_rows + head_rows) * hidden), dtype};
}

void steps(benchmark::State& state, const char* shape, std::string_view dtype) {
  const std::filesystem::path config = std::filesystem::path(TENSORSHARD_SOURCE) / "bench/shapes" / shape;
  ts::Engine engine = compiled::open_engine(config, dtype, {.ranks = 2, .random_weights = true});
  std::vector<ts::TokenId> ids(static_cast<size_t>(state.range(0)));
  const size_t count = ids.size() == 1 ? 8 : 1;
  Cost cost = cost_of_token(ts::Config(config), dtype);
  cost.bytes *= static_cast<double>(count);
  cost.operations *= static_cast<double>(count * ids.size());
  measure(state, cost, [&] {
    ts::Sequence sequence = engine.new_sequence();
    for (size_t step = 0; step < count; ++step) {
      std::iota(ids.begin(), ids.end(), step);
      engine.forward(sequence, ids, ts::Rows::all);
    }
  });
}

void decode(benchmark::State& state, std::string_view dtype) { steps(state, "llama-1.1b.json", dtype); }
void experts(benchmark::State& state, std::string_view dtype) { steps(state, "experts.json", dtype); }
void small_experts(benchmark::State& state, std::string_view dtype) { steps(state, "small-experts.json", dtype); }

BENCHMARK_CAPTURE(decode, bf16, "bf16")->ArgName("tokens")->Arg(1)->Apply(beside_ceiling);
BENCHMARK_CAPTURE(decode, int8, "int8")->ArgName("tokens")->Arg(1)->Apply(beside_ceiling);
BENCHMARK_CAPTURE(decode, int4, "int4")->ArgName("tokens")->Arg(1)->Apply(beside_ceiling);
BENCHMARK_CAPTURE(experts, int8, "int8")->ArgName("tokens")->Arg(1)->Arg(512)->Apply(beside_ceiling);
BENCHMARK_CAPTURE(small_experts, int8, "int8")->ArgName("tokens")->Arg(1)->Apply(beside_ceiling);
BENCHMARK_CAPTURE(small_experts, int4, "int4")->ArgName("tokens")->Arg(1)->Apply(beside_ceiling);

}}  // namespace bench
