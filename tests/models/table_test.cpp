// The table in docs/models.md, made from the families that the command line has and the samples that test them.
#include <map>

#include "models/encoder_helpers.hpp"
#include "tensorshard/checkpoint/gguf/architectures.hpp"
#include "tensorshard/layers/transformer.hpp"
#include "tensorshard/train/operations/forward.hpp"

namespace models_test {

struct Evidence {
  std::set<std::string> types;
  std::set<std::string> published;
  std::string reference;
  size_t samples = 0;
  std::set<std::string> caches;
  std::set<std::string> gguf;
  bool experts = false;
  std::string obstacle;  // To training.
};

inline void add_features(const ts::detail::Architecture& model, Evidence& evidence) {
  using namespace ts::detail;
  const Graph graph = Transformer::graph_of(model);
  for (const CacheEntry& entry : graph.cache_entries) {
    if (entry.transient) continue;
    const bool keys = entry.contents == CacheEntry::Contents::keys_and_values;
    evidence.caches.insert(!keys                                    ? "state"
                           : entry.latent > 0                       ? "latent"
                           : graph.cache_kinds[entry.kind].lookback ? "window"
                                                                    : "full");
  }
  for (const gguf::Mapping& mapping : gguf::mappings) {
    if (mapping.model_type == model.config.get<std::string>("model_type")) evidence.gguf.emplace(mapping.architecture);
  }
  evidence.experts = evidence.experts || std::ranges::any_of(model.decoder, &ts::LayerSpec::has_experts);
  try {
    training::Forward::require_differentiable(graph, model.name);
  } catch (const ts::Unsupported& refusal) {
    const std::string message = refusal.what();
    const size_t start = message.find(" has ") + 5;
    evidence.obstacle = message.substr(start, message.find(", which") - start);
  }
}

inline std::map<std::string_view, Evidence> evidence_by_family() {
  std::map<std::string_view, Evidence> all;
  std::vector<const Sample*> samples;
  for (const std::string& name : support::sample_names()) samples.push_back(&sample(name));
  for (const EncoderSample& each : encoder_samples()) samples.push_back(&each.model);
  samples.push_back(&sample("../speech/whisper"));
  for (const Sample* each : samples) {
    const Sample& model = *each;
    Evidence& evidence = all[architecture_of(model.config).name];
    evidence.types.insert(model.config.at("model_type").get<std::string>());
    evidence.reference = model.reference.substr(0, model.reference.find(','));
    ++evidence.samples;
    add_features(architecture_of(model.config), evidence);
  }
  for (const Json& record : Json::parse(support::read_file(support::data_folder() / "models" / "published.json")))
    all[architecture_of(record.at("config")).name].published.insert(record.at("model").get<std::string>());
  return all;
}

inline std::string listed(const std::set<std::string>& words, const char* quote = "`") {
  std::string text;
  for (const std::string& word : words) text += ts::detail::concat(text.empty() ? "" : ", ", quote, word, quote);
  return text;
}

TEST_CASE("every family has a sample, and docs/models.md lists them all") {
  auto all = evidence_by_family();
  std::string table =
      "| Family | `model_type` | GGUF | Cache | Experts | Trains | Reference | Samples | Published models tested |\n"
      "|---|---|---|---|---|---|---|---|---|\n";
  for (const ts::detail::Family& family : compiled::families()) {
    const Evidence& evidence = all[family.name];
    CHECK_MESSAGE(evidence.samples > 0, std::string(family.name), " has no sample in tests/reference/model_samples.py");
    table += ts::detail::concat("| ", family.name, " | ", listed(evidence.types), " | ", listed(evidence.gguf), " | ",
                                listed(evidence.caches, ""), " | ", evidence.experts ? "yes" : "", " | ",
                                evidence.obstacle.empty() ? "yes" : "no: ", evidence.obstacle, " | ",
                                evidence.reference, " | ", evidence.samples, " | ", listed(evidence.published), " |\n");
  }
  const std::string page = support::read_file(support::data_folder() / "../../docs/models.md");
  const bool current = page.find("\n" + table + "\n") != std::string::npos;
  CHECK_MESSAGE(current, "the table in docs/models.md should be:\n", table);
}

}  // namespace models_test
