// Models too large to load here, planned from their sizes alone, against the figures that their makers give.
#include "compiled/catalog.hpp"
#include "models/helpers.hpp"
#include "tensorshard/layers/transformer.hpp"
#include "tensorshard/runtime/execute/model_plan.hpp"
#include "tensorshard/runtime/formats.hpp"

namespace models_test {

struct Published {
  const char* config;  // The rest is the default of transformers' class.
  double parameters;
  size_t cached;  // Numbers for each token, in the layers without a window.
};

TEST_CASE("large models have their published sizes, which ranks share out") {
  using namespace ts::detail;
  const Published models[]{
      {R"({"model_type": "deepseek_v3", "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
           "num_hidden_layers": 61, "num_attention_heads": 128})",
       671.0e9, size_t{61} * 576},
      {R"({"model_type": "gpt_oss", "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
           "num_hidden_layers": 36, "num_attention_heads": 64})",
       116.83e9, size_t{18} * 2 * 8 * 64}};
  const Kernels& kernels = compiled::kernels("f32");
  for (const Published& published : models) {
    const Architecture model = architecture_of(Json::parse(published.config));
    CAPTURE(model.name);
    Graph graph = Transformer::graph_of(model);
    choose_formats(graph, model.names.prefix, kernels, {}, nullptr);
    const auto weights_on = [&](const Partition& partition, size_t rank) {
      return static_cast<double>(LoadList(graph, partition, rank).bytes) / sizeof(float);
    };
    const Partition alone(1, exact, 1, {}), many(16, exact, 4, {});
    CHECK(weights_on(alone, 0) == doctest::Approx(published.parameters).epsilon(1e-4));
    CHECK(weights_on(many, 15) == doctest::Approx(published.parameters / 16).epsilon(0.02));

    const CacheLayout cache(graph.cache_kinds, graph.cache_entries, kernels.attention, alone, 0);
    CHECK(cache.page_bytes.at(intern(graph.cache_kinds, {})) == published.cached * page_positions * sizeof(float));
  }
}

}  // namespace models_test
