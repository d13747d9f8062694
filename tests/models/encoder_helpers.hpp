// The samples in tests/data/encoders.
#pragma once

#include "models/helpers.hpp"

namespace models_test {

struct EncoderSample {
  std::string name;
  Sample model;  ///< Its `logits` are the last states.
  Sample::Ids type_ids;
  std::vector<float> head;  ///< The logits, if it has one.

  [[nodiscard]] std::vector<ts::EncoderInput> input() const { return {{model.ids, type_ids}}; }

  ts::Engine open(ts::Task task, ts::Options options = Layout().options(), std::string_view dtype = "f32") const {
    const support::ScratchFolder folder;
    model.write(folder.path());
    options.task = task;
    return compiled::open_engine(folder.path(), dtype, options);
  }
};

inline const std::vector<EncoderSample>& encoder_samples() {
  static const std::vector<EncoderSample> all = [] {
    std::vector<EncoderSample> found;
    for (const auto& file : std::filesystem::directory_iterator(support::data_folder() / "encoders")) {
      if (file.path().extension() != ".json") continue;
      const std::string name = file.path().stem();
      const Json record = Json::parse(support::read_file(file.path()));
      found.push_back({name, sample("../encoders/" + name), record.at("type_ids"), record.at("head")});
    }
    return found;
  }();
  return all;
}

inline const EncoderSample& encoder_sample(const std::string& name) {
  const auto found = std::ranges::find(encoder_samples(), name, &EncoderSample::name);
  REQUIRE(found != encoder_samples().end());
  return *found;
}

}  // namespace models_test
