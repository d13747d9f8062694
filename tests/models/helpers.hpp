// Running a sample, as it is or changed.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "compiled/engine.hpp"
#include "compiled/families.hpp"
#include "support/errors.hpp"
#include "support/samples.hpp"

namespace models_test {

namespace ts = tensorshard;
using Json = nlohmann::json;
using support::f32_error;
using support::Sample;
using support::sample;

struct Layout {
  size_t ranks = 1;
  ts::Sharding sharding = ts::Sharding::exact;
  size_t chunk = 512;
  size_t threads = 1;
  size_t expert_groups = 1;

  [[nodiscard]] ts::Options options() const {
    return {.ranks = ranks,
            .threads = threads,
            .sharding = sharding,
            .expert_groups = expert_groups,
            .chunk = chunk,
            .cache_bytes = 16U << 20U};
  }
};

constexpr ts::Sharding exact = ts::Sharding::exact, megatron = ts::Sharding::megatron;

inline doctest::String toString(const Layout& layout) {
  return ts::detail::concat(layout.ranks, layout.sharding == exact ? " exact" : " megatron", " ranks of ",
                            layout.threads, " threads in ", layout.expert_groups, " groups, chunk ", layout.chunk)
      .c_str();
}

inline ts::Engine open(const std::string& name, const Layout& layout = {}, std::string_view dtype = "f32") {
  return compiled::open_engine(support::sample_folder(name), dtype, layout.options());
}

inline ts::Engine open(const Sample& changed, const Layout& layout = {}, std::string_view dtype = "f32") {
  const support::ScratchFolder folder;
  changed.write(folder.path(), "F32");
  return compiled::open_engine(folder.path(), dtype, layout.options());
}

/// The sample with a JSON merge patch on its config, in which null removes a key.
inline Sample patched(const std::string& name, std::string_view patch) {
  Sample changed = sample(name);
  changed.config.merge_patch(Json::parse(patch));
  return changed;
}

inline ts::detail::Architecture architecture_of(const Json& config) {
  return ts::detail::recognize(compiled::families(), ts::Config::parse(config.dump(), "config.json"));
}

/// The logits at every position of the sample's ids.
inline std::vector<float> logits_of(ts::Engine engine, const Sample& model) {
  ts::Sequence sequence = engine.new_sequence(model.source);
  const size_t step = model.stepwise ? 1 : model.ids.size();
  std::vector<float> all;
  for (size_t first = 0; first < model.ids.size(); first += step) {
    const auto logits = engine.forward(sequence, std::span(model.ids).subspan(first, step), ts::Rows::all);
    for (size_t row = 0; row < logits.rows; ++row) all.insert(all.end(), logits[row].begin(), logits[row].end());
  }
  return all;
}

/// In rising order.
inline std::vector<double> errors_of(ts::Engine engine, const Sample& model) {
  const std::vector<float> logits = logits_of(std::move(engine), model);
  const size_t columns = logits.size() / model.ids.size();
  return model.errors({logits.data(), model.ids.size(), columns, columns});
}

inline double worst_error(const Sample& changed, const Layout& layout = {}) {
  return errors_of(open(changed, layout), changed).back();
}

inline void check_matches(const std::string& name, std::initializer_list<Layout> layouts) {
  CAPTURE(name);
  for (const Layout& layout : layouts) {
    CAPTURE(layout);
    CHECK(errors_of(open(name, layout), sample(name)).back() < f32_error);
  }
}

inline bool is_long(const std::string& name) { return sample(name).ids.size() >= 100; }

/// The first sample of each family.
inline std::vector<std::string> one_of_each_family() {
  std::set<std::string_view> seen;
  std::vector<std::string> names;
  for (const std::string& name : support::sample_names()) {
    if (!is_long(name) && seen.insert(architecture_of(sample(name).config).name).second) names.push_back(name);
  }
  return names;
}

}  // namespace models_test
