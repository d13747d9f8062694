// Inputs on which other engines' sharding or arithmetic went wrong.
#include <limits>

#include "models/helpers.hpp"
#include "tensorshard/generate/generate.hpp"
#include "tensorshard/graph/positions.hpp"

namespace models_test {

inline void check_both_shardings(const std::string& name, std::initializer_list<size_t> rank_counts) {
  for (const size_t ranks : rank_counts) check_matches(name, {{ranks, exact}, {ranks, megatron}});
}

TEST_CASE("seven heads are split unevenly") { check_both_shardings("seven-heads", {2, 3, 5}); }

TEST_CASE("a query head keeps its key-value head across a cut") { check_both_shardings("eight-over-four-heads", {3}); }

TEST_CASE("one key-value head is copied, and a rank may have no head") { check_both_shardings("starcoder", {2, 4, 5}); }

TEST_CASE("normed heads are never cut") { check_both_shardings("qwen3", {4}); }

TEST_CASE("each fused layout is cut as its family declares") {
  for (const char* name : {"bloom", "gpt2", "codegen", "falcon-7b", "falcon-40b", "phi3", "chatglm", "yuan"})
    check_both_shardings(name, {2, 3});
}

TEST_CASE("position biases follow the global head number") {
  for (const char* name : {"bloom", "t5", "falcon-rw", "mpt-storywriter"}) check_both_shardings(name, {4});
}

TEST_CASE("the stated head size holds for projections, rotation and scale") {
  check_both_shardings("own-head-size", {1, 3});
}

TEST_CASE("six heads have the slopes of four, then every other slope of eight") {
  const float slopes[]{1.0F / 4, 1.0F / 16, 1.0F / 64, 1.0F / 256, 1.0F / 2, 1.0F / 8};
  for (size_t head = 0; head < 6; ++head) CHECK(ts::detail::alibi_slope(head, 6, 8) == slopes[head]);
}

TEST_CASE("T5's buckets are those of transformers at every distance") {
  const Json tables = Json::parse(support::read_file(support::data_folder() / "models" / "buckets.json"));
  REQUIRE(!tables.empty());
  for (const Json& table : tables) {
    const ts::detail::Buckets buckets{table.at("buckets"), table.at("distance"), table.at("both_ways")};
    std::vector<size_t> ours;
    const auto reach = static_cast<std::ptrdiff_t>(buckets.distance + 5);
    for (std::ptrdiff_t distance = -reach; distance <= reach; ++distance)
      ours.push_back(ts::detail::position_bucket(distance, buckets));
    INFO(buckets.count, " buckets up to ", buckets.distance, ", both ways: ", buckets.bidirectional);
    CHECK(ours == table.at("expected").get<std::vector<size_t>>());
  }
}

TEST_CASE("no padding row can beat a vocabulary of negative logits") {
  Sample phi = sample("phi");
  std::vector<float>& bias = phi.tensors.at("lm_head.bias").values;
  std::ranges::fill(bias, -100.0F);
  bias.back() = -50;
  for (const ts::Sharding sharding : {exact, megatron}) {
    ts::Engine engine = open(phi, {3, sharding});
    ts::Sequence sequence = engine.new_sequence();
    const auto logits = engine.forward(sequence, phi.ids);
    CHECK(logits.columns == 101);
    CHECK(std::ranges::max(logits[0]) < 0);
    CHECK(ts::generate(engine, {&phi.prompt, 1}, {.max_new_tokens = 2, .temperature = 0})[0].ids ==
          Sample::Ids{100, 100});
  }
}

TEST_CASE("a bias is added once, however many ranks there are") {
  for (const std::string module : {"self_attn.out_proj", "fc2"}) {
    Sample opt = sample("opt-no-final-norm");
    for (auto& [name, tensor] : opt.tensors)
      std::ranges::fill(tensor.values, name.ends_with(module + ".bias") ? 1.0F : 0.0F);
    for (const ts::Sharding sharding : {exact, megatron}) {
      ts::Engine engine = open(opt, {3, sharding});
      ts::Sequence sequence = engine.new_sequence();
      const ts::Request request{&sequence, opt.prompt, ts::Rows::none, ts::Rows::last};
      CHECK(std::ranges::count(engine.step({&request, 1})[0].hidden[0], 1.0F) == 40);
    }
  }
}

TEST_CASE("local and global layers alternate under any chunk") {
  for (const char* name : {"mistral-layer-types", "qwen3-layer-types"})
    check_matches(name, {{1, exact, 1}, {1, exact, 3}, {1, exact, 12}});
}

TEST_CASE("a window of four counts the current token") {
  const Sample& model = sample("mistral-window");
  ts::Engine engine = open("mistral-window");
  for (const size_t length : {4, 5, 6}) {
    ts::Sequence sequence = engine.new_sequence();
    CHECK(model.errors(engine.forward(sequence, std::span(model.ids).first(length)), length - 1).back() < f32_error);
  }
}

TEST_CASE("LongRoPE equals an uncached pass at each length, whatever the prompt, chunk and cache") {
  const Sample& model = sample("rope-long");  // Its original length is 8.
  for (const size_t prompt : {6, 8, 9}) {
    for (const size_t chunk : {1, 5, 512}) {
      for (const std::uint64_t cache_bytes : {1U << 17U, 1U << 24U}) {
        INFO("a prompt of ", prompt, " in chunks of ", chunk, " with a cache of ", cache_bytes);
        ts::Options options = Layout{2, exact, chunk}.options();
        options.cache_bytes = cache_bytes;
        ts::Engine engine = compiled::open_engine(support::sample_folder("rope-long"), "f32", options);
        ts::Sequence sequence = engine.new_sequence();
        for (size_t length = prompt; length <= prompt + 6; ++length) {
          const auto fresh = std::span(model.ids).first(length).subspan(sequence.size());
          CHECK(model.errors(engine.forward(sequence, fresh), length - 1).back() < f32_error);
        }
        sequence.truncate(4);  // Back below the threshold.
        CHECK(model.errors(engine.forward(sequence, {&model.ids[4], 1}), 4).back() < f32_error);
      }
    }
  }
}

TEST_CASE("T5 in f16 keeps the range of float32 between its layers") {
  const Sample& model = sample("t5-huge-activations");  // Its MLPs put out more than 1e5.
  for (const ts::Sharding sharding : {exact, megatron}) {
    CHECK(errors_of(open("t5-huge-activations", {2, sharding}, "f16"), model).back() < 0.01);
  }
}

TEST_CASE("logits that are not finite are an error") {
  Sample damaged = sample("t5");
  damaged.tensors.at("decoder.block.0.layer.2.DenseReluDense.wo.weight").values[3] =
      std::numeric_limits<float>::infinity();
  support::check_fails<ts::Error>([&] { logits_of(open(damaged, {2}, "f16"), damaged); }, {"not finite"});
}

TEST_CASE("a rank whose experts get no token still takes part") {
  // A router of zeros sends every token to expert 0, which is Mistral's MLP, so Mistral's logits must result.
  Sample model = patched("mistral", R"({"model_type": "mixtral", "num_local_experts": 3, "num_experts_per_tok": 1,
                                        "rope_theta": 10000, "rms_norm_eps": 1e-6})");
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    model.tensors[layer + "block_sparse_moe.gate.weight"] = {{3, 48}, std::vector<float>(size_t{3} * 48)};
    for (const auto& [dense, sparse] : {std::pair("gate", "w1"), std::pair("up", "w3"), std::pair("down", "w2")}) {
      const support::SampleTensor original = model.tensors.at(layer + "mlp." + dense + "_proj.weight");
      for (const size_t expert : {0, 1, 2}) {
        const std::string name = ts::detail::concat(layer, "block_sparse_moe.experts.", expert, ".", sparse, ".weight");
        model.tensors[name] = expert == 0 ? original : support::seeded_tensor(1, name, 1, original.shape);
      }
    }
  }
  for (const ts::Sharding sharding : {exact, megatron}) {
    for (const size_t groups : {1, 2}) CHECK(worst_error(model, {2, sharding, 5, 1, groups}) < f32_error);
  }
}

}  // namespace models_test
