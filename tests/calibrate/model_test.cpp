// Calibrating whole models.
#include "compiled/catalog.hpp"
#include "models/helpers.hpp"
#include "tensorshard/calibrate/calibrate.hpp"
#include "tensorshard/models/hybrids.hpp"
#include "tensorshard/models/llama.hpp"
#include "tensorshard/runtime/model_folder.hpp"

namespace calibrated_model_test {

namespace fs = std::filesystem;
using namespace models_test;
using namespace ts::detail::calibration;
using support::check_fails;

constexpr ts::CalibrationOptions briefly{.tokens = 256, .context = 32};

Sequences random_text(size_t tokens, size_t vocabulary = 90) {
  Sequences text(1);
  for (size_t index = 0; index < tokens; ++index)
    text[0].push_back(static_cast<ts::TokenId>(ts::detail::random_bits(7, index) % vocabulary));
  return text;
}

/// The mean KL divergence of `got` from `wanted`.
double divergence(const std::vector<float>& wanted, const std::vector<float>& got, size_t vocabulary) {
  double sum = 0;
  for (size_t first = 0; first < wanted.size(); first += vocabulary) {
    double wanted_total = 0, got_total = 0, gaps = 0;
    for (size_t index = first; index < first + vocabulary; ++index) {
      wanted_total += std::exp(double{wanted[index]});
      got_total += std::exp(double{got[index]});
      gaps += std::exp(double{wanted[index]}) * (wanted[index] - got[index]);
    }
    sum += gaps / wanted_total + std::log(got_total / wanted_total);
  }
  return sum * static_cast<double>(vocabulary) / static_cast<double>(wanted.size());
}

/// A model's graph as int4, with its tensors.
struct Opened {
  explicit Opened(const fs::path& folder)
      : config(folder / "config.json"),
        model(ts::detail::recognize(compiled::families(), config)),
        checkpoint(ts::detail::open_weights(folder, config, model, {})),
        graph(ts::detail::graph_for_inference(model, checkpoint.get(), compiled::kernels("int4"), {})),
        source(checkpoint.get(), graph.table.parameters, model.names.prefix, folder) {}

  [[nodiscard]] size_t bytes() const { return ts::detail::LoadList(graph, {1, exact, 1, {}}, 0).bytes; }

  ts::Config config;
  ts::detail::Architecture model;
  std::unique_ptr<ts::detail::Checkpoint> checkpoint;
  ts::detail::Graph graph;
  ts::detail::TensorSource source;
};

struct Calibrating : support::ScratchFolder {
  const fs::path saved = path() / "saved";

  void calibrate(const fs::path& folder, const Sequences& text = {},
                 const ts::CalibrationOptions& calibration = briefly,
                 const ts::Options& options = {.ranks = 2, .threads = 1}) const {
    calibrate_model({folder, text, compiled::families(), compiled::kernels("int4"),
                     ts::detail::training::dispatched_kernels(), dispatched_rounding(), options, calibration},
                    saved);
  }
  [[nodiscard]] std::vector<float> logits(const Sample& model, const Layout& layout = {}) const {
    return logits_of(compiled::open_engine(saved, "int4", layout.options()), model);
  }
};

TEST_CASE_FIXTURE(Calibrating, "every decoder comes nearer to its reference than in plain int4, in no more bytes") {
  double log_ratios = 0, count = 0;
  for (const std::string& name : one_of_each_family()) {
    const Sample& model = sample(name);
    if (!model.source.empty()) continue;
    CAPTURE(name);
    const ts::detail::Architecture architecture = architecture_of(model.config);
    const bool stateful = std::ranges::any_of(ts::detail::families_of<ts::models::Hybrids>(),
                                              [&](const auto& family) { return family.name == architecture.name; });
    if (stateful || architecture.latent.rank > 0) {
      support::check_fails<ts::Unsupported>([&] { calibrate(support::sample_folder(name)); },
                                            {"cannot be calibrated: layer"});
      continue;
    }
    calibrate(support::sample_folder(name));
    CHECK(Opened(saved).bytes() <= Opened(support::sample_folder(name)).bytes());
    const std::vector<float> alone = logits(model);
    CHECK(alone == logits(model, {3}));
    const double ratio = divergence(model.logits, alone, model.vocabulary()) /
                         divergence(model.logits, logits_of(open(name, {}, "int4"), model), model.vocabulary());
    CHECK(ratio < 1.5);  // Of a few rows, in which a router may flip.
    log_ratios += std::log(ratio);
    ++count;
  }
  CHECK(std::exp(log_ratios / count) < 0.5);
}

TEST_CASE_FIXTURE(Calibrating, "a larger size is used and kept to, and brings a model nearer") {
  const Sample& llama = sample("llama");
  const size_t plain = Opened(support::sample_folder("llama")).bytes();
  double before = 1, decoded_before = 1;
  for (const size_t size : {plain, plain * 5 / 4, plain * 2}) {
    ts::calibrate<ts::models::Llama>(support::sample_folder("llama"), saved, random_text(300),
                                     {.size = size, .tokens = 256, .context = 32}, {.threads = 1});
    CHECK(Opened(saved).bytes() <= size);
    const double now = divergence(llama.logits, logits(llama), llama.vocabulary());
    CHECK(now < std::exchange(before, now));
    // Rounded activations add an error that no size removes, and that depends on the instruction set.
    const double decoded = divergence(
        llama.logits, logits_of(compiled::open_engine(saved, "f32", Layout{}.options()), llama), llama.vocabulary());
    CHECK(decoded < std::exchange(decoded_before, decoded) / 4);
  }
  for (const auto& matrix : Opened(saved).graph.table.matrices) CHECK(matrix.format->encoding() == "Q8");
}

TEST_CASE_FIXTURE(Calibrating, "calibrated weights depend on neither the threads nor the folder's layout") {
  calibrate(support::sample_folder("wide-moe"), {}, briefly, {.ranks = 1, .threads = 1});
  const std::vector<float> wanted = logits(sample("wide-moe"));
  calibrate(support::sample_folder("wide-moe"), {}, briefly,
            {.ranks = 4, .threads = 2, .sharding = megatron, .expert_groups = 2});
  CHECK(logits(sample("wide-moe")) == wanted);
}

TEST_CASE("sensitivities predict the divergence that noise in a matrix causes") {
  const Sample& llama = sample("llama");
  const Opened opened(support::sample_folder("llama"));
  // Tokens count one by one, so this leaves out noise along what their inputs share, which feedback removes. That adds
  // up in values, the more the longer the window, and cancels in keys. After one layer, even two tokens share much.
  constexpr size_t context = 2, tokens = 2048;
  const Sequences text = random_text(tokens);
  const std::vector<MicroBatch> batches = batches_of(text, tokens, context, {});
  ThreadTeam team(ts::detail::training::dispatched_kernels(), {{}});
  StagedModel staged(opened.graph, opened.source, team);
  const Sensitivity sensitivity(staged, opened.graph, {}, batches, [](size_t, size_t) {});

  const auto all_logits = [&](const Sample& model) {
    const support::ScratchFolder folder;
    model.write(folder.path(), "F32");
    ts::Engine engine = compiled::open_engine(folder.path(), "f32", Layout{}.options());
    std::vector<float> all;
    for (size_t first = 0; first < tokens; first += context) {
      ts::Sequence sequence = engine.new_sequence();
      const auto rows = engine.forward(sequence, std::span(text[0]).subspan(first, context), ts::Rows::all);
      for (size_t row = 0; row < rows.rows; ++row) all.insert(all.end(), rows[row].begin(), rows[row].end());
    }
    return all;
  };
  const std::vector<float> original = all_logits(llama);
  constexpr float spread = 0.002F;
  for (const ts::detail::Module& module : opened.graph.table.modules) {
    const std::string& name = opened.source.name(module.weight);
    if (name == "model.layers.1.self_attn.k_proj.weight") continue;
    CAPTURE(name);
    Sample noisy = llama;
    std::uint64_t draws = 0;
    for (float& value : noisy.tensors.at(name).values)
      value += ts::detail::random_bits(1, draws++) % 2 ? spread : -spread;
    double predicted = 0;
    for (size_t row = 0; row < module.outputs; ++row) predicted += sensitivity.of_row(module.weight, row);
    predicted *= spread * spread / 2 / tokens;
    const double ratio = divergence(original, all_logits(noisy), llama.vocabulary()) / predicted;
    CHECK(std::abs(std::log(ratio)) < std::log(1.3));
  }
}

TEST_CASE("plain int4 gives six bits to values, to shared keys, and to the outer layers of a deep model") {
  const auto with_six_bits = [](const Sample& model) {
    ts::detail::Architecture architecture = architecture_of(model.config);
    const auto table = ts::detail::graph_for_inference(architecture, nullptr, compiled::kernels("int4"), {}).table;
    std::map<std::string, int> counts;  // By the last component of the module's name.
    for (const ts::detail::MatrixSpec& matrix : table.matrices) {
      const std::string module = fs::path(table.parameters[matrix.parts[0][0].weight].name).stem();
      if (matrix.format->encoding() == "Q6" && !matrix.vocabulary) ++counts[module.substr(module.rfind('.') + 1)];
    }
    return counts;
  };
  using Counts = std::map<std::string, int>;
  const auto llama = [](int layers, int kv_heads) {
    return patched("llama", Json{{"num_hidden_layers", layers},
                                 {"hidden_size", 64},
                                 {"num_attention_heads", 4},
                                 {"num_key_value_heads", kv_heads}}
                                .dump());
  };
  CHECK(with_six_bits(llama(15, 4)) == Counts{{"v_proj", 15}});
  CHECK(with_six_bits(llama(16, 2)) ==
        Counts{{"q_proj", 2}, {"k_proj", 16}, {"v_proj", 16}, {"o_proj", 2}, {"gate_proj", 2}, {"down_proj", 2}});
  CHECK(with_six_bits(patched("gpt2", R"({"n_layer": 3})")) == Counts{{"c_attn", 3 * 3}});
  CHECK(!with_six_bits(patched("mixtral", R"({"num_hidden_layers": 16})")).contains("w2"));
}

TEST_CASE("windows are taken evenly from a long text, and short ones share a batch") {
  Sequences text(1, std::vector<ts::TokenId>(40));
  std::iota(text[0].begin(), text[0].end(), 0);
  const std::vector<MicroBatch> windows = batches_of(text, 10, 5, {});
  REQUIRE(windows.size() == 2);
  CHECK(windows[1].inputs.ids == std::vector<size_t>{20, 21, 22, 23, 24});
  const std::vector<MicroBatch> rows = batches_of(Sequences{{1, 2}, {}, {3, 4, 5}, {6}}, 10, 5, {});
  REQUIRE(rows.size() == 2);
  CHECK(rows[0].inputs.positions == std::vector<size_t>{0, 1, 0, 1, 2});
}

TEST_CASE_FIXTURE(Calibrating, "what cannot be calibrated is refused with its cause, and leaves nothing") {
  const fs::path llama = support::sample_folder("llama");
  check_fails<ts::Unsupported>([&] { calibrate(support::sample_folder("t5")); }, {"has an encoder"});
  check_fails<ts::InvalidArgument>([&] { calibrate(llama, random_text(0)); }, {"only 0 tokens"});
  check_fails<ts::InvalidArgument>([&] { calibrate(llama, random_text(255)); }, {"only 255 tokens"});
  check_fails<ts::InvalidArgument>([&] { calibrate(llama, random_text(300, 200)); }, {"vocabulary"});
  check_fails<ts::InvalidArgument>([&] { calibrate(llama, {}, {.tokens = 10}); }, {"at least 256"});
  check_fails<ts::InvalidArgument>([&] { calibrate(llama, {}, {.size = 1000}); }, {"1000 bytes cannot be met"});
  const ts::Options with_exception{.matrix_dtypes = {{"v_proj", &compiled::kernels("int8")}}};
  check_fails<ts::InvalidArgument>([&] { calibrate(llama, {}, briefly, with_exception); }, {"chooses the bits"});
  for (const std::string_view task : {"sampling", "weighing", "calibrating"}) {
    const ts::Options stopping{.threads = 1, .on_progress = [&](const ts::Progress& progress) {
                                 return progress.task != task || progress.bytes_done < progress.bytes_total / 2;
                               }};
    check_fails<ts::Cancelled>([&] { calibrate(llama, {}, briefly, stopping); }, {task});
  }
  CHECK(fs::is_empty(path()));

  Sample broken = sample("llama");
  broken.tensors.at("model.layers.1.mlp.down_proj.weight").values[3] = std::numeric_limits<float>::infinity();
  broken.write(path() / "broken");
  check_fails<ts::Error>([&] { calibrate(path() / "broken", random_text(256)); }, {"not finite"});
  ts::shard<ts::int4, ts::models::Llama>(llama, path() / "rounded");
  check_fails<ts::Unsupported>([&] { calibrate(path() / "rounded"); }, {"already quantised"});
}

}  // namespace calibrated_model_test
