#include "tensorshard/convert/shard.hpp"
#include "support/state_dict.hpp"

#include "checkpoint/helpers.hpp"
#include "compiled/catalog.hpp"
#include "convert/helpers.hpp"
#include "models/helpers.hpp"
#include "support/llama_folder.hpp"
#include "support/process.hpp"
#include "support/skip.hpp"
#include "support/threads.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/convert/merge.hpp"
#include "tensorshard/convert/model_files.hpp"

namespace shard_test {

using namespace checkpoint_support;
using namespace models_test;
namespace ts = tensorshard;
using convert_support::check_weights;
using ts::detail::concat;

struct Sharding : ScratchFolder {
  fs::path saved = path() / "saved";
  fs::path second_rank = saved / "rank-00001-of-00003.safetensors";

  static void shard(const fs::path& from, const fs::path& to, std::string_view dtype, const ts::Options& options) {
    ts::detail::shard_model(from, to, compiled::families(), compiled::kernels(dtype), options);
  }
  void save(const std::string& name, std::string_view dtype, const Layout& layout = {3}) const {
    shard(support::sample_folder(name), saved, dtype, layout.options());
  }
  ts::Engine load(std::string_view dtype, const Layout& layout = {}) const {
    return compiled::open_engine(saved, dtype, layout.options());
  }
  void check_same_bits(const std::string& name, std::string_view dtype, const Layout& layout = {}) const {
    INFO(concat(name, " as ", dtype, " on ", toString(layout).c_str()));
    CHECK(logits_of(load(dtype, layout), sample(name)) == logits_of(open(name, layout, dtype), sample(name)));
  }
  void check_refused(std::initializer_list<std::string_view> mentions) const {
    check_fails<ts::FileError>([&] { load("int4"); }, mentions);
    check_fails<ts::FileError>([&] { ts::merge(saved, path() / "merged"); }, mentions);
    CHECK(!fs::exists(path() / "merged"));
  }
};

inline void replace_in(const fs::path& file, std::string_view text, std::string_view replacement) {
  std::string bytes = support::read_file(file);
  support::write_file(file, bytes.replace(bytes.find(text), text.size(), replacement));
}

TEST_CASE_FIXTURE(Sharding, "every family keeps its bits through a folder for another number of ranks") {
  size_t turn = 0;
  for (const std::string& name : one_of_each_family()) {
    const std::string_view dtype = compiled::all_kernels()[turn++ % compiled::all_kernels().size()]->dtype;
    save(name, dtype);
    check_same_bits(name, dtype, {.ranks = 2, .threads = 2});
  }
}

TEST_CASE_FIXTURE(Sharding, "a folder of any layout loads in any other") {
  const std::array<Layout, 4> layouts{{{1}, {5}, {3, megatron}, {.ranks = 4, .expert_groups = 2}}};
  for (const Layout& written : {layouts[2], layouts[3]}) {
    for (const auto& [name, dtype] : {std::pair{"wide-moe", "int4"}, {"gpt2", "int8"}, {"baichuan2-7b", "int4"}}) {
      save(name, dtype, written);
      for (const Layout& layout : layouts) check_same_bits(name, dtype, layout);
    }
  }
}

TEST_CASE_FIXTURE(Sharding, "weights that the dtype rounds give the same bits, the head's outliers included") {
  const support::LlamaFolder original;
  const Sample input{.ids = {3, 100, 17, 64}};
  for (const char* dtype : {"bf16", "f16", "int8"}) {
    shard(original.save(), saved, dtype, {.ranks = 2});
    CHECK(logits_of(load(dtype), input) == logits_of(compiled::open_engine(original.path(), dtype), input));
  }
}

TEST_CASE_FIXTURE(Sharding, "a rank needs only its own file and the common ones") {
  for (const Layout& layout : {Layout{3}, Layout{3, megatron}, Layout{.ranks = 3, .expert_groups = 3}}) {
    save("mixtral", "int8", layout);
    for (size_t rank = 0; rank < 3; ++rank) {
      fs::remove_all(path() / concat(rank));
      fs::copy(saved, path() / concat(rank));
      for (const size_t other : {(rank + 1) % 3, (rank + 2) % 3}) {
        REQUIRE(fs::remove(path() / concat(rank) / concat("rank-0000", other, "-of-00003.safetensors")));
      }
    }
    const Sample& mixtral = sample("mixtral");
    std::vector<std::vector<float>> logits(3);
    const auto errors = support::on_shm_ranks(3, [&](ts::comm::Shm& end) {
      logits[end.rank()] = logits_of(
          compiled::open_engine(path() / concat(end.rank()), "int8", layout.options(), ts::detail::erase(end)),
          mixtral);
    });
    CHECK(errors == std::vector<std::string>(3));
    CHECK(logits == std::vector(3, logits_of(open("mixtral", layout, "int8"), mixtral)));
  }
}

TEST_CASE_FIXTURE(Sharding, "a folder is sharded again without loss, but never requantised") {
  shard(support::sample_folder("gpt2"), path() / "first", "int4", {.ranks = 3});
  shard(path() / "first", saved, "int4", {.ranks = 2});
  check_same_bits("gpt2", "int4");
  check_fails<ts::Unsupported>([&] { load("int8"); }, {"second time", "int4"});
  check_fails<ts::Unsupported>([&] { shard(saved, path() / "other", "int8", {}); }, {"second time"});
  const ts::Options with_copy{.ranks = 2, .draft = {.kernels = &compiled::kernels("int8")}};
  check_fails<ts::Unsupported>([&] { compiled::open_engine(saved, "int4", with_copy); }, {"no copy in int8"});

  save("gpt2", "bf16");
  check_same_bits("gpt2", "int4");
}

TEST_CASE_FIXTURE(Sharding, "an output replaces neither its own source nor a training checkpoint") {
  save("gpt2", "bf16");
  check_fails<ts::InvalidArgument>([&] { shard(saved, saved / ".", "int4", {}); }, {"another output"});
  check_fails<ts::InvalidArgument>([&] { ts::merge(saved, saved); }, {"another output"});
  fs::create_directory(path() / "links");
  for (const auto& file : fs::directory_iterator(saved))
    fs::create_symlink(file, path() / "links" / file.path().filename());
  check_fails<ts::InvalidArgument>([&] { shard(path() / "links", saved, "int4", {}); }, {"another output"});
  check_same_bits("gpt2", "bf16");

  replace_in(saved / "tensorshard.json", "presharded", "training");
  SUBCASE("that is in its place") {}
  SUBCASE("that a killed save had moved aside") {
    const fs::path hidden = path() / ts::detail::concat(".", saved.filename(), ".tensorshard-partial");
    fs::create_directory(hidden);
    fs::rename(saved, hidden / "old");
  }
  check_fails<ts::FileError>([&] { save("gpt2", "int4"); }, {"training checkpoint"});
  check_fails<ts::FileError>([&] { ts::merge(deepspeed_sample("zero1"), saved); }, {"training checkpoint"});
}

TEST_CASE_FIXTURE(Sharding, "a source is known as the output under a second mount" * doctest::test_suite("mount") *
                                doctest::skip()) {
  if (!support::may_mount()) return;
  save("gpt2", "bf16");
  const ScratchFolder mirror;
  CHECK(support::refused_in_child("holds the model that is being converted", [&] {
    support::mount_privately(path(), mirror.path(), nullptr, MS_BIND);
    ts::merge(mirror / "saved", saved);
  }));
  CHECK(fs::exists(second_rank));
}

TEST_CASE_FIXTURE(Sharding, "the tokenizer comes along, and overrides are saved in the config") {
  const support::BigramFolder original;
  shard(original.save(), saved, "f32", {.ranks = 2, .overrides = {{"rms_norm_eps", "0.25"}}});
  CHECK(support::read_file(saved / "tokenizer.json") == support::read_file(original / "tokenizer.json"));
  CHECK(ts::Config(saved / "config.json").get<double>("rms_norm_eps") == 0.25);
}

TEST_CASE_FIXTURE(Sharding, "the model's own files come along, and no other weights, adapter or state") {
  const std::vector<std::string> kept{"modeling_x.py",
                                      "README.md",
                                      "LICENSE",
                                      "MODEL_LICENSE.txt",
                                      "qwen.tiktoken",
                                      "chat_template.jinja",
                                      "additional_chat_templates/tools.jinja",
                                      "preprocessor_config.json",
                                      "tekken.json",
                                      "sentencepiece.bpe.model",
                                      "tokenizer.model.v3",
                                      "custom_generate/generate.py"};
  const std::vector<std::string> dropped{"pytorch_model.bin",
                                         "pytorch_model.bin.index.json",
                                         "model.gguf",
                                         "consolidated.safetensors",
                                         "optimizer.pt",
                                         "trainer_state.json",
                                         "zero_to_fp32.py",
                                         "train.jsonl",
                                         "._README.md",
                                         ".git/config",
                                         "checkpoint-5/config.json",
                                         "adapter_config.json",
                                         "adapter_model.safetensors"};
  const auto add = [&](const fs::path& folder, const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      fs::create_directories((folder / name).parent_path());
      support::write_file(folder / name, name);
    }
  };
  sample("llama").write(path() / "model");
  add(path() / "model", kept);
  for (int round = 0; round < 2; ++round) shard(path() / "model", saved, "bf16", {.ranks = 1});
  for (const std::string& name : kept) CHECK(support::read_file(saved / name) == name);

  add(path() / "model", dropped);
  ts::detail::copy_model_files(path() / "model", saved);
  ts::merge(saved, path() / "merged");
  for (const std::string& name : kept) CHECK(support::read_file(path() / "merged" / name) == name);
  for (const std::string& name : dropped) CHECK_MESSAGE(!fs::exists(saved / name), name);
}

TEST_CASE_FIXTURE(Sharding, "the loss of a vision tower is told") {
  for (const std::string name : {"gemma3", "mistral-multimodal", "gemma3-text"}) {
    size_t told = 0;
    const auto listen = [&](std::string_view warning) { told += warning.find("vision tower") != warning.npos; };
    shard(support::sample_folder(name), saved, "bf16", {.ranks = 1, .on_warning = listen});
    ts::merge(saved, path() / "merged", {.on_warning = listen});
    CHECK(told == (name == "gemma3-text" ? 0 : 2));
  }
}

TEST_CASE_FIXTURE(Sharding, "a head that was trained apart from a tied embedding stays apart") {
  const support::LlamaFolder original;
  const Sample input{.ids = {3, 100, 17, 64}};
  const std::vector<float> untied = logits_of(compiled::open_engine(original.save(), "int8"), input);
  shard(original.save(R"("tie_word_embeddings": true,)"), saved, "int8", {.ranks = 2});
  CHECK(logits_of(load("int8"), input) == untied);
}

/// transformers saves the experts of two families otherwise than their makers publish them.
Sample published_text_model(const std::string& name) {
  Sample model = sample(name);
  std::erase_if(model.tensors, [](const auto& entry) {
    return std::ranges::any_of(std::array{"vision_", "visual.", "multi_modal_projector."},
                               [&](const char* tower) { return entry.first.find(tower) != std::string::npos; });
  });
  if (name == "qwen3.5-moe") {
    model = support::as_state_dict(support::renamed(std::move(model), "model.language_model.", "model."));
    return support::renamed(std::move(model), "model.", "model.language_model.");
  }
  for (auto& [key, stack] : model.tensors) {
    if (name != "qwen3-vl-moe" || stack.shape.size() != 3) continue;
    const size_t rows = stack.shape[1], columns = stack.shape[2];
    const std::vector<float> saved = stack.values;
    for (size_t first = 0; first < saved.size(); first += rows * columns)
      ts::detail::transpose({&saved[first], rows, columns, columns}, {&stack.values[first], columns, rows, rows});
    std::swap(stack.shape[1], stack.shape[2]);
  }
  return model;
}

TEST_CASE_FIXTURE(Sharding, "merge gives back the weights: exactly from floats, and decoded from codes") {
  for (const char* dtype : {"bf16", "int8", "int4"}) {
    for (const std::string& name : one_of_each_family()) {
      INFO(concat(name, " as ", dtype));
      save(name, dtype, {3, megatron});
      const ts::MergeReport report = ts::merge(saved, path() / "merged");
      CHECK(concat(report.kind, " ", report.version) == "tensorshard presharded 2");
      const Sample text_model = published_text_model(name);
      CHECK(report.tensors == text_model.tensors.size());
      check_weights(safetensors_at(path() / "merged/model.safetensors"), text_model, dtype);
    }
  }
}

TEST_CASE_FIXTURE(Sharding, "missing, mixed and damaged files are refused by name") {
  save("llama", "int4");
  const std::string file = second_rank.filename();
  SUBCASE("missing") {
    fs::remove(second_rank);
    check_refused({file, "is missing"});
  }
  SUBCASE("without the manifest") {
    fs::remove(saved / "tensorshard.json");
    check_refused({"tensorshard.json", "is missing"});
  }
  SUBCASE("from another save of the same model") {
    fs::copy(second_rank, path() / "older");
    save("llama", "int4");
    fs::rename(path() / "older", second_rank);
    check_refused({file, "another save"});
  }
  SUBCASE("under another rank's name") {
    fs::copy(saved / "rank-00000-of-00003.safetensors", second_rank, fs::copy_options::overwrite_existing);
    check_refused({file, "renamed"});
  }
  SUBCASE("cut short") {
    fs::resize_file(second_rank, fs::file_size(second_rank) - 1);
    check_refused({file, "cut short"});
  }
  SUBCASE("with an edited manifest") {
    replace_in(saved / "tensorshard.json", R"("ranks":3)", R"("ranks":4)");
    check_refused({"tensorshard.json", "checksum"});
  }
  SUBCASE("from a newer release") {
    replace_in(saved / "tensorshard.json", R"("version":2)", R"("version":3)");
    check_fails<ts::Unsupported>([&] { load("int4"); }, {"tensorshard.json", "version 3", "newer"});
  }
}

TEST_CASE_FIXTURE(Sharding, "a flipped bit anywhere is refused, or changes nothing") {
  save("gpt2", "int4", {1});
  const std::vector<float> expected = logits_of(load("int4"), sample("gpt2"));
  support::Draws draws(1);
  size_t refused = 0;
  for (const char* name : {"rank-00000-of-00001.safetensors", "common.safetensors", "tensorshard.json"}) {
    const std::string whole = support::read_file(saved / name);
    for (int trial = 0; trial < 12; ++trial) {
      std::string damaged = whole;
      char& byte = damaged[draws.count(0, whole.size() - 1)];
      byte = static_cast<char>(byte ^ 1 << draws.count(0, 7));
      support::write_file(saved / name, damaged);
      try {
        CHECK(logits_of(load("int4"), sample("gpt2")) == expected);
      } catch (const ts::Error& error) {
        CHECK_MESSAGE(std::string(error.what()).find(name) != std::string::npos, std::string(error.what()));
        ++refused;
      }
    }
    support::write_file(saved / name, whole);
  }
  CHECK(refused >= 34);
}

TEST_CASE_FIXTURE(Sharding, "sharding that is interrupted leaves what was there before") {
  save("llama", "int8");
  ts::Options options{.ranks = 2, .threads = 1};
  const auto save_other = [&] { shard(support::sample_folder("gpt2"), saved, "int8", options); };
  std::ignore = support::sample_folder("gpt2");
  CHECK(support::fails_on_full_disk(save_other));
  for (const int reports : {0, 1, 5, 20}) {
    options.on_progress = support::killed_after(reports);
    CHECK(WIFSIGNALED(support::in_child(save_other)));
  }
  options.on_progress = [](const ts::Progress& progress) { return progress.bytes_done < progress.bytes_total; };
  check_fails<ts::Cancelled>(save_other, {"sharding"});
  check_same_bits("llama", "int8");
  CHECK(ts::detail::list_folder(path()) == std::vector<std::string>{"saved"});
}

}  // namespace shard_test
