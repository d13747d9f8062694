// The encoders of tests/reference/make_text_encoders.py, as model folders, and what their libraries make of texts.
#pragma once

#include <doctest/doctest.h>

#include "support/samples.hpp"

namespace support {

inline const nlohmann::json& encoded(const std::string& name) {
  static const auto all = nlohmann::json::parse(read_file(data_folder() / "text" / "encoded.json"));
  return all.at(name);
}

class EncoderFolder : public ScratchFolder {
 public:
  explicit EncoderFolder(const std::string& name) {
    const nlohmann::json& own = encoded(name);
    Sample model = sample("../encoders/" + own.at("sample").get<std::string>());
    model.config.update(own.at("config"));
    if (model.config.contains("id2label") && model.config["id2label"].size() == 1) {
      for (SampleTensor* head : {&model.tensors.at("classifier.weight"), &model.tensors.at("classifier.bias")})
        head->values.resize(head->values.size() / std::exchange(head->shape[0], 1));
    }
    model.write(path());
    for (const auto& [file, content] : own.at("files").items()) {
      const std::filesystem::path folder = (*this / file).parent_path();
      std::filesystem::create_directory(folder);
      if (!file.ends_with(".safetensors")) {
        write_file(*this / file, content.is_string() ? content.get<std::string>() : content.dump());
        continue;
      }
      Sample module;
      module.config = own.at("files").at(folder.filename().string() + "/config.json");
      for (const auto& [tensor, shape] : content.items())
        module.tensors[tensor] = seeded_tensor(0, tensor, 0.25, shape);
      module.write(folder);
    }
  }
};

/// The references are rounded to six digits.
inline void check_close(const std::vector<float>& got, const std::vector<float>& wanted) {
  REQUIRE(got.size() == wanted.size());
  double difference = 0, length = 0;
  for (size_t at = 0; at < got.size(); ++at) {
    difference += std::pow(got[at] - wanted[at], 2);
    length += std::pow(wanted[at], 2);
  }
  CHECK(std::sqrt(difference / length) < f32_error);
}

}  // namespace support
