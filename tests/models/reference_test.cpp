// Every sample against its reference, and against itself on other layouts.
#include <cstring>

#include "models/helpers.hpp"
#include "support/dequantized.hpp"
#include "tensorshard/generate/generate.hpp"

namespace models_test {

/// Runs the test case once for the short samples and once for the long ones, which an emulator may leave out.
inline std::vector<std::string> by_length(const std::vector<std::string>& names) {
  std::vector<std::string> chosen;
  const auto choose = [&](bool long_ones) {
    std::ranges::copy_if(names, std::back_inserter(chosen),
                         [&](const auto& name) { return is_long(name) == long_ones; });
  };
  SUBCASE("short samples") { choose(false); }
  SUBCASE("long samples") { choose(true); }
  return chosen;
}

inline std::vector<std::string> families_and_wide_samples() {
  std::vector<std::string> names = one_of_each_family();
  names.insert(names.end(), {"wide", "wide-moe"});
  return names;
}

/// Short chunks, but not hundreds of them.
inline size_t small_chunk(const std::string& name, size_t tokens) { return is_long(name) ? 67 * tokens : tokens; }

TEST_CASE("every sample has the reference's logits, on any ranks and with either sharding") {
  for (const std::string& name : by_length(support::sample_names())) {
    check_matches(name, {{1}, {3, exact, small_chunk(name, 1)}, {2, megatron, small_chunk(name, 3)}, {11, megatron}});
  }
}

TEST_CASE("every sample continues as the reference does, between a longer and a shorter prompt") {
  for (const std::string& name : by_length(support::sample_names())) {
    CAPTURE(name);
    const Sample& model = sample(name);
    ts::Engine engine = open(name, {2});
    const std::vector<Sample::Ids> prompts{{model.ids.begin(), model.ids.begin() + 11}, model.prompt, {5}};
    const ts::GenerateOptions greedy{.max_new_tokens = 12, .temperature = 0, .end_tokens = Sample::Ids()};
    CHECK(ts::generate(engine, prompts, greedy)[1].ids == model.greedy);
  }
}

TEST_CASE("narrow dtypes stay near the reference") {
  // Random weights quantise badly, and a router may flip in a few rows, so these bound the third quartile.
  const std::pair<std::string, double> bounds[]{{"f16", 0.01}, {"bf16", 0.04}, {"int8", 0.1}};
  for (const std::string& name : by_length(families_and_wide_samples())) {
    for (const auto& bound : bounds) {
      for (const Layout& layout : {Layout{2}, Layout{3, megatron}}) {
        INFO(name, " as ", bound.first, " on ", layout);
        const std::vector<double> errors = errors_of(open(name, layout, bound.first), sample(name));
        CHECK(errors[errors.size() * 3 / 4] < bound.second);
      }
    }
  }
}

TEST_CASE("integer dtypes give the logits of their dequantised weights in float32") {
  // What is left is the rounding of activations to 8 bits: about 0.007 in each product, over some ten products. A
  // router may flip in a few rows.
  for (const std::string& name : by_length(families_and_wide_samples())) {
    const bool has_router = architecture_of(sample(name).config).mixture.experts > 0;
    for (const std::string dtype : {"int8", "int4"}) {
      // pmaddubsw sums into 16 bits, so beside 8-bit weights the activations give up nearly a bit.
      const std::string_view set = compiled::kernels(dtype).instruction_set;
      const double coarseness = dtype == "int8" && set.find("vnni") == set.npos && !set.starts_with("neon") ? 2 : 1;
      Sample rounded = sample(name);
      rounded.logits = logits_of(support::open_dequantized(support::sample_folder(name), dtype), rounded);
      for (const Layout& layout : {Layout{2}, Layout{3, megatron}}) {
        INFO(name, " as ", dtype, " on ", layout);
        const std::vector<double> errors = errors_of(open(name, layout, dtype), rounded);
        CHECK(errors[errors.size() * 3 / 4] < 0.05 * coarseness);
        if (!has_router) CHECK(errors.back() < 0.1 * coarseness);
      }
    }
  }
}

TEST_CASE("the bits depend on neither ranks, threads, chunks nor expert groups") {
  for (const std::string& name : by_length(families_and_wide_samples())) {
    std::vector<Layout> layouts{{2, exact, 512, 2}, {3, exact, small_chunk(name, 1)}, {4, exact, small_chunk(name, 5)}};
    if (architecture_of(sample(name).config).mixture.experts > 0) {
      layouts.insert(layouts.end(), {{.ranks = 2, .expert_groups = 2},
                                     {.ranks = 4, .chunk = small_chunk(name, 7), .expert_groups = 2},
                                     {.ranks = 7, .expert_groups = 7}});
    }
    for (const std::string dtype : {"f32", "bf16", "f16", "int8", "int4"}) {
      const std::vector<float> alone = logits_of(open(name, {}, dtype), sample(name));
      for (const Layout& layout : layouts) {
        INFO(name, " as ", dtype, " on ", layout);
        const std::vector<float> shared = logits_of(open(name, layout, dtype), sample(name));
        REQUIRE(shared.size() == alone.size());
        CHECK(std::memcmp(shared.data(), alone.data(), alone.size() * sizeof(float)) == 0);
      }
    }
  }
}

TEST_CASE("groups of whole experts give the reference's logits under megatron sharding") {
  for (const std::string& name : by_length({"mixtral", "qwen2-moe", "qwen3-moe", "wide-moe"})) {
    check_matches(name, {{2, megatron, 512, 1, 2}, {4, megatron, 512, 1, 2}, {7, megatron, 512, 1, 7}});
  }
}

}  // namespace models_test
