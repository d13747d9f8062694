#include <fstream>

#include "checkpoint/file_bytes.hpp"
#include "checkpoint/helpers.hpp"

using namespace checkpoint_support;
using ts::detail::open_checkpoint;

namespace {

/// A file with one tensor of one byte.
void write_one(const fs::path& path, const std::string& name, char value) {
  support::write_file(path,
                      file_bytes::safetensors("{\"" + name + R"(":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})",
                                              std::string(1, value)));
}

struct TwoShards : ScratchFolder {
  static constexpr const char* second = "model-00002-of-00002.safetensors";
  static constexpr const char* index = "model.safetensors.index.json";

  TwoShards() {
    write_one(path() / "model-00001-of-00002.safetensors", "a", 1);
    write_one(path() / second, "b", 2);
    place_b_in(second);
  }
  void place_b_in(const std::string& file) const {
    support::write_file(path() / index,
                        R"({"weight_map":{"a":"model-00001-of-00002.safetensors","b":")" + file + "\"}}");
  }
  void check_opens() const {
    const auto checkpoint = open_checkpoint(path());
    CHECK(checkpoint->file_count() == 2);
    CHECK(checkpoint->tensors().size() == 2);
    CHECK(values_of(*checkpoint, "a") == std::vector{1.0F});
    CHECK(values_of(*checkpoint, "b") == std::vector{2.0F});
  }
  void check_refused(std::initializer_list<std::string_view> mentions) const {
    check_fails<ts::FileError>([&] { open_checkpoint(path()); }, mentions);
  }
};

}  // namespace

TEST_CASE("safetensors of every type give PyTorch's float32 values") {
  const fs::path data = support::data_folder() / "checkpoint";
  const ScratchFolder folder;
  CHECK_FALSE(ts::detail::has_weights(folder.path()));
  CHECK_FALSE(ts::detail::has_weights(folder / "absent"));
  check_fails<ts::FileError>([&] { open_checkpoint(folder.path()); }, {"no weights"});

  fs::create_symlink(data / "types.safetensors", folder / "model.safetensors");  // As in the hub's cache.
  support::write_file(folder / "pytorch_model.bin", lfs_pointer);                // Not fetched, and not needed.
  CHECK(ts::detail::has_weights(folder.path()));
  check_same_model(*open_checkpoint(folder.path()), safetensors_at(data / "expected.safetensors"));
}

TEST_CASE("tensors need no alignment, and may lie past 4 GiB") {
  const ScratchFolder folder;
  std::string header = R"({"odd":{"dtype":"U8","shape":[5000000003],"data_offsets":[0,5000000003]},
      "far":{"dtype":"F32","shape":[1],"data_offsets":[5000000003,5000000007]}})";
  header.resize(ts::detail::round_up(header.size(), 8) + 1, ' ');
  const fs::path path = folder / "model.safetensors";
  support::write_file(path, file_bytes::safetensors(header, ""));
  fs::resize_file(path, fs::file_size(path) + 5'000'000'002);  // A hole, which takes no space.
  std::ofstream(path, std::ios::binary | std::ios::app).write("\x07\x00\x00\xC0\x3F", 5);

  const auto checkpoint = open_checkpoint(folder.path());
  CHECK(values_of(*checkpoint, "far") == std::vector{1.5F});
  CHECK(values_of(*checkpoint, "odd", {{5'000'000'001, 5'000'000'003}, {0, 1}}) == std::vector{0.0F, 7.0F});
}

TEST_CASE("a damaged safetensors file is refused when it is opened") {
  const ScratchFolder folder;
  const auto check_refused = [&](const std::string& bytes, std::string_view mention) {
    support::write_file(folder / "model.safetensors", bytes);
    check_fails<ts::Error>([&] { open_checkpoint(folder.path()); }, {"model.safetensors", mention});
  };
  const auto with_entry = [](const std::string& entry) {
    return file_bytes::safetensors("{\"w\":{" + entry + "}}", "1234");
  };
  const std::string whole = with_entry(R"("dtype":"F32","shape":[1],"data_offsets":[0,4])");
  check_refused(whole.substr(0, whole.size() - 1),
                ts::detail::concat("has ", whole.size() - 1, " bytes where at least ", whole.size()));
  check_refused("", "has 0 bytes");
  check_refused(lfs_pointer, "git-lfs pointer");
  check_refused("<!DOCTYPE html>", "not a safetensors file");
  check_refused(file_bytes::safetensors("[]", ""), "not a JSON object");
  check_refused(with_entry(R"("dtype":"F4","shape":[10],"data_offsets":[0,5])"), "cut short");
  check_refused(with_entry(R"("shape":[1],"data_offsets":[0,4])"), "dtype");
  check_refused(with_entry(R"("dtype":"F32","shape":[-1],"data_offsets":[0,4])"), "shape");
  check_refused(with_entry(R"("dtype":"F32","shape":[1],"data_offsets":[4,0])"), "data_offsets");
  check_refused(with_entry(R"("dtype":"F32","shape":[2],"data_offsets":[0,4])"), "takes 8");
  check_refused(with_entry(R"("dtype":"F32","shape":[4611686018427387905],"data_offsets":[0,4])"), "too large");
  check_refused(with_entry(R"("dtype":"U8","shape":[3],"data_offsets":[0,3]},
                          "x":{"dtype":"U8","shape":[2],"data_offsets":[2,4])"),
                "overlaps");
}

TEST_CASE("a file that shrinks after it was opened is an error, not a crash") {
  const ScratchFolder folder;
  write_one(folder / "model.safetensors", "a", 1);
  const auto checkpoint = open_checkpoint(folder.path());
  fs::resize_file(folder / "model.safetensors", 8);
  check_fails<ts::FileError>([&] { values_of(*checkpoint, "a"); }, {"model.safetensors", "shorter"});
}

TEST_CASE_FIXTURE(TwoShards, "shards are found by their index") {
  write_one(path() / "consolidated.safetensors", "a", 9);
  write_one(path() / "model-00001-of-00003.safetensors", "a", 9);
  check_opens();

  place_b_in("model-00001-of-00002.safetensors");
  check_refused({"tensor b", "model-00001-of-00002.safetensors"});
  for (const std::string& outside : {"../" + (path().filename() / second).string(), (path() / second).string()}) {
    place_b_in(outside);
    check_refused({index, "within its folder"});
  }
  place_b_in(second);
  fs::remove(path() / second);
  fs::remove(path() / "model-00001-of-00002.safetensors");
  check_refused({"missing", "model-00001-of-00002.safetensors", second});
}

TEST_CASE_FIXTURE(TwoShards, "without an index, only one complete set of shards will do") {
  fs::remove(path() / index);
  write_one(path() / "consolidated.safetensors", "a", 9);
  check_opens();

  write_one(path() / second, "a", 2);
  check_refused({"tensor a", "both"});
  fs::remove(path() / second);
  check_refused({second, "missing"});
  write_one(path() / "model-00002-of-00003.safetensors", "b", 2);
  check_refused({"two sets"});
}
