// Changes one file of a folder, mostly in ways that keep its syntax, lengths and checksum right, so that the change
// reaches the code behind them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/file_bytes.hpp"
#include "fuzz/target.hpp"

extern "C" size_t LLVMFuzzerMutate(std::uint8_t* data, size_t size, size_t most);

namespace fuzz {

using file_bytes::concat;
using file_bytes::little_endian;

/// Zero past the end.
inline std::uint64_t number_at(std::string_view bytes, size_t offset, size_t width) {
  std::uint64_t number = 0;
  if (offset <= bytes.size() && width <= bytes.size() - offset) std::memcpy(&number, &bytes[offset], width);
  return number;
}

/// Each instruction of a pickle with its argument. Whatever does not parse is the last.
inline std::vector<std::string> pickle_instructions(std::string_view pickle) {
  std::vector<std::string> instructions;
  while (!pickle.empty()) {
    const auto is_in = [&](std::string_view opcodes) { return opcodes.find(pickle[0]) != std::string_view::npos; };
    size_t length = is_in("\x80qhK") ? 2 : is_in("M") ? 3 : is_in("rjJ") ? 5 : is_in("G\x95") ? 9 : 1;
    if (is_in("\x8A\x8CUC")) length = 2 + number_at(pickle, 1, 1);
    if (is_in("XTB")) length = 5 + number_at(pickle, 1, 4);
    if (is_in("c")) length = std::min(pickle.find('\n', pickle.find('\n') + 1), pickle.size()) + 1;
    instructions.emplace_back(pickle.substr(0, length));
    pickle.remove_prefix(instructions.back().size());
  }
  return instructions;
}

/// Empty for an archive that is damaged or needs ZIP64.
inline file_bytes::ZipMembers zip_members(std::string_view archive) {
  file_bytes::ZipMembers members;
  const size_t end = archive.rfind("PK\5\6");
  size_t at = end == std::string_view::npos ? archive.size() : number_at(archive, end + 16, 4);
  while (at + 46 <= archive.size() && archive.substr(at).starts_with("PK\1\2")) {
    const size_t name_bytes = number_at(archive, at + 28, 2), header = number_at(archive, at + 42, 4);
    const size_t start = header + 30 + number_at(archive, header + 26, 2) + number_at(archive, header + 28, 2);
    if (start > archive.size()) return {};
    members.emplace_back(archive.substr(at + 46, name_bytes), archive.substr(start, number_at(archive, at + 24, 4)));
    at += 46 + name_bytes + number_at(archive, at + 30, 2) + number_at(archive, at + 32, 2);
  }
  return members;
}

class Mutator {
 public:
  void learn_word(std::string word) { words_.push_back(std::move(word)); }

  /// Collects the small members of JSON files, to graft them into others.
  void learn_from(const Folder& seed) {
    for (const auto& [name, contents] : seed) {
      if (name.ends_with(".json")) collect_members(Json::parse(contents, nullptr, false));
    }
  }

  void mutate(Folder& folder, unsigned seed) {
    random_.seed(seed);
    if (folder.empty()) return;
    auto file = any_of(folder);
    // A manifest is one file among many, but has more syntax than all of them.
    for (int tries = 0; tries < 2 && !file->first.ends_with(".json") && one_in(2); ++tries) file = any_of(folder);
    auto& [name, contents] = *file;
    if (one_in(100)) {
      folder.erase(file);
    } else if (one_in(100)) {
      contents = any_of(folder)->second;
    } else if (one_in(8) || !mutate_structure(name, contents)) {
      mutate_bytes(contents);
    }
  }

 private:
  using Json = nlohmann::json;

  size_t below(size_t bound) { return random_() % bound; }
  bool one_in(size_t odds) { return below(odds) == 0; }

  template <class Items>
  auto any_of(Items& items) -> decltype(items.begin()) {
    return std::next(items.begin(), static_cast<std::ptrdiff_t>(below(items.size())));
  }

  void collect_members(const Json& value) {
    if (!value.is_structured() || value.size() > 64) return;
    for (auto member = value.begin(); member != value.end(); ++member) {
      if (value.is_object() && member->size() <= 16) members_.emplace_back(member.key(), *member);
      collect_members(*member);
    }
  }

  void mutate_bytes(std::string& bytes) {
    const size_t size = bytes.size();
    bytes.resize(std::max<size_t>(size + (one_in(2) ? 64 : 0), 1));  // Half the time offsets stay right.
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
  }

  /// Near the old one, small, or near a power of two.
  std::uint64_t another_number(std::uint64_t old) {
    const std::array choices{old + below(5) - 2, old * 2, old / 2, below(5), (size_t{1} << below(64)) + below(3) - 1};
    return *any_of(choices);
  }

  std::string another_text(std::string old) {
    if (!words_.empty() && one_in(2)) return (one_in(4) ? old : "") + *any_of(words_);
    if (one_in(4)) return old.insert(below(old.size() + 1), 1, *any_of(pattern_syntax));
    if (one_in(8) && old.size() < 4096) return old + old;
    mutate_bytes(old);
    return old;
  }

  bool mutate_structure(const std::string& name, std::string& contents) {
    if (name.ends_with(".json")) return mutate_json_text(contents, name == "tensorshard.json");
    if (name.ends_with(".safetensors")) return mutate_safetensors(contents);
    if (name.ends_with(".model")) return mutate_message(contents);
    if (contents.starts_with("\x80")) return mutate_pickle(contents);
    file_bytes::ZipMembers members = zip_members(contents);
    if (members.empty()) return false;
    one_in(10) ? mutate_bytes(any_of(members)->second) : void(mutate_pickle(members[0].second));  // data.pkl is first.
    contents = file_bytes::zip(members);
    return true;
  }

  bool mutate_json_text(std::string& text, bool is_signed = false) {
    Json root = Json::parse(text, nullptr, false);
    if (!root.is_object()) return false;
    if (is_signed) root.erase("checksum");
    mutate_within(root);
    text = root.dump(-1, ' ', false, Json::error_handler_t::ignore);
    if (is_signed) text = file_bytes::signed_manifest(text);
    return true;
  }

  /// Walks down at random, so that a vocabulary gets no more attention than any other member.
  void mutate_within(Json& parent) {
    if (!parent.empty() && !one_in(5)) {
      const auto child = any_of(parent);
      if (one_in(12)) return void(parent.erase(child));
      if (child->is_structured() && !one_in(10)) return mutate_within(*child);
      *child = another_value(*child);
    } else if (parent.is_array()) {
      const Json item = parent.empty() || one_in(3) ? another_value({}) : *any_of(parent);
      parent.insert(parent.end(), one_in(4) ? 1 + below(40) : 1, item);
    } else if (!members_.empty() && one_in(2)) {
      const auto& [key, value] = *any_of(members_);
      parent[key] = value;
    } else {
      const Json value = parent.empty() || one_in(2) ? another_value({}) : *any_of(parent);
      parent[another_text("")] = value;
    }
  }

  Json another_value(const Json& old) {
    if (!one_in(4)) {
      if (old.is_number_integer()) return another_number(old.get<std::uint64_t>());
      if (old.is_string()) return another_text(old.get<std::string>());
      if (old.is_boolean()) return !old.get<bool>();
    }
    if (!members_.empty() && one_in(3)) return any_of(members_)->second;
    if (one_in(3)) return one_in(2) ? Json(another_number(0)) : Json(another_text(""));
    static const Json odd =
        Json::parse(R"([null, true, false, -1, 0.5, -0.0, 1e-300, 1e30, 1e308, -1e308, "", [], {}])");
    return *any_of(odd);
  }

  bool mutate_safetensors(std::string& contents) {
    const size_t length = number_at(contents, 0, 8);
    if (contents.size() < 8 || length > contents.size() - 8) return false;
    std::string header = contents.substr(8, length);
    if (!mutate_json_text(header)) return false;
    contents = file_bytes::safetensors(header, std::string_view(contents).substr(8 + length));
    return true;
  }

  bool mutate_pickle(std::string& pickle) {
    std::vector<std::string> all = pickle_instructions(pickle);
    if (all.empty()) return false;
    const auto is_value = [](const std::string& code) { return code.find_first_of("KMJXNhc)]}\x88\x89\x8A") == 0; };
    auto chosen = any_of(all);
    for (int tries = 0; tries < 4 && !is_value(*chosen); ++tries) chosen = any_of(all);
    std::string& code = *chosen;
    if (one_in(8)) {
      code = one_in(2) ? "" : code + *any_of(all);
    } else if (code.find_first_of("KMJ\x8A") == 0 && !one_in(4)) {
      code = file_bytes::pickled(another_number(number_at(code, code[0] == '\x8A' ? 2 : 1, 1)));
    } else if (code[0] == 'X' && code.size() >= 5 && !one_in(4)) {
      code = file_bytes::pickled(another_text(code.substr(5)));
    } else {
      for (int tries = 0; tries < 8 && !is_value(code = *any_of(all));) ++tries;
    }
    pickle.clear();
    for (const std::string& instruction : all) pickle += instruction;
    return true;
  }

  /// A SentencePiece model is a list of Protocol Buffers messages, of which the last two hold all the settings.
  bool mutate_message(std::string& model) {
    std::vector<std::pair<char, std::string>> fields;
    for (size_t at = 0; at + 2 <= model.size();) {
      const char tag = model[at++];
      size_t length = number_at(model, at++, 1);
      if (length >= 0x80) length += (number_at(model, at++, 1) - 1) << 7U;
      if (at > model.size() || length > model.size() - at) return false;
      fields.emplace_back(tag, model.substr(std::exchange(at, at + length), length));
    }
    if (fields.size() < 2) return false;
    std::string& message = (one_in(2) ? fields.end() - (one_in(2) ? 1 : 2) : any_of(fields))->second;
    if (one_in(3)) {
      message += file_bytes::varint((1 + below(one_in(2) ? 5 : 50)) * 8) + file_bytes::varint(below(8));
    } else {
      mutate_bytes(message);
    }
    model.clear();
    for (const auto& [tag, bytes] : fields) model += concat(tag, file_bytes::varint(bytes.size()), bytes);
    return true;
  }

  static constexpr std::string_view pattern_syntax = "()[]|*+?^$\\.-{}#/ ";

  std::minstd_rand random_;
  std::vector<std::string> words_;
  std::vector<std::pair<std::string, Json>> members_;
};

}  // namespace fuzz
