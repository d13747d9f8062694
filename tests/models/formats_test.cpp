// Matrices of one model, and its cache, in different dtypes.
#include "compiled/catalog.hpp"
#include "models/helpers.hpp"
#include "tensorshard/runtime/cache_dtype.hpp"

namespace models_test {
namespace {

ts::Engine open_mixed(const std::string& name, std::string_view dtype,
                      std::initializer_list<std::pair<const char*, const char*>> exceptions,
                      const Layout& layout = {}) {
  ts::Options options = layout.options();
  for (const auto& [names, own] : exceptions) options.matrix_dtypes.push_back({names, &compiled::kernels(own)});
  return compiled::open_engine(support::sample_folder(name), dtype, options);
}

}  // namespace

TEST_CASE("a matrix has the dtype of the last exception that names it") {
  // The samples' weights are exact in float16, whose operands are float32, so only int4 can cost anything.
  const auto error = [](std::initializer_list<std::pair<const char*, const char*>> exceptions) {
    return errors_of(open_mixed("llama", "f32", exceptions, {2}), sample("llama")).back();
  };
  CHECK(error({{"k_proj", "f16"}, {"model.layers.1.mlp", "f16"}}) < f32_error);
  CHECK(error({{"layers.1.self_attn.v_proj", "int4"}}) > 100 * f32_error);
  CHECK(error({{"v_proj", "int4"}, {"self_attn", "f32"}}) < f32_error);
}

TEST_CASE("mixed dtypes give the same bits on any ranks") {
  for (const std::string name : {"llama", "qwen2-moe", "gemma3"}) {
    CAPTURE(name);
    const auto logits = [&](const Layout& layout) {
      return logits_of(
          open_mixed(name, "int4", {{"k_proj", "bf16"}, {"down_proj", "int8"}, {"lm_head", "f32"}}, layout),
          sample(name));
    };
    const std::vector<float> alone = logits({});
    CHECK(alone != logits_of(open(name, {}, "int4"), sample(name)));
    CHECK(alone == logits({3, exact, 5, 2}));
  }
}

TEST_CASE("an int8 cache stays near the reference in every family, with the same bits on 1 to 3 ranks") {
  for (const std::string& name : one_of_each_family()) {
    CAPTURE(name);
    const auto engine = [&](const Layout& layout) {
      ts::Options options = layout.options();
      options.cache_dtype = ts::cache_dtype<ts::int8>();
      return compiled::open_engine(support::sample_folder(name), "f32", options);
    };
    const double error = errors_of(engine({}), sample(name)).back();
    CHECK((error > f32_error && error < 0.06));
    const std::vector<float> alone = logits_of(engine({}), sample(name));
    CHECK(alone == logits_of(engine({2, exact, 1}), sample(name)));
    CHECK(alone == logits_of(engine({3, exact, 5, 2}), sample(name)));
  }
}

TEST_CASE("an exception that names nothing, or half of what is multiplied together, is refused") {
  const auto refused = [](const std::string& name, const char* names, const char* mention) {
    support::check_fails<ts::InvalidArgument>([&] { open_mixed(name, "f32", {{names, "int8"}}); }, {mention});
  };
  refused("llama", "proj", "no weight matrix");
  refused("llama", "input_layernorm", "no weight matrix");
  refused("llama", "gate_proj", "up_proj");
  refused("mixtral", "experts.1", "multiplied together");
}

}  // namespace models_test
