#include <random>

#include "checkpoint/helpers.hpp"

using namespace checkpoint_support;
using namespace std::string_literals;

namespace {

fs::path torch_fixture(const std::string& name) { return support::data_folder() / "checkpoint" / name; }

struct TorchFolder : ScratchFolder {
  [[nodiscard]] std::unique_ptr<Checkpoint> open(const std::string& bytes) const {
    fs::remove(path() / "pytorch_model.bin");  // Truncating would make some file systems flush.
    support::write_file(path() / "pytorch_model.bin", bytes);
    return ts::detail::open_checkpoint(path());
  }

  void check_refused(const std::string& bytes, std::string_view mention) const {
    check_fails<ts::Error>([&] { return open(bytes); }, {"pytorch_model.bin", mention});
  }
};

}  // namespace

TEST_CASE_FIXTURE(TorchFolder, "PyTorch files give the values that PyTorch gives, views included") {
  const auto expected = safetensors_at(torch_fixture("expected.safetensors"));
  const auto stored = safetensors_at(torch_fixture("types.safetensors"));
  for (const std::string name : {"zip.bin", "zip64.bin", "nested.bin", "legacy.bin"}) {
    CAPTURE(name);
    const auto checkpoint = open(support::read_file(torch_fixture(name)));
    CHECK(checkpoint->tensors().size() == expected.tensors().size() - (name == "legacy.bin" ? 5 : 0));
    for (const auto& [tensor, info] : checkpoint->tensors()) {
      check_same_tensor(*checkpoint, expected, tensor);
      CHECK(info.type == stored.info(tensor).type);
      CHECK(bytes_of(*checkpoint, tensor) == bytes_of(stored, tensor));
    }
  }
}

TEST_CASE_FIXTURE(TorchFolder, "PyTorch shards are found by their index") {
  fs::copy(torch_fixture("zip.bin"), path() / "a.bin");
  fs::copy(torch_fixture("legacy.bin"), path() / "b.pt");
  support::write_file(path() / "pytorch_model.bin.index.json", R"({"weight_map":{"base":"a.bin","window":"b.pt"}})");
  const auto checkpoint = ts::detail::open_checkpoint(path());
  CHECK(checkpoint->tensors().size() == 2);
  CHECK(checkpoint->info("window").file == path() / "b.pt");
  check_same_tensor(*checkpoint, safetensors_at(torch_fixture("expected.safetensors")), "window");
}

TEST_CASE_FIXTURE(TorchFolder, "a damaged PyTorch file is refused when it is opened") {
  check_refused(lfs_pointer, "git-lfs pointer");
  check_refused("", "not a PyTorch file");
  check_refused(support::read_file(torch_fixture("deflated.bin")), "compressed");
  for (const char* name : {"zip.bin", "legacy.bin"}) {
    std::string bytes = support::read_file(torch_fixture(name));
    check_refused(bytes.substr(0, bytes.size() - 1), "cut short");
    bytes[bytes.find("K\x06K\x0A\x86") + 1] = 7;  // The shape (6, 10).
    check_refused(bytes, "within its storage");
  }
  std::string bytes = support::read_file(torch_fixture("zip.bin"));
  check_refused(bytes.replace(bytes.find("little"), 3, "big"), "big-endian");
}

TEST_CASE_FIXTURE(TorchFolder, "a call in a pickle is recorded and not made") {
  const std::string target = (path() / "made").string();
  support::write_file(path() / "pickle",
                      "\x80\x02"
                      "cos\nmkdir\n\x8C"s +
                          static_cast<char>(target.size()) + target + "\x85R.");
  const ts::detail::File file(path() / "pickle");
  ts::detail::Unpickler pickle(file, 0, file.size());
  const ts::detail::PythonValue call = pickle.load();
  CHECK(call.calls("os.mkdir"));
  CHECK(call.at(0).text() == target);
  CHECK_FALSE(fs::exists(target));
}

TEST_CASE_FIXTURE(TorchFolder, "a pickle's depth and size are limited") {
  check_refused("\x80\x02" + std::string(2000, '('), "nested levels");
  check_refused("\x80\x02Nr\xFF\xFF\xFF\x7F.", "objects");
  check_refused("\x80\x02X\xFF\xFF\xFF\x7F.", "cut short");
  check_refused("\x80\x02h\x05.", "never made");
  check_refused("\x80\x02\xFF", "opcode 255");
  check_refused("\x80\x02N" + std::string(200'000, '\x85') + ".",
                "magic number");  // Deep, and freed without recursion.
  std::string repeated = "\x80\x02(" + std::string(10'000, 'N') + "tq\x01";
  for (int i = 0; i < 1000; ++i) repeated += "h\x01Q";
  check_refused(repeated, "objects");
}

TEST_CASE_FIXTURE(TorchFolder, "a PyTorch file with random damage is read or refused, and nothing worse") {
  std::mt19937 random(1);
  for (const char* name : {"zip64.bin", "nested.bin", "legacy.bin"}) {
    const std::string whole = support::read_file(torch_fixture(name));
    size_t refused = 0;
    for (int trial = 0; trial < 300; ++trial) {
      std::string bytes = whole;
      for (int i = 0; i < 2; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());
      try {
        const auto checkpoint = open(bytes);
        for (const auto& [tensor, info] : checkpoint->tensors()) {
          if (info.elements() < 100'000) bytes_of(*checkpoint, tensor);
        }
      } catch (const ts::Error&) {
        ++refused;
      }
    }
    CHECK(refused > 30);
  }
}
