// The table in docs/models.md, made from the families that the command line has and the samples that test them.
#include <map>

#include "models/helpers.hpp"

namespace models_test {

struct Evidence {
  std::set<std::string> types;
  std::set<std::string> published;
  std::string reference;
  size_t samples = 0;
};

inline std::map<std::string_view, Evidence> evidence_by_family() {
  std::map<std::string_view, Evidence> all;
  for (const std::string& name : support::sample_names()) {
    const Sample& model = sample(name);
    Evidence& evidence = all[architecture_of(model.config).name];
    evidence.types.insert(model.config.at("model_type").get<std::string>());
    evidence.reference = model.reference.substr(0, model.reference.find(','));
    ++evidence.samples;
  }
  for (const Json& record : Json::parse(support::read_file(support::data_folder() / "models" / "published.json")))
    all[architecture_of(record.at("config")).name].published.insert(record.at("model").get<std::string>());
  return all;
}

inline std::string as_code(const std::set<std::string>& words) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "`" : ", `") + word + "`";
  return text;
}

TEST_CASE("every family has a sample, and docs/models.md lists them all") {
  auto all = evidence_by_family();
  std::string table =
      "| Family | `model_type` | Reference | Samples | Published models tested |\n|---|---|---|---|---|\n";
  for (const ts::detail::Family& family : compiled::families()) {
    const Evidence& evidence = all[family.name];
    CHECK_MESSAGE(evidence.samples > 0, std::string(family.name), " has no sample in tests/reference/model_samples.py");
    table += ts::detail::concat("| ", family.name, " | ", as_code(evidence.types), " | ", evidence.reference, " | ",
                                evidence.samples, " | ", as_code(evidence.published), " |\n");
  }
  const std::string page = support::read_file(support::data_folder() / "../../docs/models.md");
  const bool current = page.find("\n" + table + "\n") != std::string::npos;
  CHECK_MESSAGE(current, "the table in docs/models.md should be:\n", table);
}

}  // namespace models_test
