// The samples of tests/reference/make_gguf.py.
#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "compiled/engine.hpp"
#include "gguf/file_builder.hpp"
#include "support/errors.hpp"
#include "support/samples.hpp"

namespace gguf_test {

namespace fs = std::filesystem;
namespace ts = tensorshard;
using namespace gguf_bytes;
using Ids = std::vector<ts::TokenId>;
using Json = nlohmann::json;

inline fs::path sample(const std::string& name) { return support::data_folder() / "gguf" / (name + ".gguf"); }

inline const Json& expected() {
  static const Json record = Json::parse(support::read_file(support::data_folder() / "gguf/expected.json"));
  return record;
}

inline ts::Engine open(const fs::path& model, ts::Options options = {.ranks = 1}, std::string_view dtype = "f32") {
  options.threads = 1;
  options.cache_bytes = 16U << 20U;
  return compiled::open_engine(model, dtype, options);
}

/// At the last of the samples' ids.
inline std::vector<float> logits_of(ts::Engine engine) {
  ts::Sequence sequence = engine.new_sequence();
  const auto logits = engine.forward(sequence, expected().at("ids").get<Ids>(), ts::Rows::last);
  return {logits[0].begin(), logits[0].end()};
}

/// A file that lasts as long as this does.
struct Written {
  support::ScratchFolder folder;
  fs::path path = folder / "m.gguf";

  explicit Written(const std::string& bytes) { support::write_file(path, bytes); }
};

}  // namespace gguf_test
