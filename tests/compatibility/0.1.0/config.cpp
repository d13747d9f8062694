// Config and the readers.
#include "helpers.hpp"

namespace release_0_1_0 {

ts::Config parsed(std::string_view json) { return ts::Config::parse(json, "own.json"); }

TEST_CASE("Config") {
  const ts::Config config = parsed(R"({"flag": true, "list": [1, 2], "minus": -3, "nested": {"n": 4}, "none": null,
                                       "real": 0.5, "size": 7, "text": "a"})");
  CHECK(config.get<bool>("flag"));
  CHECK(config.get<size_t>("size") == 7);
  CHECK(config.get<std::int64_t>("minus") == -3);
  CHECK((config.get<float>("real") == 0.5F && config.get<double>("real") == 0.5));
  CHECK(config.get<std::string>("text") == "a");
  CHECK(config.get<std::vector<size_t>>("list") == std::vector<size_t>{1, 2});
  CHECK(config.get<std::vector<std::int64_t>>("list") == std::vector<std::int64_t>{1, 2});
  CHECK(config.get<Floats>("list") == Floats{1, 2});
  CHECK(config.get<std::vector<double>>("list") == std::vector<double>{1, 2});
  CHECK(config.with("list", R"(["b"])").get<std::vector<std::string>>("list") == std::vector<std::string>{"b"});
  CHECK((config.get("none", 2.0) == 2 && config.get("absent", 2.0) == 2 && config.get("real", 2.0) == 0.5));
  CHECK((config.find<size_t>("size") == 7U && !config.find<size_t>("none")));
  CHECK((config.count("size") == 7 && config.count("absent", 9) == 9));
  CHECK((config.has("size") && !config.has("none") && config.is_null("none") && !config.is_null("absent")));
  CHECK((config.is_text("text") && !config.is_text("size") && config.is_object("nested") && !config.is_object("list")));
  CHECK(config.child("nested").keys() == std::vector<std::string>{"n"});
  CHECK(config.child("absent").keys().empty());
  CHECK(config.first_of({"absent", "none", "size", "real"}) == "size");
  CHECK((config.with("size", "8").count("size") == 8 && config.count("size") == 7));
  check_fails<ts::FileError>([&] { return config.get<size_t>("absent"); }, {"own.json", "absent"});
  check_fails<ts::FileError>([&] { return config.count("minus"); }, {"own.json", "minus"});
  check_fails<ts::Unsupported>([&] { config.refuse("text", "a reason"); }, {"own.json", "text", "a reason"});
  CHECK(ts::Config(sample_folder("llama") / "config.json").count("hidden_size") == 48);
}

TEST_CASE("the readers") {
  const ts::Config config = parsed(R"({"model_type": "own", "vocab_size": 9, "hidden_size": 8, "bias": true,
                                       "num_hidden_layers": 3, "num_attention_heads": 2, "base": 100, "part": 0.5})");
  CHECK((ts::is_model_type(config, {"other", "own"}) && !ts::is_model_type(config, {"other"})));
  ts::require_switch(config, "bias", true, "a reason");
  check_fails<ts::Unsupported>([&] { ts::require_switch(config, "bias", false, "a reason"); }, {"bias", "a reason"});

  const ts::Dimensions model = ts::read_sizes(config, ts::SizeDefaults{3, 1, 4, 50, 0.25F}, ts::SizeKeys{});
  CHECK((model.vocabulary == 9 && model.hidden == 8 && model.intermediate == 24 && model.layers == 3));
  CHECK((model.heads == 2 && model.kv_heads == 1 && model.head_size == 4 && model.positions == 50));
  CHECK((model.norm_epsilon == 0.25F && !model.activation));

  using enum ts::Activation;
  for (const auto& [word, activation] :
       {std::pair{"linear", identity}, {"relu", relu}, {"silu", silu}, {"gelu_new", gelu_tanh}, {"gelu", gelu_erf}}) {
    const std::optional<ts::Activation> read = ts::read_activation(config.with("f", word), "f");
    CHECK(read == activation);
  }

  const ts::Rope whole = ts::read_rope(config, model);
  REQUIRE(whole.frequencies.size() == 2);
  CHECK(whole.frequencies[1] == doctest::Approx(0.01));
  CHECK(ts::read_rope(config, model, {.theta_key = "base"}).frequencies.at(1) == doctest::Approx(0.1));
  CHECK(ts::read_rope(config, model, {.fraction = 1, .fraction_key = "part"}).frequencies == Floats{1});

  CHECK((ts::read_window(config) == 0 && ts::read_window(config, 5) == 5));
  CHECK(ts::read_window(config.with("sliding_window", "6"), 5) == 6);
  CHECK(ts::read_windows(config, model, 5) == std::vector<size_t>{5, 5, 5});
  CHECK(ts::read_windows(config, model, 5, [](size_t layer) { return layer == 1; }) == std::vector<size_t>{0, 5, 0});
}

}  // namespace release_0_1_0
