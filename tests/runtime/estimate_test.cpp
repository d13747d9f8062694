// The arithmetic of estimates, against counts that are derived in the comments.
#include "tensorshard/runtime/estimate.hpp"

#include "compiled/catalog.hpp"
#include "compiled/families.hpp"
#include "runtime/helpers.hpp"
#include "tensorshard/runtime/model_folder.hpp"

namespace runtime_test { namespace {

using ts::detail::Cost;
using ts::detail::Speeds;

constexpr double unlimited = std::numeric_limits<double>::infinity();

// The weights of a model of width 64, with 4 heads and 2 kv heads of 16, an MLP of 128 and 256 tokens.
constexpr double qkv = (64 + 32 + 32) * 64, output = 64 * 64, mlp = 3 * 128 * 64, layer = qkv + output + mlp;
constexpr double head = 256 * 64, all_weights = 2 * layer + head;

ts::detail::ModelPlan plan_of(std::string_view type, std::string_view settings, const ts::Options& options,
                              std::string_view dtype) {
  const std::string config = concat(R"({"model_type": ")", type, R"(", "vocab_size": 256, )", settings,
                                    type == "t5" ? "}" : R"("hidden_size": 64, "intermediate_size": 128,
      "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2})");
  ts::detail::Architecture model =
      ts::detail::recognize(compiled::families(), ts::Config::parse(config, "config.json"));
  const ts::detail::Kernels& kernels = compiled::kernels(dtype);
  return {graph_for_inference(model, nullptr, kernels, options),
          {std::max<size_t>(options.ranks, 1), options.sharding, options.expert_groups, options.shares},
          kernels,
          options.cache_dtype};
}

/// A model on ranks that are infinitely fast, until a test says otherwise.
struct Estimated {
  explicit Estimated(std::string_view type, std::string_view settings = "", const ts::Options& options = {},
                     std::string_view dtype = "f32")
      : plan(plan_of(type, settings, options, dtype)) {
    const std::vector<double> each(plan.partition.ranks(), unlimited);
    speeds = {each, each, each, 0, unlimited};
  }

  [[nodiscard]] Cost decode(size_t batch = 1, size_t depth = 0) const {
    return ts::detail::Estimator(plan, speeds).decode(batch, depth);
  }
  [[nodiscard]] Cost prefill(size_t tokens, size_t chunk = 512) const {
    return ts::detail::Estimator(plan, speeds).prefill(tokens, chunk);
  }

  ts::detail::ModelPlan plan;
  Speeds speeds;
};

doctest::Approx about(double value) { return doctest::Approx(value).epsilon(1e-9); }

TEST_CASE("an estimate of decoding counts each weight but the embedding once, and each sequence's cache") {
  Estimated llama("llama");
  const Cost cost = llama.decode(3, 99);
  CHECK(cost.weight_bytes == 4 * all_weights);
  CHECK(cost.product_operations == 3 * 2 * all_weights);
  CHECK(cost.cache_bytes == 3 * 100 * 2 * 2 * (16 + 16) * 4);  // Sequences, keys, layers and kv heads.
  CHECK(cost.attention_operations == 3 * 100 * 2 * 4 * (16 + 16) * 2);
  CHECK(cost.rounds == 0);

  // A layer moves two norms and additions, rotated queries and keys, what it caches, and four products' inputs.
  constexpr double floats = 64 + 2 * (2 * (2 + 3) * 64 + 2 * (64 + 32) + 2 * 32 + 3 * 64 + 128) + 2 * 64;
  llama.speeds.bandwidth = {1000};
  const double rows = 3 * 4 * floats / 1000, attention = cost.cache_bytes / 1000;
  CHECK(llama.decode(3, 99).seconds == about(cost.weight_bytes / 1000 + attention + rows));
  // A weight is 4 bytes and 6 operations. At this peak, reading and multiplying take 4 to 3, and together 5.
  llama.speeds.peak = {2000};
  CHECK(llama.decode(3, 99).seconds == about(5 * all_weights / 1000 + attention + rows));
  // A key and its value are 128 bytes and 128 operations: 3 to 4 here.
  llama.speeds.attention_peak = {750};
  CHECK(llama.decode(3, 99).seconds == about(5 * all_weights / 1000 + attention * 5 / 3 + rows));
}

TEST_CASE("an estimate follows the formats of the weights and of the cache, and a window") {
  const ts::detail::Kernels& int4 = compiled::kernels("int4");
  const size_t layer_bytes = (8 + 16) * int4.linear.panel_bytes(64) + 4 * int4.linear.panel_bytes(128) +
                             4 * int4.vocabulary.panel_bytes(64);  // Keys and values have six bits.
  const Cost cost =
      Estimated("mistral", R"("sliding_window": 20,)", {.cache_dtype = ts::cache_dtype<ts::int8>()}, "int4")
          .decode(1, 99);
  CHECK(cost.weight_bytes == static_cast<double>(2 * layer_bytes + 16 * int4.vocabulary.panel_bytes(64)));
  CHECK(cost.cache_bytes == 20 * 2 * 2 * 2 * (16 + 4));
}

TEST_CASE("in an estimate of a prefill, only the last token goes past the last layer's keys and values") {
  const Estimated llama("llama");
  for (const size_t chunk : {512, 4}) {
    const Cost cost = llama.prefill(10, chunk);
    CHECK(cost.product_operations == 2 * (9 * (layer + qkv) + all_weights));
    CHECK(cost.attention_operations == (55 + 10) * 4 * 64);
    CHECK(cost.weight_bytes == 4 * ((chunk == 4 ? 2 : 0) * (layer + qkv) + all_weights));
  }

  // The encoder and the decoder's keys and values of it take all tokens. The decoder takes its first.
  const Estimated t5("t5", R"("d_model": 64, "d_ff": 128, "d_kv": 16, "num_layers": 1, "num_heads": 4)");
  CHECK(t5.prefill(10).product_operations == 2 * (10 * (4 + 4 + 2) * output + (4 + 2 + 4) * output + head));
  CHECK(t5.prefill(10).attention_operations == (100 + 1 + 10) * 4 * 64);
  CHECK(t5.decode(1, 30).attention_operations == (1 + 30) * 4 * 64);
}

TEST_CASE("an estimate counts the rounds and bytes of collectives") {
  // The embedding is summed, and the logits are gathered.
  Estimated exact("llama", "", {.ranks = 2});
  exact.speeds.link_latency = 3;
  exact.speeds.link_bandwidth = 1000;
  const Cost cost = exact.decode();
  CHECK(cost.rounds == 1 + 2 * 4 + 1);
  CHECK(cost.link_bytes == 4 * (64 + 2 * (3 * 32 + 64) + 128));
  CHECK(cost.seconds == about(30 + cost.link_bytes / 1000));
  CHECK(cost.link_seconds == cost.seconds);

  // A small sum is sent whole to all three peers. A large one takes two rounds, each with three quarters of it.
  const Estimated megatron("llama", "", {.ranks = 4, .sharding = ts::Sharding::megatron});
  CHECK(megatron.decode().rounds == 5 + 1);
  CHECK(megatron.decode().link_bytes == 4 * (5 * 3 * 64 + 192));
  CHECK(megatron.decode(1000).rounds == 2 * 5 + 1);
  CHECK(megatron.decode(1000).link_bytes == 1000 * 4 * (5 * 2 * 48 + 192));
}

TEST_CASE("in an estimate, each collective waits for the slowest rank") {
  Estimated equal("llama", "", {.ranks = 2}), shared("llama", "", {.ranks = 2, .shares = {3, 1}});
  equal.speeds.peak = shared.speeds.peak = {3000, 1000};
  CHECK(equal.decode().seconds == about(all_weights / 1000));
  // The shares level all but the projections for attention, where rank 1 needs a whole kv head for its one head.
  CHECK(shared.decode().seconds == about(2 * 2 * (3 * 16 * 64) / 1000.0 + 2 * (all_weights - 2 * qkv) / 4000));
}

TEST_CASE("an estimate reads the experts that a batch is expected to choose") {
  constexpr const char* two_of_four = R"("num_local_experts": 4, "num_experts_per_tok": 2,)";
  constexpr double routers = 2 * 4 * 64, dense = 2 * (qkv + output) + head;
  const Estimated mixtral("mixtral", two_of_four);
  CHECK(mixtral.decode().weight_bytes == about(4 * (dense + routers + 2 * 2 * mlp)));
  CHECK(mixtral.decode(3).weight_bytes == about(4 * (dense + routers + 2 * 3.5 * mlp)));  // All three miss one in 8.
  CHECK(mixtral.decode(3).product_operations == about(3 * 2 * (dense + routers + 2 * 2 * mlp)));

  // Of two groups with two experts each, neither has one to read in 1 case of 16, and neither has two in 9.
  Estimated grouped("mixtral", two_of_four, {.ranks = 2, .expert_groups = 2});
  grouped.speeds.peak = {1000, 1000};
  constexpr double most = (15 + 7) / 16.0;
  CHECK(grouped.decode().seconds == about(2 * (dense / 2 + routers + 2 * most * mlp) / 1000));
  CHECK(grouped.decode().rounds == 1 + 2 * 5 + 1);
}

}}  // namespace runtime_test
