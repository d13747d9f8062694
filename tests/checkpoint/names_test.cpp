// No name in a file leads out of its folder.
#include <functional>

#include "checkpoint/file_bytes.hpp"
#include "checkpoint/helpers.hpp"
#include "tensorshard/checkpoint/deepspeed/training.hpp"

using namespace checkpoint_support;

namespace {

/// Writes an index or a manifest into `folder` that takes the tensor "w" from the file `name`.
using Lister = std::function<void(const fs::path& folder, const std::string& name)>;

void list_in_index(const fs::path& folder, const std::string& name) {
  support::write_file(folder / "pytorch_model.bin.index.json", nlohmann::json{{"weight_map", {{"w", name}}}}.dump());
}

void list_for_deepspeed(const fs::path& folder, const std::string& name) {
  const nlohmann::json manifest{{"parallelization", "tp"}, {"tp_size", 1}, {"checkpoints", {name}}};
  support::write_file(folder / "ds_inference_config.json", manifest.dump());
}

void list_in_manifest(const fs::path& folder, const std::string& name) {
  const nlohmann::json manifest{
      {"version", 1}, {"kind", "presharded"}, {"save_id", "0"}, {"files", {{name, nlohmann::json::object()}}}};
  support::write_file(folder / "tensorshard.json", file_bytes::signed_manifest(manifest.dump()));
}

void write_weights_file(const fs::path& path) {
  fs::create_directories(path.parent_path());
  support::write_file(path, file_bytes::torch_archive(file_bytes::pickled("w") + file_bytes::pickled_tensor("0")));
}

}  // namespace

TEST_CASE("neither the spelling of a listed name nor a link takes it outside") {
  for (const Lister& list : {Lister(list_in_index), Lister(list_for_deepspeed), Lister(list_in_manifest)}) {
    const ScratchFolder root;
    const fs::path model = root / "model";
    write_weights_file(root / "model-private/w.bin");
    fs::create_directories(model / "sub");
    fs::create_symlink("../model-private/w.bin", model / "w.bin");
    fs::create_directory_symlink("../model-private", model / "linked");
    for (const std::string& name : std::vector<std::string>{
             "../model-private/w.bin", "sub/../../model-private/w.bin", "./../model-private/w.bin",
             root / "model-private/w.bin", "..", "", std::string("sub\0/x", 6), "w.bin", "linked/w.bin"}) {
      CAPTURE(name);
      list(model, name);
      check_fails<ts::FileError>([&] { ts::detail::open_checkpoint(model); },
                                 {name.find('\0') == std::string::npos ? "within its folder" : "names"});
    }
  }
}

TEST_CASE("links within a folder, into the hub's cache, or to the files beside a linked index are followed") {
  const ScratchFolder root;
  const fs::path model = root / "models--a--b/snapshots/commit";
  fs::create_directories(model);
  list_in_index(model, "./w.bin");
  fs::path target;
  SUBCASE("within the folder") { target = model / "sub/real.bin"; }
  SUBCASE("to a model's blob") { target = root / "models--a--b/blobs/1234"; }
  SUBCASE("to a blob that models share") { target = root / "blobs/12/1234"; }
  SUBCASE("beside the index") {
    target = root / "original/w.bin";
    fs::create_directory(root / "original");
    fs::rename(model / "pytorch_model.bin.index.json", root / "original/index");
    fs::create_symlink(root / "original/index", model / "pytorch_model.bin.index.json");
  }
  write_weights_file(target);
  fs::create_symlink(target.lexically_relative(model), model / "w.bin");
  fs::create_directory_symlink(model, root / "shortcut");
  for (const fs::path& folder : {model, root / "shortcut"}) {
    CHECK(values_of(*ts::detail::open_checkpoint(folder), "w") == std::vector{0.0F});
  }
}

TEST_CASE("DeepSpeed's latest tag stays inside the run") {
  const ScratchFolder root;
  fs::create_directories(root / "run/step1");
  fs::create_directory(root / "other");
  fs::create_directory_symlink("../other", root / "run/linked");
  for (const char* pointer : {"latest_universal", "latest"}) {
    for (const std::string& tag : std::vector<std::string>{"../other", root / "other", "step1/../..", "linked"}) {
      support::write_file(root / "run" / pointer, tag + "\n");
      check_fails<ts::FileError>([&] { ts::detail::find_save(root / "run", ""); }, {pointer, "within its folder"});
    }
  }
  support::write_file(root / "run/latest", "step1/\n");
  CHECK(ts::detail::find_save(root / "run", "").has_value());
}

TEST_CASE("the name of a parameter does not lead out of a universal checkpoint") {
  using file_bytes::pickled;
  const ScratchFolder root;
  fs::create_directories(root / "save/zero");
  write_weights_file(root / "private/fp32.pt");
  support::write_file(root / "save/mp_rank_00_model_states.pt",
                      file_bytes::torch_archive(pickled("param_shapes") + "}" + pickled("../../private") + ")s"));
  const auto open = [&] {
    ts::detail::DeepSpeedReader::open(ts::detail::SaveFolder(root / "save"), ts::Config::parse("{}", "config"), {});
  };
  check_fails<ts::FileError>(open, {"../../private", "within its folder"});
}
