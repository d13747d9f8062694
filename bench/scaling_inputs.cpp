// How time and peak memory grow when an input grows tenfold: prompts through each kind of tokenizer, and the tensors
// of each kind of checkpoint. A ratio near 10 is linear, and one near 100 quadratic. Arguments pick cases by substring.
#include <malloc.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <functional>
#include <string>
#include <vector>

#include "checkpoint/file_bytes.hpp"
#include "support/files.hpp"
#include "tensorshard/checkpoint/open.hpp"
#include "tensorshard/checkpoint/sharded/writer.hpp"
#include "tensorshard/text/tokenizer.hpp"
#include "text/case_folder.hpp"

namespace scaling {

namespace fs = std::filesystem;
namespace ts = tensorshard;
using ts::detail::concat;

constexpr size_t usual_prompt_bytes = 200'000;
constexpr size_t usual_added_tokens = 5'000;
constexpr size_t usual_tensors = 5'000;

using Work = std::function<void()>;

struct Case {
  std::string name;
  /// Makes an input of `factor` times the usual size, with any files in the folder, and returns what is to be measured.
  std::function<Work(size_t factor, const fs::path& folder)> prepare;
};

double status_megabytes(const std::string& key) {
  const std::string status = support::read_file("/proc/self/status");
  return std::stod(status.substr(status.find(key) + key.size())) / 1024;
}

struct Cost {
  double milliseconds = 1e9;
  double megabytes = 0;
};

/// The least processor time of five runs, and how far the last raised the resident memory.
Cost measure(const Case& each, size_t factor) {
  const support::ScratchFolder folder;
  const Work work = each.prepare(factor, folder.path());
  Cost cost;
  for (int run = 0; run < 5; ++run) {
    malloc_trim(0);
    support::write_file("/proc/self/clear_refs", "5");  // Resets the peak.
    const double resident = status_megabytes("VmRSS:");
    const std::clock_t start = std::clock();
    work();
    cost.milliseconds = std::min(cost.milliseconds, 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    cost.megabytes = status_megabytes("VmHWM:") - resident;
  }
  return cost;
}

std::string repeated(const std::string& unit, size_t factor) {
  std::string text;
  while (text.size() < factor * usual_prompt_bytes) text += unit;
  return text;
}

void add_tokenizer_cases(std::vector<Case>& cases, const std::string& name) {
  const ts::Tokenizer tokenizer = text_test::tokenizer_of(name);
  const std::string prose = "Each rank reads only its own shard; it's 12 345 caf\u00E9s, \u5206\u7247 \U0001F600.\n";
  const std::vector<std::pair<std::string, std::string>> units{{"prose", prose},
                                                               {"one word", "rank"},
                                                               {"spaces", " "},
                                                               {"mixed blanks", " \n\t"},
                                                               {"combining marks", "\u0301\u0323"},
                                                               {"special tokens", "a </s> <|endoftext|>"}};
  for (const auto& unit : units) {
    cases.push_back({concat(name, ": ", unit.first), [=](size_t factor, const fs::path&) -> Work {
                       return [=, text = repeated(unit.second, factor) + "a"] { std::ignore = tokenizer.encode(text); };
                     }});
  }
  cases.push_back({concat(name, ": streaming decode"), [=](size_t factor, const fs::path&) -> Work {
                     return [=, ids = tokenizer.encode(repeated(prose, factor))] {
                       ts::TextStream stream(tokenizer);
                       std::string text;
                       for (const ts::TokenId id : ids) text += stream.push(id);
                     };
                   }});
}

/// Loads a tokenizer that lists each token both as added and as special, and encodes them all.
Work many_added_tokens(size_t factor, const fs::path& folder) {
  fs::copy(text_test::CaseFolder("opt").path(), folder);
  nlohmann::json added, settings;
  std::string text;
  for (size_t index = 0; index < factor * usual_added_tokens; ++index) {
    const std::string token = concat("<|reserved_", index, "|>");
    added[token] = 1000 + index;
    settings["additional_special_tokens"].push_back(token);
    text += token;
  }
  support::write_file(folder / "added_tokens.json", added.dump());
  support::write_file(folder / "tokenizer_config.json", settings.dump());
  return [=] { std::ignore = ts::Tokenizer(folder).encode(text); };
}

std::string tensor_name(size_t index) {
  return concat("model.layers.", index / 100, ".experts.", index % 100, ".weight");
}

void write_safetensors(const fs::path& file, ts::Range tensors) {
  std::vector<ts::detail::SafetensorsWriter::Entry> entries;
  for (const size_t index : ts::detail::indices(tensors)) entries.push_back({tensor_name(index), {.shape = {1}}});
  ts::detail::SafetensorsWriter writer(file, entries);
  writer.write(std::vector<std::byte>(sizeof(float) * tensors.size()));
}

void write_indexed(const fs::path& folder, size_t tensors) {
  nlohmann::json index;
  ts::detail::for_steps({0, tensors}, 100, [&](ts::Range some) {
    const std::string file = ts::detail::safetensors_format.shard_name(some.first / 100 + 1, tensors / 100);
    write_safetensors(folder / file, some);
    for (const size_t tensor : ts::detail::indices(some)) index["weight_map"][tensor_name(tensor)] = file;
  });
  support::write_file(folder / ts::detail::safetensors_format.index_name(), index.dump());
}

void write_torch(const fs::path& folder, size_t tensors) {
  std::string entries;
  for (size_t index = 0; index < tensors; ++index) {
    entries += file_bytes::pickled(tensor_name(index)) + file_bytes::pickled_tensor(concat(index));
  }
  support::write_file(folder / "pytorch_model.bin", file_bytes::torch_archive(entries, tensors));
}

void write_presharded(const fs::path& folder, size_t tensors) {
  using namespace ts::detail;
  Manifest manifest{.kind = presharded_kind, .save_id = new_save_id()};
  for (size_t index = 0; index < tensors; ++index) {
    manifest.tensors[tensor_name(index)] = {{2}, Encoding::plain(ScalarType::f32)};
    for (const size_t rank : {0U, 1U}) {
      manifest.files[rank_file_name(rank, 2)].push_back({tensor_name(index), {{rank, rank + 1}, {0, 1}}});
    }
  }
  write_sharded(manifest, folder, [](const std::string&, Block, std::byte* out) { std::fill_n(out, 4, std::byte{}); });
}

/// Opens the folder and reads from every tensor.
Case checkpoint_case(const std::string& name, void (*write)(const fs::path& folder, size_t tensors)) {
  return {name, [=](size_t factor, const fs::path& folder) -> Work {
            write(folder, factor * usual_tensors);
            return [=] {
              const auto checkpoint = ts::detail::open_checkpoint(folder);
              float value = 0;
              for (const auto& tensor : checkpoint->tensors())
                checkpoint->read(tensor.first, {{0, 1}, {0, 1}}, {&value, 1, 1, 1});
            };
          }};
}

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const char* name : {"gpt2", "qwen2", "llama2", "t5", "baichuan"}) add_tokenizer_cases(cases, name);
  cases.push_back({"added tokens", many_added_tokens});
  cases.push_back(checkpoint_case("tensors: safetensors", [](const fs::path& folder, size_t tensors) {
    write_safetensors(folder / "model.safetensors", {0, tensors});
  }));
  cases.push_back(checkpoint_case("tensors: safetensors with an index", write_indexed));
  cases.push_back(checkpoint_case("tensors: PyTorch zip", write_torch));
  cases.push_back(checkpoint_case("tensors: pre-sharded", write_presharded));
  return cases;
}

}  // namespace scaling

int main(int count, char** arguments) try {
  // Otherwise the threshold moves with what was freed, and only the smaller input would find its pages ready.
  mallopt(M_MMAP_THRESHOLD, 64 << 10);
  std::printf("%-36s %9s %9s %7s %9s %9s %7s\n", "", "1x ms", "10x ms", "ratio", "1x MiB", "10x MiB", "ratio");
  for (const scaling::Case& each : scaling::all_cases()) {
    const auto picks = [&](const char* part) { return each.name.find(part) != std::string::npos; };
    if (count > 1 && std::none_of(arguments + 1, arguments + count, picks)) continue;
    const scaling::Cost usual = scaling::measure(each, 1), large = scaling::measure(each, 10);
    std::printf("%-36s %9.1f %9.1f %7.1f %9.1f %9.1f %7.1f\n", each.name.c_str(), usual.milliseconds,
                large.milliseconds, large.milliseconds / usual.milliseconds, usual.megabytes, large.megabytes,
                large.megabytes / usual.megabytes);
    std::fflush(stdout);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
