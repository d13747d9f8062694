// Models that embed and classify, against transformers, and against themselves in other batches and on other ranks.
#include "models/encoder_helpers.hpp"

namespace models_test {

inline std::vector<float> flattened(ts::MatrixView<const float> rows) {
  std::vector<float> all;
  for (size_t row = 0; row < rows.rows; ++row) all.insert(all.end(), rows[row].begin(), rows[row].end());
  return all;
}

TEST_CASE("every encoder has the reference's states and logits, with either sharding") {
  for (const EncoderSample& each : encoder_samples()) {
    for (const Layout& layout : {Layout{1}, Layout{3, megatron, 512, 2}}) {
      INFO(each.name, " on ", layout);
      std::string warnings;
      ts::Options options = layout.options();
      options.on_warning = [&](std::string_view message) { warnings += message; };
      ts::Engine embedder = each.open(ts::Task::embed, options);
      CHECK(each.model.errors(embedder.encode(each.input())).back() < f32_error);
      CHECK(warnings.find("does not use") == std::string::npos);
      if (each.head.empty()) continue;
      const std::vector<float> logits = flattened(each.open(ts::Task::classify, options).encode(each.input()));
      Sample as_one_row{.ids = {0}, .logits = each.head};
      CHECK(as_one_row.errors({logits.data(), 1, logits.size(), logits.size()}).back() < f32_error);
    }
  }
}

TEST_CASE("a text has the same bits in any batch, on any ranks, and from disk") {
  for (const EncoderSample& each : encoder_samples()) {
    const std::span<const ts::TokenId> ids = each.model.ids;
    const std::vector<ts::EncoderInput> batch{{ids.last(1)}, each.input()[0], {ids.subspan(2, 9)}, {ids.first(2)}};
    for (const std::string dtype : {"f32", "int8"}) {
      INFO(each.name, " as ", dtype);
      const ts::Task task = each.head.empty() ? ts::Task::embed : ts::Task::classify;
      ts::Engine alone = each.open(task, Layout{}.options(), dtype);
      std::vector<float> expected;
      for (const ts::EncoderInput& text : batch)
        std::ranges::copy(flattened(alone.encode({&text, 1})), std::back_inserter(expected));
      ts::Options streaming = Layout{2, exact, 11}.options();
      streaming.resident_layers = 0;
      for (const ts::Options& options : {Layout{3, exact, 512, 2}.options(), streaming})
        CHECK(flattened(each.open(task, options, dtype).encode(batch)) == expected);
    }
  }
}

TEST_CASE("threads that run whole passes by themselves give the bits of one thread") {
  for (const EncoderSample& each : encoder_samples()) {
    CAPTURE(each.name);
    const ts::Task task = each.head.empty() ? ts::Task::embed : ts::Task::classify;
    ts::Engine alone = each.open(task), three = each.open(task, Layout{1, exact, 30, 3}.options());
    std::vector<ts::EncoderInput> batch;
    for (const size_t longest : {19, 3}) {  // The shorter texts need more pages.
      for (size_t text = 0; text < 40; ++text) batch.push_back({std::span(each.model.ids).first(1 + text % longest)});
      CHECK(flattened(three.encode(batch)) == flattened(alone.encode(batch)));
    }
  }
}

TEST_CASE("the task follows from the config, and from the head that is really stored") {
  const ts::ModelInfo info = encoder_sample("bert-text").open(ts::Task::automatic).info();
  CHECK(info.task == ts::Task::classify);
  CHECK(info.head == ts::HeadKind::text);
  CHECK(info.labels == std::vector<std::string>{"low", "middle", "high"});

  EncoderSample headless = encoder_sample("bert");
  headless.model.config["architectures"] = {"BertForMaskedLM"};
  CHECK(headless.open(ts::Task::automatic).info().task == ts::Task::embed);
}

TEST_CASE("what an encoder cannot do or take is refused") {
  using support::check_fails;
  const EncoderSample& bert = encoder_sample("bert");
  check_fails<ts::Unsupported>([&] { bert.open(ts::Task::generate); }, {"BERT has no decoder"});
  check_fails<ts::Unsupported>([&] { bert.open(ts::Task::classify); }, {"architectures"});
  check_fails<ts::InvalidArgument>([&] { open("llama").encode(bert.input()); }, {"loaded to generate"});

  ts::Engine engine = encoder_sample("roberta").open(ts::Task::embed);
  check_fails<ts::Unsupported>([&] { std::ignore = engine.new_sequence(bert.model.ids); }, {"cannot generate"});
  const auto refused = [&](const Sample::Ids& ids, const Sample::Ids& types, const char* mention) {
    const ts::EncoderInput text{ids, types};
    check_fails<ts::InvalidArgument>([&] { engine.encode({&text, 1}); }, {mention});
  };
  refused({}, {}, "at least one token");
  refused({3, 4242}, {}, "4242");
  refused({3, 4}, {0}, "2 ids but 1 type ids");
  refused({3, 4}, {0, 2}, "type id 2");
  refused(Sample::Ids(20, 3), {}, "19 positions");
  CHECK(engine.encode({}).rows == 0);
}

}  // namespace models_test
