// PEFT adapters for the sample models, with the logits that PEFT gives, from tests/reference/make_adapters.py.
#pragma once

#include "support/samples.hpp"

namespace support {

/// `config` and `tensors` are the adapter's.
struct AdapterSample : Sample {
  std::string base;

  explicit AdapterSample(const std::string& name) {
    const std::filesystem::path stem = data_folder() / "adapters" / name;
    const auto record = nlohmann::json::parse(read_file(stem.string() + ".json"));
    record.at("base").get_to(base);
    config = record.at("config");
    for (const auto& tensor : record.at("tensors").items())
      tensors[tensor.key()] = seeded_tensor(record.at("seed"), tensor.key(), tensor.value()[0], tensor.value()[1]);
    const std::string bytes = read_file(stem.string() + ".f32");
    logits.resize(bytes.size() / sizeof(float));
    std::memcpy(logits.data(), bytes.data(), bytes.size());
    const Sample& model = sample(base);
    source = model.source;
    ids = model.ids;
    ids.resize(logits.size() / model.vocabulary());
  }

  /// Writes the adapter's two files into a folder that may hold a model, and returns it.
  std::filesystem::path save(const std::filesystem::path& folder) const {  // NOLINT(modernize-use-nodiscard)
    write(folder / "staged");
    std::filesystem::rename(folder / "staged/config.json", folder / "adapter_config.json");
    std::filesystem::rename(folder / "staged/model.safetensors", folder / "adapter_model.safetensors");
    std::filesystem::remove(folder / "staged");
    return folder;
  }
};

/// Sorted.
inline std::vector<std::string> adapter_names() {
  std::vector<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(data_folder() / "adapters")) {
    if (file.path().extension() == ".f32") names.push_back(file.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

/// It lasts until the program ends. Leave it unchanged.
inline std::filesystem::path adapter_folder(const std::string& name) {
  static const ScratchFolder scratch;
  return std::filesystem::exists(scratch / name) ? scratch / name : AdapterSample(name).save(scratch / name);
}

}  // namespace support
