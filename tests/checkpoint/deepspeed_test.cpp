#include "checkpoint/helpers.hpp"

using namespace checkpoint_support;

TEST_CASE("DeepSpeed's inference folders open as the whole model") {
  for (const std::string name : {"inference_bloom", "inference_llama", "inference_mpt", "kernel_fp16", "kernel_int8"}) {
    CAPTURE(name);
    const fs::path folder = deepspeed_sample(name);
    CHECK(ts::detail::has_weights(folder));
    check_same_model(*ts::detail::open_checkpoint(folder), safetensors_at(folder / "expected.safetensors"));
  }
}

TEST_CASE("an inference folder that cannot be put together is refused") {
  const SampleCopy folder("kernel_fp16");
  const auto open = [&] { return ts::detail::open_checkpoint(folder.path()); };
  SUBCASE("a file is missing") {
    fs::remove(folder / "tp_01_01.pt");
    check_fails<ts::FileError>(open, {"tp_01_01.pt"});
  }
  SUBCASE("a rank lacks tensors") {
    fs::copy(folder / "tp_01_00.pt", folder / "tp_01_01.pt", fs::copy_options::overwrite_existing);
    check_fails<ts::FileError>(open, {"rank 1 lacks it"});
  }
  SUBCASE("a file is of another type") {
    fs::copy(deepspeed_sample("kernel_int8") / "tp_01_01.pt", folder.path(), fs::copy_options::overwrite_existing);
    check_fails<ts::FileError>(open, {"do not fit together", "tp_01_01.pt"});
  }
  SUBCASE("the manifest leads outside") {
    support::write_file(folder / "ds_inference_config.json",
                        R"({"parallelization": "tp", "tp_size": 1, "checkpoints": ["../tp_00_00.pt"]})");
    check_fails<ts::FileError>(open, {"within its folder"});
  }
  SUBCASE("the kernel layout is of another family") {
    support::write_file(folder / "config.json", R"({"model_type": "opt"})");
    check_fails<ts::Unsupported>(open, {"opt", "BLOOM"});
  }
}

TEST_CASE("a split is never guessed") {
  const auto tensors = ts::detail::read_safetensors(support::data_folder() / "checkpoint/expected.safetensors").tensors;
  const auto join = [&](const char* name, const char* first, const char* second) {
    const auto whole =
        ts::detail::join_by_name(name, {tensors.at(first), tensors.at(second)}, ts::Config::parse("{}", "config"));
    return values_of(ts::detail::TensorTable({{name, whole}}, 1), name);
  };
  check_fails<ts::Unsupported>([&] { join("attn.c_attn.weight", "base", "base"); }, {"attn.c_attn.weight"});
  check_fails<ts::FileError>([&] { join("norm.weight", "torch.int8", "torch.int16"); }, {"norm.weight", "differs"});
}
