// Tiny models with the results that their reference code gives in float32, from tests/reference/make_models.py.
//
//   const support::Sample& llama = support::sample("llama");
//   Engine engine = compiled::open_engine(support::sample_folder("llama"), "f32");
//   Sequence sequence = engine.new_sequence(llama.source);
//   CHECK(llama.errors(engine.forward(sequence, llama.ids, Rows::all)).back() < support::f32_error);
//
// tests/reference/model_samples.py lists them. Among them are llama, gpt2, mixtral, t5, yuan, wide and wide-moe.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/files.hpp"
#include "tensorshard/core/matrix_view.hpp"
#include "tensorshard/core/random.hpp"

namespace support {

/// What float32 arithmetic in another order may cost a row of logits.
constexpr double f32_error = 5e-5;

struct SampleTensor {
  std::vector<size_t> shape;
  std::vector<float> values;
};

/// Copy one to change its config or tensors, and `write` the copy.
struct Sample {
  using Ids = std::vector<std::int32_t>;

  std::string reference{};  ///< Whose code gave the results.
  nlohmann::json config{};  ///< Its end token is 2.
  std::map<std::string, SampleTensor> tensors{};
  Ids source{};                 ///< For the encoder, or empty.
  Ids ids;                      ///< For the decoder.
  std::vector<float> logits{};  ///< [ids, vocabulary]
  bool stepwise = false;        ///< The logits are those of feeding one token at a time.
  Ids prompt{};
  Ids greedy{};  ///< The twelve tokens that follow `prompt` when no token ends it.

  [[nodiscard]] size_t vocabulary() const { return logits.size() / ids.size(); }

  /// The relative error of each row of `got`, which starts at position `first`, in rising order.
  [[nodiscard]] std::vector<double> errors(tensorshard::MatrixView<const float> got, size_t first = 0) const {
    if (got.columns != vocabulary() || got.rows == 0 || first + got.rows > ids.size())
      throw std::runtime_error("the logits have the wrong shape");
    std::vector<double> rows;
    for (size_t row = 0; row < got.rows; ++row) {
      double difference = 0, length = 0;
      for (size_t column = 0; column < got.columns; ++column) {
        const double wanted = logits[(first + row) * got.columns + column];
        difference += std::pow(got[row][column] - wanted, 2);
        length += wanted * wanted;
      }
      rows.push_back(std::isnan(difference) ? std::numeric_limits<double>::infinity() : std::sqrt(difference / length));
    }
    std::ranges::sort(rows);
    return rows;
  }

  /// Writes config.json and model.safetensors. `type` is "F32" or "BF16", which holds unchanged tensors exactly.
  void write(const std::filesystem::path& folder, const std::string& type = "BF16") const {
    const size_t dropped = type == "BF16" ? 2 : 0;
    nlohmann::json header;
    std::string data;
    for (const auto& [name, tensor] : tensors) {
      const size_t start = data.size();
      for (const float& value : tensor.values)
        data.append(reinterpret_cast<const char*>(&value) + dropped, sizeof value - dropped);
      header[name] = {{"dtype", type}, {"shape", tensor.shape}, {"data_offsets", {start, data.size()}}};
    }
    const std::string text = header.dump();
    const std::uint64_t length = text.size();
    std::filesystem::create_directories(folder);
    write_file(folder / "config.json", config.dump(2));
    write_file(folder / "model.safetensors", std::string(reinterpret_cast<const char*>(&length), 8) + text + data);
  }
};

/// The same function as `weights` in make_models.py.
inline SampleTensor seeded_tensor(std::uint64_t seed, const std::string& name, double spread,
                                  std::vector<size_t> shape) {
  for (const unsigned char byte : name) seed = seed * 131 + byte;
  std::vector<float> values(std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies()));
  for (size_t index = 0; index < values.size(); ++index) {
    const double uniform = static_cast<double>(tensorshard::detail::random_bits(seed, index) >> 48U) / 32768 - 1;
    values[index] =
        std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(spread * uniform)) & 0xFFFF'0000U);
  }
  return {std::move(shape), std::move(values)};
}

/// Sorted.
inline std::vector<std::string> sample_names() {
  std::vector<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(data_folder() / "models")) {
    if (file.path().extension() == ".f32") names.push_back(file.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

/// For one thread at a time, as is `sample_folder`.
inline const Sample& sample(const std::string& name) {
  static std::map<std::string, Sample> known;
  if (const auto found = known.find(name); found != known.end()) return found->second;

  const auto record = nlohmann::json::parse(read_file(data_folder() / "models" / (name + ".json")));
  Sample made;
  made.config = record.at("config");
  record.at("reference").get_to(made.reference);
  record.at("stepwise").get_to(made.stepwise);
  record.at("source").get_to(made.source);
  record.at("ids").get_to(made.ids);
  record.at("prompt").get_to(made.prompt);
  record.at("greedy").get_to(made.greedy);
  for (const auto& tensor : record.at("tensors").items()) {
    made.tensors[tensor.key()] = seeded_tensor(record.at("seed"), tensor.key(), tensor.value()[0], tensor.value()[1]);
  }
  const std::string bytes = read_file(data_folder() / "models" / (name + ".f32"));
  made.logits.resize(bytes.size() / sizeof(float));
  std::memcpy(made.logits.data(), bytes.data(), made.logits.size() * sizeof(float));
  return known[name] = std::move(made);
}

/// The sample as a Hugging Face folder, which lasts until the program ends. Leave it unchanged.
inline std::filesystem::path sample_folder(const std::string& name) {
  static const ScratchFolder scratch;
  std::filesystem::path folder = scratch / name;
  if (!std::filesystem::exists(folder)) sample(name).write(folder);
  return folder;
}

}  // namespace support
