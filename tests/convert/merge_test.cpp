#include "tensorshard/convert/merge.hpp"

#include "checkpoint/helpers.hpp"
#include "support/process.hpp"
#include "tensorshard/convert/described.hpp"
#include "tensorshard/convert/model_folder.hpp"

using namespace checkpoint_support;

namespace {

void check_is_sample(const fs::path& output, const std::string& sample) {
  check_same_model(*ts::detail::open_checkpoint(output),
                   safetensors_at(deepspeed_sample(sample) / "expected.safetensors"));
}

struct Merging : ScratchFolder {
  fs::path output = path() / "merged";
  std::string warnings;
  ts::MergeOptions options{.on_warning = [this](std::string_view warning) { warnings += warning; }};

  void check_refused(const fs::path& checkpoint, std::initializer_list<std::string_view> mentions) const {
    check_fails<ts::FileError>([&] { ts::merge(checkpoint, output, options); }, mentions);
    CHECK(fs::is_empty(path()));
  }
};

}  // namespace

TEST_CASE_FIXTURE(Merging, "every kind of DeepSpeed checkpoint merges to the weights that were saved") {
  const std::vector<std::pair<std::string, std::string>> kinds{
      {"stage0", "stage 0"},
      {"zero1", "ZeRO stage 1"},
      {"zero2", "ZeRO stage 2"},
      {"zero2_aligned", "ZeRO stage 2"},
      {"zero3", "ZeRO stage 3"},
      {"bf16_optimizer", "bf16 optimizer"},
      {"moe_stage0", "stage 0, mixture of experts"},
      {"moe_zero2", "ZeRO stage 2, mixture of experts"},
      {"moe_zero2_adjacent", "ZeRO stage 2, mixture of experts"},
      {"universal_zero2", "universal"},
      {"universal_zero3", "universal"},
      {"pipeline_3d", "bf16 optimizer, 2 tensor ranks, 2 pipeline stages"},
      {"pipeline_stage0", "stage 0, 2 tensor ranks, 2 pipeline stages"},
      {"autotp_llama_zero3", "ZeRO stage 3, 2 tensor ranks"},
      {"autotp_phi3_zero1", "ZeRO stage 1, 2 tensor ranks"},
      {"inference_llama", "tensor-parallel inference"},
      {"kernel_fp16", "tensor-parallel inference"},
      {"kernel_int8", "tensor-parallel inference"},
  };
  for (const auto& entry : kinds) {
    const std::string& sample = entry.first;
    CAPTURE(sample);
    const fs::path folder = deepspeed_sample(sample);
    const ts::MergeReport report = ts::merge(folder, output);
    CHECK(report.kind == "DeepSpeed " + entry.second);
    const auto expected = safetensors_at(folder / "expected.safetensors");
    const auto merged = safetensors_at(output / "model.safetensors");
    check_same_model(merged, expected);
    for (const auto& [name, info] : expected.tensors()) CHECK(bytes_of(merged, name) == bytes_of(expected, name));
    CHECK(report.tensors == expected.tensors().size());
    CHECK(report.bytes == stored_bytes(expected));

    if (const auto save = ts::detail::find_save(folder, "")) {  // Slices, which merging does not ask for.
      CHECK(report.version.starts_with("0."));
      check_same_model(*ts::detail::DeepSpeedReader::open(*save, ts::detail::config_if_any(folder), {}).weights,
                       expected);
    }
  }
}

TEST_CASE_FIXTURE(Merging, "a save is found by its tag or its folder, and the config and tokenizer come along") {
  const SampleCopy run("zero2");
  fs::copy(deepspeed_sample("zero3") / "global_step1", run / "older");
  ts::merge(run.path(), output, options);
  CHECK(warnings.find("no config.json") != std::string::npos);

  support::write_file(run / "config.json", "{}");
  support::write_file(run / "tokenizer.json", "words");
  support::write_file(run / "latest", "global_step1\n");
  CHECK(ts::merge(run.path(), output).kind == "DeepSpeed ZeRO stage 2");
  CHECK(ts::merge(run.path(), output, {.tag = "older"}).kind == "DeepSpeed ZeRO stage 3");
  CHECK(ts::merge(run / "older/", output).kind == "DeepSpeed ZeRO stage 3");
  CHECK(ts::Config(output / "config.json").get<std::string>("dtype") == "float32");
  CHECK(support::read_file(output / "tokenizer.json") == "words");
  CHECK(ts::merge(output, path() / "again").kind == "safetensors");
  check_is_sample(path() / "again", "zero3");
}

TEST_CASE_FIXTURE(Merging, "the config states the dtype that is stored, and no other file of weights") {
  const SampleCopy run("zero2");  // Its masters are float32, and its frozen matrix is bfloat16.
  support::write_file(run / "config.json", R"({"torch_dtype": "float16", "transformers_weights": "old.safetensors",
      "text_config": {"dtype": "float16", "width": 3}})");
  for (const auto& [dtype, stated] : {std::pair{"", "float32"}, {"f32", "float32"}, {"bf16", "bfloat16"}}) {
    const ts::MergeReport report = ts::merge(run.path(), output, {.dtype = dtype});
    CHECK(nlohmann::json::parse(support::read_file(output / "config.json")) ==
          nlohmann::json{{"torch_dtype", stated}, {"text_config", {{"dtype", stated}, {"width", 3}}}});
    const auto merged = safetensors_at(output / "model.safetensors");
    CHECK(traits_of(merged.info("up.weight").type).torch_name == std::string_view(stated));
    CHECK(merged.info("counts").type == ts::detail::ScalarType::i64);
    CHECK(report.bytes == stored_bytes(merged));
  }
}

TEST_CASE_FIXTURE(Merging, "a chosen dtype rounds as PyTorch does, and never to infinity") {
  const ScratchFolder model;
  const auto merged_as = [&](const std::vector<float>& values, const char* dtype) {
    fs::remove(model / "model.safetensors");
    ts::detail::SafetensorsWriter writer(model / "model.safetensors", {{"w", {.shape = {values.size()}}}});
    writer.write(std::as_bytes(std::span(values)));
    writer.finish();
    ts::merge(model.path(), output, {.dtype = dtype});
    return values_of(safetensors_at(output / "model.safetensors"), "w");
  };
  CHECK(merged_as({0.1F, 257, 259, 7e4F}, "bf16") == std::vector<float>{0.10009765625F, 256, 260, 70144});
  CHECK(merged_as({0.1F, 2049, 2051, 65519}, "f16") == std::vector<float>{0.0999755859375F, 2048, 2052, 65504});
  check_fails<ts::InvalidArgument>([&] { merged_as({1, -65520}, "f16"); }, {"tensor w", "-65520", "float16"});
  check_fails<ts::InvalidArgument>([&] { merged_as({1}, "int8"); }, {"int8"});
  support::write_file(model / "config.json", R"({"quantization_config": {"quant_method": "aqlm"}})");
  check_fails<ts::Unsupported>([&] { merged_as({1}, "f16"); }, {"quantization_config"});
}

TEST_CASE_FIXTURE(Merging, "a missing path or tag is named") {
  const SampleCopy run("zero2");
  check_refused(run / "absent", {"absent", "does not exist"});
  check_refused(run / "latest", {"not a folder"});
  support::write_file(run / "latest", "../elsewhere");
  check_refused(run.path(), {"latest", "within its folder"});
  fs::remove(run / "latest");
  check_refused(run.path(), {"latest", "global_step1"});
  options.tag = "global_step9";
  check_refused(run.path(), {"global_step9", "global_step1"});
}

TEST_CASE_FIXTURE(Merging, "one rank's missing file is named") {
  const std::vector<std::pair<std::string, std::string>> losses{
      {"zero2", "global_step1/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt"},
      {"zero2", "global_step1/bf16_zero_pp_rank_2_mp_rank_00_optim_states.pt"},
      {"zero2", "global_step1/mp_rank_00_model_states.pt"},
      {"zero3", "global_step1/zero_pp_rank_3_mp_rank_00_model_states.pt"},
      {"moe_stage0", "global_step1/layer_0_expert_3_mp_rank_00_model_states.pt"},
      {"pipeline_3d", "global_step0/mp_rank_03_model_states.pt"},
      {"pipeline_3d", "global_step0/bf16_zero_pp_rank_1_mp_rank_03_optim_states.pt"},
      {"pipeline_stage0", "global_step0/layer_01-model_01-model_states.pt"},
      {"universal_zero2", "global_step1_universal/zero/up.bias/fp32.pt"},
  };
  for (const auto& [sample, file] : losses) {
    const SampleCopy run(sample);
    REQUIRE(fs::remove(run / file));
    check_refused(run.path(), {file});
  }
}

TEST_CASE_FIXTURE(Merging, "a file of another save is refused") {
  const SampleCopy run("zero2");
  const fs::path file = "global_step1/bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt";
  fs::copy(deepspeed_sample("bf16_optimizer") / file, run / file, fs::copy_options::overwrite_existing);
  check_refused(run.path(), {"pp_rank_1", "different saves"});

  fs::copy(deepspeed_sample("zero2_aligned") / file, run / file, fs::copy_options::overwrite_existing);
  check_refused(run.path(), {"pp_rank_1", "different saves"});

  const SampleCopy pipeline("pipeline_stage0");
  fs::copy(run / "global_step1/mp_rank_00_model_states.pt", pipeline / "global_step0/mp_rank_01_model_states.pt",
           fs::copy_options::overwrite_existing);
  check_refused(pipeline.path(), {"mp_rank_01", "different saves"});
}

TEST_CASE_FIXTURE(Merging, "without its optimizer files, a save gives the 16-bit weights and says so") {
  const SampleCopy run("zero2");
  for (const auto& file :
       ts::detail::SaveFolder(run / "global_step1").find("bf16_zero_pp_rank_#_mp_rank_#_optim_states.pt")) {
    fs::remove(file.path);
  }
  ts::merge(run.path(), output, options);
  CHECK(warnings.find("not the float32 masters") != std::string::npos);
  CHECK(ts::detail::open_checkpoint(output)->info("up.weight").type == ts::detail::ScalarType::bf16);
}

TEST_CASE_FIXTURE(Merging, "large models are written as indexed shards, a few rows at a time") {
  const auto source = safetensors_at(support::data_folder() / "checkpoint/types.safetensors");
  std::uint64_t done = 0;
  const auto on_progress = [&](const ts::Progress& progress) {
    CHECK(progress.bytes_done - std::exchange(done, progress.bytes_done) <= 100);
    return true;
  };
  ts::detail::write_weights(source, path(), "merging", on_progress, {.file_bytes = 500, .buffer_bytes = 100});
  CHECK(done == stored_bytes(source));
  CHECK(ts::Config(path() / "model.safetensors.index.json").child("metadata").count("total_size") == done);

  const auto written = ts::detail::open_checkpoint(path());
  check_same_model(*written, source);
  std::map<fs::path, size_t> file_bytes;
  for (const auto& [name, info] : written->tensors()) CHECK((file_bytes[info.file] += info.bytes()) <= 500);
}

TEST_CASE_FIXTURE(Merging, "a merge that is interrupted leaves what was there before") {
  ts::merge(deepspeed_sample("zero1"), output);
  const auto merge_other = [&] { ts::merge(deepspeed_sample("inference_llama"), output, options); };
  SUBCASE("by its callback") {
    options.on_progress = [](const ts::Progress& progress) { return progress.bytes_done < progress.bytes_total; };
    check_fails<ts::Cancelled>(merge_other, {"merging"});
  }
  SUBCASE("by a lack of space") { CHECK(support::fails_on_full_disk(merge_other)); }
  SUBCASE("by a kill") {
    for (int reports = 0; reports < 12; ++reports) {
      options.on_progress = support::killed_after(reports);
      CHECK(WIFSIGNALED(support::in_child(merge_other)));
    }
  }
  check_is_sample(output, "zero1");
  ts::merge(deepspeed_sample("zero2"), output);
  check_is_sample(output, "zero2");
  CHECK(ts::detail::list_folder(path()) == std::vector<std::string>{"merged"});
}
