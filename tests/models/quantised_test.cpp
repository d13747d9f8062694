// Checkpoints that other programs quantised. tests/reference/make_quantised.py and make_quantised_experts.py wrote the
// samples.
#include <cstring>
#include <numeric>

#include "checkpoint/helpers.hpp"
#include "compiled/catalog.hpp"
#include "models/helpers.hpp"
#include "tensorshard/checkpoint/packed/ggml_types.hpp"
#include "tensorshard/checkpoint/safetensors_writer.hpp"
#include "tensorshard/convert/merge.hpp"
#include "tensorshard/convert/shard.hpp"

namespace models_test { namespace quantised {

namespace fs = std::filesystem;
namespace td = tensorshard::detail;
using checkpoint_support::safetensors_at;
using checkpoint_support::values_of;
using support::check_fails;

constexpr std::array names{"awq",           "compressed",         "fp8",
                           "gptq-2",        "gptq-8-rows",        "gptq-experts",
                           "gptq-orders",   "gptq-fused",         "gptq-transposed",
                           "mlx",           "mlx-experts",        "nf4",
                           "mxfp4-experts", "fp8-latent-experts", "fp8-turned-experts"};

fs::path folder_of(const std::string& name) { return support::data_folder() / "quantised" / name; }

Sample with_logits(const fs::path& file) {
  Sample model;
  model.ids.resize(40);
  std::iota(model.ids.begin(), model.ids.end(), 0);
  const std::string bytes = support::read_file(file);
  model.logits.resize(bytes.size() / sizeof(float));
  std::memcpy(model.logits.data(), bytes.data(), bytes.size());
  return model;
}

Sample expected(const std::string& name) { return with_logits(folder_of(name) / "logits.f32"); }

/// Activations have eight bits, which may flip a router in a few rows.
double typical_error(ts::Engine engine, const Sample& model) { return errors_of(std::move(engine), model)[30]; }

/// A sample that a test may damage.
struct Copy : support::ScratchFolder {
  explicit Copy(const std::string& name) { fs::copy(folder_of(name), path()); }

  void patch(std::string_view changes) const {
    Json config = Json::parse(support::read_file(path() / "config.json"));
    config.merge_patch(Json::parse(changes));
    support::write_file(path() / "config.json", config.dump());
  }

  /// Changes the tensor whose name ends so, or drops it if `change` leaves it without a shape.
  void change(std::string_view end, td::FunctionRef<void(td::TensorInfo&, std::vector<std::byte>&)> edit) const {
    const td::TensorTable stored = safetensors_at(path() / "model.safetensors");
    std::vector<td::SafetensorsWriter::Entry> entries;
    std::vector<std::byte> all;
    for (auto [name, info] : stored.tensors()) {
      std::vector<std::byte> bytes = checkpoint_support::bytes_of(stored, name);
      if (name.ends_with(end)) edit(info, bytes);
      if (info.shape.empty()) continue;
      entries.push_back({name, info});
      all.insert(all.end(), bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(info.bytes()));
    }
    fs::remove(path() / "model.safetensors");
    td::SafetensorsWriter writer(path() / "model.safetensors", entries);
    writer.write(all);
    writer.finish();
  }

  template <class Kind>
  void check_refused(std::initializer_list<std::string_view> mentions) const {
    check_fails<Kind>([&] { compiled::open_engine(path(), "stored", Layout{}.options()); }, mentions);
  }
};

TEST_CASE("GGUF's blocks decode to the bits of gguf-py") {
  const fs::path path = folder_of("ggml.safetensors");
  const td::TensorTable stored = safetensors_at(path);
  for (const td::GgmlType& type : td::ggml_types) {
    if (type.read_block == nullptr) continue;
    const std::string name(type.name);
    CAPTURE(name);
    const td::TensorLayout& blocks = dynamic_cast<const td::StoredTensor&>(*stored.named().at(name)).layout();
    const td::TensorTable read({{name + " values", td::ggml_tensor(blocks.file, blocks.offset, type, {2, 512})}}, 1);
    checkpoint_support::check_same_tensor(read, stored, name + " values");
  }
}

TEST_CASE("quantised checkpoints give the reference's logits, decoded or as stored") {
  for (const std::string name : names) {
    CAPTURE(name);
    const Sample model = expected(name);
    const auto engine = [&](std::string_view dtype, const Layout& layout) {
      ts::Options options = layout.options();
      options.on_warning = [&](std::string_view warning) {
        CHECK_MESSAGE(warning.find("does not use") == std::string_view::npos, std::string(warning));
      };
      return compiled::open_engine(folder_of(name), dtype, options);
    };
    CHECK(errors_of(engine("f32", {3, megatron}), model).back() < f32_error);
    CHECK(typical_error(engine("stored", {}), model) < 0.05);
    CHECK(typical_error(engine("stored", {3, megatron}), model) < 0.05);
    CHECK(typical_error(engine("int8", {}), model) < 0.07);
  }
}

TEST_CASE("as stored, the bits are the same on any ranks, from disk, and from a pre-sharded folder") {
  for (const std::string name : names) {
    CAPTURE(name);
    const Sample model = expected(name);
    const auto logits = [&](const fs::path& folder, const ts::Options& options, std::string_view dtype = "stored") {
      return logits_of(compiled::open_engine(folder, dtype, options), model);
    };
    const std::vector<float> alone = logits(folder_of(name), Layout{}.options());
    CHECK(alone == logits(folder_of(name), Layout{3, exact, 7, 2}.options()));
    CHECK(alone == logits(folder_of(name), Layout{2, exact, 1, 1, name.ends_with("experts") ? 2U : 1U}.options()));

    const support::ScratchFolder scratch;
    ts::Options streaming = Layout{2}.options();
    streaming.resident_layers = 0;
    streaming.scratch_folder = scratch.path();
    CHECK(alone == logits(folder_of(name), streaming));

    td::shard_model(folder_of(name), scratch / "saved", compiled::families(), compiled::kernels("stored"),
                    Layout{3, megatron}.options());
    CHECK(alone == logits(scratch / "saved", Layout{2}.options()));
    ts::merge(scratch / "saved", scratch / "merged");
    CHECK(!ts::Config(scratch / "merged/config.json").has("quantization_config"));
    const double bound = name == "fp8-latent-experts" ? 0.005 : f32_error;  // Its keys' matrix was saved as bfloat16.
    CHECK(errors_of(compiled::open_engine(scratch / "merged", "f32", Layout{}.options()), model).back() < bound);
  }
}

// They are never made again: see tests/reference/make_kept_samples.py.
TEST_CASE("folders of format version 2 give the logits of the weights that a NumPy reader finds in them") {
  const fs::path kept = support::data_folder() / "sharded";
  for (const std::string name : {"awq", "fp8", "gguf", "gptq-experts", "mlx", "nf4"}) {
    CAPTURE(name);
    const Sample model = with_logits(kept / "logits" / ("version-2-" + name + ".f32"));
    const auto engine = [&](std::string_view dtype) {
      return compiled::open_engine(kept / "version-2" / name, dtype, Layout{3}.options());
    };
    CHECK(errors_of(engine("f32"), model).back() < f32_error);
    CHECK(typical_error(engine(name == "awq" ? "int4" : "stored"), model) < 0.05);
  }
}

TEST_CASE("weights stay packed, unless gate and up cannot be multiplied together") {
  for (const std::string name : names) {
    CAPTURE(name);
    ts::Options options = Layout{}.options();
    std::uint64_t bytes = 0;
    bool widened = false;
    options.on_progress = [&](const ts::Progress& progress) {
      bytes = progress.bytes_total;
      return true;
    };
    options.on_warning = [&](std::string_view text) {
      widened |= text.find("held in float32") != std::string_view::npos;
    };
    compiled::open_engine(folder_of(name), "stored", options);
    CHECK(widened == (name == "gptq-orders"));
    CHECK(widened == (bytes > fs::file_size(folder_of(name) / "model.safetensors") * 3 / 2));
  }
}

TEST_CASE("a checkpoint in which only stacks are quantised counts as quantised") {
  CHECK(td::open_checkpoint(folder_of("mxfp4-experts"))->packing("model.layers.0.mlp.experts.down_proj").quantized);
}

TEST_CASE("merge copies a quantised checkpoint, or decodes it to the dtype that is asked for") {
  const support::ScratchFolder scratch;
  ts::merge(folder_of("awq"), scratch / "copy");
  CHECK(ts::Config(scratch / "copy/config.json").has("quantization_config"));
  CHECK(safetensors_at(scratch / "copy/model.safetensors").has("model.layers.0.mlp.up_proj.qweight"));
  for (const std::string name : {"awq", "gptq-fused", "gptq-transposed", "mxfp4-experts", "fp8-latent-experts"}) {
    CAPTURE(name);
    ts::merge(folder_of(name), scratch / "plain", {.dtype = "f32"});
    CHECK(!ts::Config(scratch / "plain/config.json").has("quantization_config"));
    CHECK(errors_of(compiled::open_engine(scratch / "plain", "f32", Layout{}.options()), expected(name)).back() <
          f32_error);
  }
}

TEST_CASE("a way of quantising that is not read is refused by name") {
  for (const auto& [name, changes, mention] : std::initializer_list<std::array<const char*, 3>>{
           {"awq", R"({"quant_method": "hqq"})", "hqq"},
           {"awq", R"({"version": "gemv"})", "gemv"},
           {"awq", R"({"quant_method": null, "group_size": null})", "names no quant_method"},
           {"gptq-2", R"({"bits": 3})", "2, 4 or 8"},
           {"gptq-2", R"({"checkpoint_format": "marlin"})", "marlin"},
           {"compressed", R"({"format": "nvfp4-pack-quantized"})", "nvfp4"},
           {"compressed", R"({"sparsity_config": {"format": "sparse-24-bitmask"}})", "sparse-24"},
           {"compressed", R"({"transform_config": {"config_groups": {}}})", "transform_config"},
           {"nf4", R"({"bnb_4bit_quant_type": "fp4"})", "fp4"},
           {"nf4", R"({"load_in_8bit": true})", "load_in_8bit"}}) {
    const Copy copy(name);
    copy.patch(td::concat(R"({"quantization_config": )", changes, "}"));
    copy.check_refused<ts::Unsupported>({mention});
  }
  const Copy copy("mlx");
  copy.patch(R"({"quantization": {"mode": "mxfp8"}})");
  copy.check_refused<ts::Unsupported>({"mxfp8"});
}

TEST_CASE("a quantised module whose tensors do not fit together is named") {
  const auto drop = [](td::TensorInfo& info, auto&) { info.shape.clear(); };
  const auto shorten = [](td::TensorInfo& info, auto&) { --info.shape[0]; };
  for (const auto& [name, end] :
       std::initializer_list<std::array<const char*, 2>>{{"awq", "down_proj.qzeros"},
                                                         {"gptq-2", "down_proj.scales"},
                                                         {"compressed", "down_proj.weight_packed"},
                                                         {"fp8", "down_proj.weight"},
                                                         {"mxfp4-experts", "down_proj_scales"},
                                                         {"fp8-latent-experts", "experts.down_proj"},
                                                         {"mlx", "down_proj.biases"},
                                                         {"nf4", "down_proj.weight.absmax"}}) {
    CAPTURE(name);
    const Copy without(name), cut(name);
    without.change(end, drop);
    without.check_refused<ts::FileError>({"down_proj", "missing"});
    cut.change(end, shorten);
    cut.check_refused<ts::FileError>({"down_proj", "shape"});
  }
  const Copy groups("gptq-orders"), stated("awq"), damaged("fp8"), unstated("awq");
  groups.change("down_proj.g_idx", [](auto&, std::vector<std::byte>& bytes) { bytes[0] ^= std::byte{1}; });
  groups.check_refused<ts::Unsupported>({"down_proj", "g_idx"});
  stated.patch(R"({"quantization_config": {"group_size": 128}})");
  stated.check_refused<ts::FileError>({"scales", "config.json"});
  damaged.change("down_proj.weight", [](auto&, std::vector<std::byte>& bytes) { bytes[300] = std::byte{0xFF}; });
  damaged.check_refused<ts::FileError>({"row 1", "NaN"});
  const Copy exponents("mxfp4-experts");
  exponents.change("down_proj_scales", [](auto&, std::vector<std::byte>& bytes) { bytes[7] = std::byte{0xFF}; });
  exponents.check_refused<ts::FileError>({"MXFP4", "NaN"});
  const Copy scaled("awq");
  scaled.change("down_proj.qweight", drop);
  scaled.check_refused<ts::Unsupported>({"down_proj.scales", "scaled activation"});
  unstated.patch(R"({"quantization_config": null})");
  unstated.check_refused<ts::FileError>({"qweight", "quantization_config"});
}

TEST_CASE("the dtype stored leaves plain weights as they are, and needs some") {
  CHECK(logits_of(open("llama", {}, "stored"), sample("llama")) ==
        logits_of(open("llama", {3}, "stored"), sample("llama")));
  CHECK(errors_of(open("gpt2", {}, "stored"), sample("gpt2")).back() < 0.05);
  check_fails<ts::InvalidArgument>([] { compiled::open_engine(folder_of("awq"), "stored", {.random_weights = true}); },
                                   {"needs the weights"});
}

}}  // namespace models_test::quantised
