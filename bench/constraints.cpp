// What constraints cost for each token, on first use and later. The argument is a folder with a tokenizer.
#include <cstdio>
#include <ctime>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tensorshard/text/constraints.hpp"

namespace constraints_bench {

namespace ts = tensorshard;
using Json = nlohmann::ordered_json;

/// Of processor time.
template <class Work>
double microseconds(const Work& work) {
  const std::clock_t start = std::clock();
  work();
  return 1e6 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

struct Case {
  const char* name;
  Json schema;
  Json value;
};

std::vector<Case> cases() {
  const std::string prose = "The river runs past the old mill and under three stone bridges before it reaches the sea ";
  const Json record = {{"title", "A walk"},
                       {"when", "2024-05-01T10:00:00Z"},
                       {"email", "ann.lee@example.org"},
                       {"body", prose + prose + prose},
                       {"people", {{{"name", "Ann"}, {"age", 34}}, {{"name", "Bo"}, {"age", 51}}}}};
  Json wide_schema, wide_value;
  for (int index = 0; index < 100; ++index) {
    const std::string key = "property_" + std::to_string(index);
    wide_schema["properties"][key]["type"] = "string";
    if (index % 5 == 0) wide_value[key] = "some text";
  }
  return {{"any JSON", true, record},
          {"a record", Json::parse(R"({"properties": {"title": {"maxLength": 40}, "when": {"format": "date-time"},
               "email": {"format": "email"}, "body": {"maxLength": 2000}, "people": {"maxItems": 8, "items": {
               "properties": {"name": {"type": "string"}, "age": {"type": "integer", "maximum": 130}}}}}})"),
           record},
          {"100 optional properties", wide_schema, wide_value},
          {"a pattern near its maxLength", {{"pattern", "^[A-Za-z ]+$"}, {"maxLength", 100}}, prose}};
}

void run(const ts::Tokenizer& tokenizer) {
  const ts::Constraints constraints(tokenizer);
  std::printf("the trie: %.0f us\n", microseconds([&] { return constraints.choice({"a"}); }));
  for (const Case& each : cases()) {
    const std::vector<ts::TokenId> ids = tokenizer.encode(each.value.dump(2), false);
    ts::Constraint constraint;
    const double compiling = microseconds([&] { constraint = constraints.schema(each.schema); });
    const auto match = [&] {
      const auto matcher = language_of(constraint).start();
      for (const ts::TokenId id : ids) {
        matcher->allowed();
        matcher->accept(id);
      }
    };
    const double first = microseconds(match), later = microseconds(match), count = static_cast<double>(ids.size());
    std::printf("%s: %.0f us to compile; a token takes %.0f us, and later %.0f us\n", each.name, compiling,
                first / count, later / count);
  }
}

}  // namespace constraints_bench

int main(int count, char** arguments) try {
  if (count != 2) throw tensorshard::InvalidArgument("usage: bench_constraints FOLDER");
  constraints_bench::run(tensorshard::Tokenizer(arguments[1]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
