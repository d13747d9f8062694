// The limits that docs/limits.md states for checkpoints.
#include "checkpoint/file_bytes.hpp"
#include "checkpoint/helpers.hpp"
#include "tensorshard/checkpoint/deepspeed/zero.hpp"
#include "tensorshard/checkpoint/sharded/writer.hpp"
#include "tensorshard/convert/model_files.hpp"
#include "tensorshard/convert/model_folder.hpp"

using namespace checkpoint_support;

namespace {

using file_bytes::concat;
using file_bytes::pickled;

/// `count` copies of `item`, with each # in it replaced by the copy's number.
std::string numbered_copies(std::string_view item, size_t count, std::string_view separator = ",") {
  std::string text;
  for (size_t index = 0; index < count; ++index) {
    if (index > 0) text += separator;
    for (const char letter : item) letter == '#' ? text += std::to_string(index) : text += letter;
  }
  return text;
}

struct OneFile : ScratchFolder {
  std::unique_ptr<Checkpoint> open(const char* name, const std::string& bytes) const {
    for (const std::string& earlier : ts::detail::list_folder(path())) fs::remove(path() / earlier);
    support::write_file(path() / name, bytes);
    return ts::detail::open_checkpoint(path());
  }

  void check_limit(const char* name, const std::string& bytes, std::string_view limit) const {
    check_fails<ts::FileError>([&] { open(name, bytes); }, {name, concat("limit of ", limit)});
  }
};

std::string manifest_with(std::string_view tensors, std::string_view files) {
  return file_bytes::signed_manifest(
      concat(R"({"version":1,"kind":"presharded","save_id":"0","tensors":{)", tensors, R"(},"files":{)", files, "}}"));
}

}  // namespace

TEST_CASE("JSON is limited in depth and in values, before any is stored") {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  CHECK(ts::detail::parse_json(nested(64), "a.json").is_array());
  check_fails<ts::FileError>([&] { ts::detail::parse_json(nested(65), "a.json"); }, {"a.json", "64 nested levels"});
  check_fails<ts::FileError>([] { ts::detail::parse_json("[" + std::string(1U << 24U, ','), "a.json"); },
                             {"a.json", "16777216 values"});
}

TEST_CASE_FIXTURE(OneFile, "a file that is read whole is limited, however large it claims to be") {
  support::write_file(path() / "tokenizer.model", "");
  fs::resize_file(path() / "tokenizer.model", size_t{1} << 36U);  // A hole.
  check_fails<ts::FileError>([&] { ts::detail::copy_model_files(path(), path() / "out"); },
                             {"tokenizer.model", "limit of 268435456 bytes"});
}

TEST_CASE_FIXTURE(OneFile, "a header that no reader would accept is not written") {
  const std::map<std::string, std::string> metadata{{"note", std::string(ts::detail::max_safetensors_header, 'a')}};
  check_fails<ts::FileError>([&] { ts::detail::SafetensorsWriter(path() / "big.safetensors", {}, metadata); },
                             {"big.safetensors", "limit of 100000000 bytes"});
}

TEST_CASE_FIXTURE(OneFile, "names and axes are limited in every format") {
  const auto check_both = [&](const char* file, const auto& bytes_for) {
    CHECK(open(file, bytes_for(std::string(512, 'w'), 16))->tensors().size() == 1);
    check_limit(file, bytes_for(std::string(513, 'w'), 1), "512 bytes");
    check_limit(file, bytes_for("w", 17), "16 axes");
  };
  const auto shape = [](size_t axes) { return concat(R"("shape":[)", numbered_copies("1", axes), "]"); };
  check_both("model.safetensors", [&](const std::string& name, size_t axes) {
    return file_bytes::safetensors(concat("{\"", name, R"(":{"dtype":"U8","data_offsets":[0,1],)", shape(axes), "}}"),
                                   "1");
  });
  check_both("pytorch_model.bin", [](const std::string& name, size_t axes) {
    return file_bytes::torch_archive(pickled(name) + file_bytes::pickled_tensor("0", std::vector<size_t>(axes, 1)));
  });
  check_both("tensorshard.json", [&](const std::string& name, size_t axes) {
    return manifest_with(concat("\"", name, R"(":{"encoding":"F32",)", shape(axes), "}"), "");
  });
}

TEST_CASE_FIXTURE(OneFile, "the files that a folder lists are limited") {
  constexpr size_t too_many = ts::detail::max_listed_files + 1;
  check_limit(
      "ds_inference_config.json",
      concat(R"({"parallelization":"tp","tp_size":1,"checkpoints":[)", numbered_copies("\"a\"", too_many), "]}"),
      "65536 files");
  check_limit("model.safetensors.index.json",
              concat(R"({"weight_map":{)", numbered_copies(R"("#":"#")", too_many), "}}"), "65536 files");
  check_limit("tensorshard.json", manifest_with("", numbered_copies(R"("#":{})", too_many)), "65536 files");
  check_limit("model.safetensors.index.json", concat(R"({"weight_map":{"w":")", std::string(513, 'a'), "\"}}"),
              "512 bytes");
}

TEST_CASE_FIXTURE(OneFile, "the slices of a tensor are limited") {
  const std::string slices = numbered_copies("0,1,0,1", ts::detail::max_slices_of_tensor + 1);
  check_limit("tensorshard.json",
              manifest_with(R"("w":{"shape":[1],"encoding":"F32"})", R"("a":{"w":[)" + slices + "]}"), "16384 slices");
}

TEST_CASE_FIXTURE(OneFile, "a companion that claims to be huge is not allocated") {
  support::write_file(path() / "tensorshard.json", manifest_with(R"("w":{"shape":[1,1099511627776],"encoding":"Q4"},
      "w:outlier_columns":{"shape":[1099511627776],"encoding":"U32"},
      "w:outliers":{"shape":[1,1099511627776],"encoding":"F16"})",
                                                                 ""));
  const ts::detail::ShardedCheckpoint checkpoint(path());
  check_fails<ts::FileError>([&] { return checkpoint.outlier_columns_of("w"); }, {"no slice", "w:outlier_columns"});
}

TEST_CASE_FIXTURE(OneFile, "a companion that is too narrow is not read past its end") {
  support::write_file(path() / "tensorshard.json",
                      manifest_with(R"("w:lengths":{"shape":[1,0],"encoding":"F32"})", ""));
  const ts::detail::ShardedCheckpoint checkpoint(path());
  float length = 0;
  check_fails<ts::FileError>([&] { checkpoint.read_decoded("w:lengths", {{0, 1}, {0, 1}}, {&length, 1, 1, 1}); },
                             {"w:lengths", "does not fit"});
}

TEST_CASE_FIXTURE(OneFile, "a folder of an unknown kind is not taken for a model") {
  const std::string manifest = file_bytes::signed_manifest(R"({"version":1,"kind":"adapter","save_id":"0"})");
  check_fails<ts::Unsupported>([&] { open("tensorshard.json", manifest); }, {"adapter", "newer tensorshard"});
}

TEST_CASE_FIXTURE(OneFile, "a manifest that readers would refuse is not written") {
  ts::detail::Manifest manifest{.kind = ts::detail::presharded_kind, .save_id = "0"};
  manifest.tensors[std::string(513, 'w')] = {{1}, ts::detail::Encoding::plain(ts::detail::ScalarType::f32)};
  check_fails<ts::FileError>([&] { write_sharded(manifest, path(), [](const auto&...) {}); }, {"512 bytes"});
  CHECK(fs::is_empty(path()));
}

TEST_CASE_FIXTURE(OneFile, "a view may repeat its storage, but not without bound") {
  const auto expanded = [](size_t elements) {
    return file_bytes::torch_archive(pickled("w") + file_bytes::pickled_tensor("0", {elements}));
  };
  CHECK(open("pytorch_model.bin", expanded(size_t{1} << 24U))->info("w").bytes() == size_t{64} << 20U);
  check_limit("pytorch_model.bin", expanded((size_t{1} << 24U) + 1), "67108864 bytes in a view");
}

TEST_CASE_FIXTURE(OneFile, "references do not multiply a small pickle without bound") {
  // 5,000 groups of parameters that are all one dictionary, of 5,000 equal entries.
  const auto check_refused = [&](const std::string& entry, std::string_view limit) {
    const std::string groups =
        concat("(}q\x01(", numbered_copies(entry, 5000, ""), "u", numbered_copies("h\x01", 5000, ""), "t");
    support::write_file(path() / "states.pt", file_bytes::torch_archive(pickled("param_shapes") + groups));
    const ts::detail::TorchFile file(path() / "states.pt");
    check_fails<ts::FileError>([&] { ts::detail::parameter_groups(file.root()["param_shapes"]); },
                               {"states.pt", limit});
  };
  check_refused("NN", "16777216 objects once its references are followed");
  check_refused(pickled("w") + ")", "1048576 tensors");
}

TEST_CASE_FIXTURE(OneFile, "the entries of a zip archive are limited") {
  const std::string one = file_bytes::zip({{"", ""}});
  const std::string_view header = std::string_view(one).substr(0, 30), record = std::string_view(one).substr(30, 46);
  std::string archive(header);
  for (size_t entry = 0; entry <= ts::detail::max_zip_members; ++entry) archive += record;
  std::string end = one.substr(76);
  end.replace(12, 4, file_bytes::little_endian(archive.size() - header.size(), 4));  // The directory's size.
  check_limit("pytorch_model.bin", archive + end, "1048576 zip entries");
}

TEST_CASE_FIXTURE(OneFile, "a row is not buffered if it is too long") {
  const auto checkpoint =
      open("pytorch_model.bin", file_bytes::torch_archive(pickled("w") + file_bytes::pickled_tensor("0", {1, 3})));
  check_fails<ts::FileError>([&] { ts::detail::write_weights(*checkpoint, path(), "merging", {}, {.row_bytes = 8}); },
                             {"pytorch_model.bin", "8 bytes in a row of w"});
}

TEST_CASE_FIXTURE(OneFile, "a training checkpoint is known by its kind, however the manifest spells it") {
  const auto replace = [&](const char* manifest) {
    support::write_file(path() / "tensorshard.json", manifest);
    ts::detail::require_expendable(path());
  };
  CHECK_NOTHROW(replace(R"({"kind":"presharded","details":{"kind":"training"}})"));
  check_fails<ts::FileError>([&] { replace(R"({"kind": "training"})"); }, {"holds a training checkpoint"});
  check_fails<ts::FileError>([&] { replace(R"({"kind":"trai)"); }, {"may hold a training checkpoint"});
  check_fails<ts::FileError>([&] { replace(R"({"kind":"trainimg"})"); }, {"unknown kind"});
}

TEST_CASE("a manifest that readers would refuse is not written") {
  const ScratchFolder folder;
  const ts::detail::Manifest manifest{.kind = "presharded",
                                      .save_id = "1",
                                      .details = concat(R"({"a":)", std::string(64, '['), std::string(64, ']'), "}")};
  const auto no_rows = [](const std::string&, ts::detail::Block, std::byte*) {};
  check_fails<ts::FileError>([&] { write_sharded(manifest, folder.path(), no_rows); }, {"manifest", "nested levels"});
  CHECK(fs::is_empty(folder.path()));
}
