// libFuzzer's entry points. An input is a folder packed into one string; it is unpacked in memory-backed storage.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "fuzz/mutator.hpp"
#include "support/files.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/listed_file.hpp"

namespace fuzz {
namespace {

Target the_target;
Mutator mutator;

std::string pack(const Folder& folder) {
  std::string packed;
  for (const auto& [name, contents] : folder) {
    packed += concat(little_endian(name.size(), 4), name, little_endian(contents.size(), 4), contents);
  }
  return packed;
}

Folder unpack(const std::uint8_t* data, size_t size) {
  std::string_view rest(reinterpret_cast<const char*>(data), size);
  const auto take = [&] {
    const size_t length = number_at(rest, 0, 4);
    const std::string_view part = rest.substr(std::min<size_t>(4, rest.size()), length);
    rest.remove_prefix(std::min(4 + length, rest.size()));
    return std::string(part);
  };
  Folder folder;
  while (!rest.empty()) {
    const std::string name = take(), contents = take();
    if (tensorshard::detail::stays_inside(name)) folder[name] = contents;
  }
  return folder;
}

/// Touches only the files that differ from those of the last input, which is usually one.
const fs::path& lay_out(Folder folder) {
  static const support::ScratchFolder scratch;
  static Folder present;
  if (!std::ranges::equal(std::views::keys(folder), std::views::keys(present))) {
    for (const std::string& name : tensorshard::detail::list_folder(scratch.path())) fs::remove_all(scratch / name);
    present.clear();
  }
  for (const auto& [name, contents] : folder) {
    if (present.contains(name) && present[name] == contents) continue;
    if (present.empty() || name.find('/') != std::string::npos) fs::create_directories((scratch / name).parent_path());
    support::write_file(scratch / name, contents);
  }
  present = std::move(folder);
  return scratch.path();
}

}  // namespace

bool set_target(Target target) noexcept {
  the_target = target;
  return true;
}

std::string sample_file(const fs::path& name) { return support::read_file(support::data_folder() / name); }

std::vector<std::string> sample_names(const fs::path& folder) {
  return tensorshard::detail::list_folder(support::data_folder() / folder);
}

Folder sample_folder(const fs::path& name) {
  const fs::path root = support::data_folder() / name;
  Folder folder;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(root)) {
    const std::string relative = file.path().lexically_relative(root);
    const bool is_result = relative.starts_with("expected.") || relative == "later.json";
    if (file.is_regular_file() && !is_result) folder[relative] = support::read_file(file.path());
  }
  return folder;
}

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "not true: %s\n", what);
  std::abort();
}

/// libFuzzer leaves options with two hyphens to us: --seeds=FOLDER writes the seeds there.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const std::vector<Folder> seeds = the_target.seeds();
  for (const Folder& seed : seeds) mutator.learn_from(seed);
  for (const std::string_view argument : std::span(*arguments, static_cast<size_t>(*count))) {
    const fs::path value = argument.substr(argument.find('=') + 1);
    for (size_t index = 0; argument.starts_with("--seeds=") && index < seeds.size(); ++index) {
      support::write_file(value / concat("seed-", index), pack(seeds[index]));
    }
    if (!argument.starts_with("-dict=")) continue;
    std::ifstream dictionary(value);
    for (std::string line; std::getline(dictionary, line);) mutator.learn_word(line.substr(1, line.size() - 2));
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(std::uint8_t* data, size_t size, size_t most, unsigned seed) {
  Folder folder = unpack(data, size);
  mutator.mutate(folder, seed);
  const std::string packed = pack(folder);
  if (packed.size() > most) return size;
  return packed.copy(reinterpret_cast<char*>(data), most);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  const fs::path& folder = lay_out(unpack(data, size));
  try {
    the_target.run(folder);
  } catch (const tensorshard::Error& refusal) {
    require(*refusal.what() != '\0', "a refusal gives its reason");
  }
  return 0;
}

}  // namespace fuzz
