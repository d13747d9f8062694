// config.json and generation_config.json, through every family and the checks on their sizes, to a rank's load list.
#include "fuzz/target.hpp"
#include "tensorshard/kernels/dtypes.hpp"
#include "tensorshard/models/all.hpp"
#include "tensorshard/runtime/execute/model_plan.hpp"
#include "tensorshard/runtime/model_folder.hpp"
#include "tensorshard/runtime/model_info.hpp"
#include "tensorshard/simd/highway.hpp"

namespace fuzz::configs {

namespace ts = tensorshard;

std::vector<Folder> seeds() {
  std::vector<Folder> all;
  for (const std::string& name : sample_names("models")) {
    if (!name.ends_with(".f32")) continue;
    const std::string record = sample_file((fs::path("models") / name).replace_extension(".json"));
    all.push_back({{"config.json", ts::detail::parse_json(record, name).at("config").dump()}});
  }
  for (size_t index = 0; index < all.size(); index += 8) {
    all[index]["generation_config.json"] = R"({"do_sample": true, "temperature": 0.6, "top_k": 20, "top_p": 0.9,
        "repetition_penalty": 1.1, "eos_token_id": [2, 7], "pad_token_id": 0, "decoder_start_token_id": 0,
        "bad_words_ids": [[3], [4, 5]], "sequence_bias": [[[6, 7], -1.5]], "suppress_tokens": [8], "min_p": 0.1,
        "exponential_decay_length_penalty": [4, 1.2], "stop_strings": ["a"], "max_length": 9, "num_beams": 2})";
  }
  return all;
}

void run(const fs::path& folder) {
  using namespace ts::detail;
  static const std::vector<Family> families = families_of<ts::models::All>();
  const ts::Config config = read_model_config(folder, {});
  Architecture model = recognize(families, config);
  require(describe_model(folder, config, model).vocabulary > 0, "a model has a vocabulary");

  // The largest models that are allowed take seconds to list under the sanitizers, and reach no other code.
  if ((model.layers + model.encoder_layers) * (model.heads + model.mixture.experts) > 4096) return;
  const Kernels& kernels = kernels_of<ts::f32, ts::simd::Highway>();
  const ModelPlan plan(graph_for_inference(model, nullptr, kernels, {}), {3, ts::Sharding::megatron, 1, {}}, kernels);
  const LoadList list(plan.graph, plan.partition, 2);
  for (const MatrixLoad& matrix : list.matrices) {
    for (const RowRun& run : matrix.parts[0]) {
      const Parameter& stored = plan.graph.table.parameters[run.weight];
      const Range rows{0, stored.rows()}, columns{0, stored.columns()};
      require(contains(stored.transposed ? Block{columns, rows} : Block{rows, columns}, {run.rows, matrix.columns}),
              "a rank's slice lies within its tensor");
    }
  }
}

const bool is_set = set_target({seeds, run});

}  // namespace fuzz::configs
