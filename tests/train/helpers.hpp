// Training a sample, and looking at what comes of it.
#pragma once

#include <doctest/doctest.h>

#include <map>
#include <string>
#include <vector>

#include "compiled/training.hpp"
#include "support/draws.hpp"
#include "support/errors.hpp"
#include "support/samples.hpp"
#include "tensorshard/checkpoint/sharded/reader.hpp"

namespace train_test {

namespace fs = std::filesystem;
namespace ts = tensorshard;
using Json = nlohmann::json;
using Rows = std::vector<std::vector<ts::TokenId>>;
using Steps = std::vector<ts::TrainStep>;
using Tensors = std::map<std::string, std::vector<float>>;
using support::check_fails;
using support::sample;
using support::sample_folder;
using support::ScratchFolder;

inline Json reference(const fs::path& name) {
  return Json::parse(support::read_file(support::data_folder() / "train" / name));
}

inline doctest::Approx near(double value, double relative = 2e-5) {
  return doctest::Approx(value).epsilon(relative).scale(1e-3);
}

/// A way to arrange the work, which must not change the values.
struct Layout {
  size_t ranks = 1;
  size_t zero = 0;
  size_t expert_groups = 1;
  size_t chunk = 1024;
  size_t group_elements = 1U << 20U;
  bool recompute = false;
  size_t threads = 1;

  [[nodiscard]] ts::TrainOptions operator()(ts::TrainOptions options) const {
    options.ranks = ranks;
    options.zero = zero;
    options.expert_groups = expert_groups;
    options.chunk = chunk;
    options.adam.group_elements = group_elements;
    options.recompute = recompute;
    options.threads = threads;
    return options;
  }
};

inline doctest::String toString(const Layout& layout) {
  return ts::detail::concat(layout.ranks, " ranks of ", layout.threads, " threads, stage ", layout.zero, ", ",
                            layout.expert_groups, " expert groups, chunk ", layout.chunk, ", groups of ",
                            layout.group_elements, layout.recompute ? ", recomputed" : "")
      .c_str();
}

/// Stops after step `last`, if it comes to that.
inline Steps train(const fs::path& model, const Rows& rows, const fs::path& output, ts::TrainOptions options,
                   std::string_view dtype = "f32", size_t last = 0) {
  Steps steps;
  options.on_step = [&](const ts::TrainStep& step) { return steps.emplace_back(step).step != last; };
  compiled::train(model, dtype, rows, output, options);
  return steps;
}

inline Steps train(const std::string& name, const Rows& rows, const ts::TrainOptions& options) {
  return train(sample_folder(name), rows, ScratchFolder() / "run", options);
}

/// The weights of a checkpoint, or their companions of one role.
inline Tensors saved(const fs::path& folder, const std::string& role = "") {
  const ts::detail::ShardedCheckpoint checkpoint(folder);
  Tensors tensors;
  for (const auto& [name, info] : checkpoint.tensors()) {
    std::vector<float>& values = tensors[name];
    values.resize(info.elements());
    checkpoint.read_encoded(role.empty() ? name : ts::detail::companion_name(name, role),
                            {{0, info.rows()}, {0, info.columns()}}, reinterpret_cast<std::byte*>(values.data()));
  }
  return tensors;
}

inline size_t saved_step(const fs::path& folder) {
  return ts::detail::ShardedCheckpoint(folder).details().get<size_t>("step");
}

struct Derivative {
  ts::TrainStep step;
  Tensors gradients;
};

/// Without momentum, the first moment that one step saves is the gradient.
inline Derivative differentiate(const std::string& name, const Rows& rows, const Layout& layout = {},
                                double router_loss = 0, const Rows& sources = {}) {
  const ScratchFolder scratch;
  const ts::TrainOptions options{.steps = 1,
                                 .batch = rows.size(),
                                 .clip = 0,
                                 .router_loss = router_loss,
                                 .adam = {.beta1 = 0},
                                 .sources = sources};
  const ts::TrainStep step = train(sample_folder(name), rows, scratch / "run", layout(options)).at(0);
  return {step, saved(scratch / "run", "exp_avg")};
}

inline double dot(const std::vector<float>& a, const std::vector<float>& b) {
  REQUIRE(a.size() == b.size());
  double sum = 0;
  for (const float *x = a.data(), *y = b.data(), *end = x + a.size(); x != end;) sum += double{*x++} * *y++;
  return sum;
}

/// Of each tensor, relative to its norm or to `floor`.
inline void check_alike(const Tensors& got, const Tensors& wanted, double tolerance, double floor = 0) {
  REQUIRE(got.size() == wanted.size());
  for (const auto& entry : wanted) {
    const std::vector<float>&a = got.at(entry.first), &b = entry.second;
    const double distance = std::sqrt(std::max(dot(a, a) - 2 * dot(a, b) + dot(b, b), 0.0));
    CHECK_MESSAGE(distance <= tolerance * std::max(std::sqrt(dot(b, b)), floor), entry.first);
  }
}

inline Rows random_rows(std::uint64_t seed, size_t count, size_t longest, size_t vocabulary = 29) {
  support::Draws draws(seed);
  Rows rows(count);
  for (auto& row : rows) row = draws.ids(draws.count(2, longest), vocabulary);
  return rows;
}

}  // namespace train_test
