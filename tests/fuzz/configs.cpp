// config.json and generation_config.json, through every family and the checks on their sizes, to a rank's load list.
#include "fuzz/target.hpp"
#include "tensorshard/kernels/dtypes.hpp"
#include "tensorshard/models/all.hpp"
#include "tensorshard/runtime/model_folder.hpp"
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
        "repetition_penalty": 1.1, "eos_token_id": [2, 7], "pad_token_id": 0, "decoder_start_token_id": 0})";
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
  require(!settle_tensors(model, kernels, nullptr, folder).empty(), "a model has tensors");
  const LoadList list = WeightMap(model, Partition(3, ts::Sharding::megatron, 1, {}), 2, kernels, nullptr).list;
  for (const FloatLoad& load : list.floats) {
    const TensorInfo info{.shape = list.tensors[load.tensor].shape};
    require(contains({{0, info.rows()}, {0, info.columns()}}, load.slice), "a rank's slice lies within its tensor");
  }
}

const bool is_set = set_target({seeds, run});

}  // namespace fuzz::configs
