#include "tensorshard/checkpoint/config.hpp"

#include <clocale>
#include <cmath>

#include "checkpoint/helpers.hpp"

using namespace checkpoint_support;

TEST_CASE("a config gives its values by type") {
  const auto config = ts::Config::parse(R"({"layers": 12, "wide": 4096.0, "eps": 1e-5, "bias": false, "pad": -1,
      "act": "gelu", "window": null, "eos": 2, "stops": [2, 7], "rope": {"factors": [1, 0.25]}})",
                                        "config.json");
  CHECK(config.count("layers") == 12);
  CHECK(config.count("wide") == 4096);
  CHECK(config.count("window", 5) == 5);
  CHECK(config.get<float>("eps") == 1e-5F);
  CHECK_FALSE(config.get("bias", true));
  CHECK(config.get<std::int64_t>("pad") == -1);
  CHECK(config.find<std::string>("act") == "gelu");
  CHECK_FALSE(config.find<double>("window").has_value());
  CHECK(config.get<std::vector<size_t>>("eos") == std::vector<size_t>{2});
  CHECK(config.get<std::vector<std::int64_t>>("stops") == std::vector<std::int64_t>{2, 7});
  CHECK(config.child("rope").get<std::vector<double>>("factors") == std::vector{1.0, 0.25});
  CHECK(config.with("on", "[true, false]").get<std::vector<bool>>("on") == std::vector{true, false});
  CHECK(config.child("rope").keys() == std::vector<std::string>{"factors"});
  CHECK(config.child("window").keys().empty());
  CHECK((config.is_null("window") && !config.has("window") && !config.is_null("absent")));
  CHECK((config.is_text("act") && !config.is_text("eos")));
  CHECK(config.first_of({"window", "absent", "layers"}) == "layers");
  CHECK(config.first_of({"absent", "window"}) == "absent");

  CHECK(config.with("layers", "3").count("layers") == 3);
  CHECK(config.with("act", "relu").get<std::string>("act") == "relu");
  CHECK(config.count("layers") == 12);
}

TEST_CASE("a config's errors name the file, the key and the value") {
  const auto config = ts::Config::parse(
      R"({"heads": 0, "huge": 2147483649, "half": 1.5, "minus": -1, "vast": 1e30, "rope": {"type": "spiral"}})",
      "c.json");
  for (const char* key : {"heads", "huge", "half", "minus", "vast", "rope", "absent"}) {
    check_fails<ts::FileError>([&] { return config.count(key); }, {"c.json", key});
  }
  check_fails<ts::FileError>([&] { return config.get<size_t>("minus"); }, {"minus", "-1"});
  check_fails<ts::FileError>([&] { return config.get<bool>("heads"); }, {"heads", "true or false"});
  check_fails<ts::Unsupported>([&] { config.with("x", R"({"a":[1,-2,0.5,true,null,"b"]})").refuse("x", "no"); },
                               {R"({"a": [1, -2, 0.5, true, null, "b"]})"});
  check_fails<ts::FileError>([&] { return config.child("half"); }, {"half", "object"});
  check_fails<ts::FileError>([&] { return config.child("rope").get<float>("type"); }, {"rope.type", "spiral"});
  check_fails<ts::Unsupported>([&] { config.child("rope").refuse("type", "use yarn"); },
                               {"c.json", "rope.type", "spiral", "use yarn"});
}

TEST_CASE("JSON is read as Python and Windows write it") {
  const ScratchFolder folder;
  support::write_file(
      folder / "config.json",
      "\xEF\xBB\xBF{\r\n\"limits\": [Infinity, -Infinity],\r\n\"loss\": NaN, \"name\": \"\\\"NaN [\"}\r\n");
  const ts::Config config(folder / "config.json");
  CHECK(config.get<std::vector<float>>("limits") == std::vector{HUGE_VALF, -HUGE_VALF});
  CHECK(config.is_null("loss"));
  CHECK(config.get<std::string>("name") == "\"NaN [");
}

TEST_CASE("damaged JSON is refused with the file and the place") {
  const ScratchFolder folder;
  const fs::path path = folder / "tokenizer.json";
  const auto check_refused = [&](const std::string& text, std::string_view mention) {
    support::write_file(path, text);
    check_fails<ts::FileError>([&] { return ts::Config(path); }, {"tokenizer.json", mention});
  };
  check_fails<ts::FileError>([&] { return ts::Config(path); }, {"tokenizer.json", "No such file"});
  check_fails<ts::FileError>([&] { return ts::Config(folder.path()); }, {"not a regular file"});
  check_refused("{\n\"a\": 1,\n\"b\": ", "line 3");
  check_refused("", "not valid JSON");
  check_refused("[1]", "object");
  check_refused(std::string(100'000, '['), "nested");
  check_refused(lfs_pointer, "git lfs pull");
  fs::resize_file(path, ts::detail::max_document_bytes + 1);
  check_fails<ts::FileError>([&] { return ts::Config(path); }, {"limit of 268435456 bytes"});
}

TEST_CASE("numbers do not depend on the locale") {
  if (std::setlocale(LC_NUMERIC, "de_DE.UTF-8") == nullptr) {
    MESSAGE("skipped: the locale de_DE.UTF-8 is not installed");
    return;
  }
  const auto config = ts::Config::parse(R"({"rotary_pct": 0.25})", "config.json");
  CHECK(config.get<double>("rotary_pct") == 0.25);
  check_fails<ts::Unsupported>([&] { config.refuse("rotary_pct", "no"); }, {"0.25"});
  std::setlocale(LC_NUMERIC, "C");
}
