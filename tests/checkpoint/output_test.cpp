#include "checkpoint/helpers.hpp"
#include "support/process.hpp"
#include "tensorshard/checkpoint/output_folder.hpp"
#include "tensorshard/checkpoint/safetensors_writer.hpp"

using namespace checkpoint_support;
using ts::detail::list_folder;
using ts::detail::OutputFolder;

namespace {

void publish(const fs::path& target, const std::string& name) {
  OutputFolder folder(target);
  ts::detail::write_file(folder / name, name);
  folder.commit();
}

}  // namespace

TEST_CASE("the writer lays a file out as the safetensors format says") {
  using ts::detail::ScalarType;
  const ScratchFolder folder;
  const std::vector<ts::detail::SafetensorsWriter::Entry> entries{{"w\"", {ScalarType::bf16, {2, 1}}},
                                                                  {"s", {ScalarType::u8, {}}}};
  ts::detail::SafetensorsWriter writer(folder / "file", entries, {{"a", "1"}, {"b", "2"}});
  writer.write(std::as_bytes(std::span("123", 3)));
  check_fails<ts::InvalidArgument>([&] { writer.finish(); }, {"3 bytes instead of 5"});
  writer.write(std::as_bytes(std::span("45", 2)));
  writer.finish();

  const ts::detail::File file(folder / "file");
  const auto length = file.read_number<std::uint64_t>(0);
  CHECK(length % 8 == 0);
  CHECK(nlohmann::json::parse(file.read_text(8, length)) == nlohmann::json::parse(R"({"__metadata__":{"a":"1","b":"2"},
      "w\"": {"dtype": "BF16", "shape": [2, 1], "data_offsets": [0, 4]},
      "s": {"dtype": "U8", "shape": [], "data_offsets": [4, 5]}})"));
  CHECK(file.read_text(8 + length, file.size() - 8 - length) == "12345");
  CHECK(ts::detail::read_safetensors(folder / "file").metadata.at("b") == "2");
  check_fails<ts::FileError>([&] { ts::detail::write_file(folder / "file", ""); }, {"exists"});
}

TEST_CASE("checksums are those of the xxHash library") {
  std::vector<std::byte> bytes(100);
  for (size_t index = 0; index < bytes.size(); ++index) bytes[index] = static_cast<std::byte>(7 * index + 1);
  const std::map<size_t, std::string> digests{
      {0, "ef46db3751d8e999"},  {3, "9c86e6749c54a54d"},  {4, "919115bd351353f9"},  {15, "9755364ec3109021"},
      {31, "ef4e0e308f4832fa"}, {32, "e4d7417ac500c0f4"}, {63, "af9a4a74267b93ad"}, {100, "c72cd1f8a7c875ce"}};
  for (const auto& [count, digest] : digests) {  // The count is also the seed.
    CHECK(ts::detail::hexadecimal(ts::detail::xxh64(std::span(bytes).first(count), count)) == digest);
  }
}

TEST_CASE("an output folder changes only when it is committed") {
  const ScratchFolder parent;
  const fs::path target = parent / "deep/out";
  publish(target / "", "first");
  {
    const OutputFolder abandoned(target);
    ts::detail::write_file(abandoned / "second", "");
    check_fails<ts::FileError>([&] { publish(target, "third"); }, {"another job"});
    CHECK(fs::exists(abandoned / "second"));
    check_fails<ts::FileError>([&] { abandoned.require_space(UINT64_MAX); }, {"out", "free"});
  }
  CHECK(list_folder(target) == std::vector<std::string>{OutputFolder::listing_name, "first"});

  fs::create_directory_symlink(target, parent / "link");
  publish(parent / "link", "second");
  CHECK(list_folder(target) == std::vector<std::string>{OutputFolder::listing_name, "second"});
  CHECK(list_folder(parent / "deep") == std::vector<std::string>{"out"});
}

TEST_CASE("an output folder never replaces what someone else wrote") {
  const ScratchFolder parent;
  const fs::path target = parent / "out";
  fs::create_directory(target);
  SUBCASE("in a folder of their own") {}
  SUBCASE("in an earlier output") { publish(target, "first"); }

  {
    OutputFolder begun(target);
    support::write_file(target / "notes.txt", "mine");
    check_fails<ts::FileError>([&] { begun.commit(); }, {"notes.txt", "empty folder"});
  }
  check_fails<ts::FileError>([&] { publish(target, "second"); }, {"notes.txt"});
  check_fails<ts::FileError>([&] { publish(target / "notes.txt", "second"); }, {"not a folder"});
  CHECK(support::read_file(target / "notes.txt") == "mine");
}

TEST_CASE("what file managers leave in an output does not count") {
  const ScratchFolder parent;
  fs::create_directory(parent / "out");
  for (const char* name : {"first", "second"}) {
    for (const char* stray : {".DS_Store", "Thumbs.db", "._first"}) support::write_file(parent / "out" / stray, "");
    publish(parent / "out", name);
    CHECK(list_folder(parent / "out") == std::vector<std::string>{OutputFolder::listing_name, name});
  }
  fs::create_directory(parent / "out/._mine");
  check_fails<ts::FileError>([&] { publish(parent / "out", "third"); }, {"._mine"});
}

TEST_CASE("a writer keeps its output from one commit to the next") {
  const ScratchFolder parent;
  OutputFolder folder(parent / "out");
  const auto check_held = [&] { check_fails<ts::FileError>([&] { publish(parent / "out", "x"); }, {"another job"}); };
  for (const char* name : {"first", "second"}) {
    ts::detail::write_file(folder / name, "");
    folder.commit();
    check_held();
    folder.begin();
    check_held();
    CHECK(list_folder(folder.path()).empty());
  }
}

TEST_CASE("a writer that has lost its work folder leaves its successor's alone") {
  const ScratchFolder parent;
  auto first = std::make_unique<OutputFolder>(parent / "out");
  fs::remove_all(parent / ".out.tensorshard-partial");
  const OutputFolder second(parent / "out");
  CHECK(!first->is_intact());
  check_fails<ts::FileError>([&] { first->begin(); }, {"another job"});
  first.reset();
  CHECK(second.is_intact());
}

TEST_CASE("an output that is a bind mount is refused at once" * doctest::test_suite("mount") * doctest::skip()) {
  if (!support::may_mount()) return;
  const ScratchFolder parent;
  for (const char* name : {"real", "out"}) fs::create_directory(parent / name);
  CHECK(support::refused_in_child("mount point", [&] {
    support::mount_privately(parent / "real", parent / "out", nullptr, MS_BIND);
    const OutputFolder folder(parent / "out");
  }));
}

TEST_CASE("a private output stays private") {
  const ScratchFolder parent;
  fs::create_directory(parent / "out");
  fs::permissions(parent / "out", fs::perms::owner_all);
  publish(parent / "out", "first");
  CHECK(fs::status(parent / "out").permissions() == fs::perms::owner_all);
}

TEST_CASE("an output that a killed writer had moved aside comes back") {
  const ScratchFolder parent;
  publish(parent / "out", "first");
  fs::create_directories(parent / ".out.tensorshard-partial/new/stale");
  fs::rename(parent / "out", parent / ".out.tensorshard-partial/old");
  SUBCASE("into an empty place") {}
  SUBCASE("in place of an empty folder") { fs::create_directory(parent / "out"); }
  SUBCASE("in place of one that was only looked at") {
    fs::create_directory(parent / "out");
    support::write_file(parent / "out/.DS_Store", "");
  }
  CHECK(list_folder(OutputFolder(parent / "out").path()).empty());
  CHECK(support::read_file(parent / "out/first") == "first");
}
