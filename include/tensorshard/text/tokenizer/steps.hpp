// What the sections of tokenizer.json have in common.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "tensorshard/checkpoint/json.hpp"
#include "tensorshard/core/error.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/text/tokenizer/pattern.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

using Json = nlohmann::json;

/// SentencePiece's visible space, U+2581.
inline constexpr const char* metaspace = "\u2581";

[[gnu::cold]] inline Json json_of(std::string_view literal) { return parse_json(literal, "a built-in step"); }

/// Null where the key is absent.
[[gnu::noinline]] inline const Json& member(const Json& object, std::string_view key) {
  static const Json null;
  const Json* found = find_member(object, key);
  return found == nullptr ? null : *found;
}

inline const std::string& string_of(const Json& value) { return value.get_ref<const std::string&>(); }

inline std::string string_or(const Json& object, const char* key, const char* fallback = "") {
  const Json& value = member(object, key);
  if (!value.is_null() && !value.is_string()) fail<FileError>(key, " must be a string");
  return value.is_null() ? fallback : string_of(value);
}

inline bool flag_or(const Json& object, const char* key, bool fallback = false) {
  const Json& value = member(object, key);
  if (!value.is_null() && !value.is_boolean()) fail<FileError>(key, " must be true or false");
  return value.is_null() ? fallback : value.get<bool>();
}

inline size_t count_of(const Json& number) {
  if (!number.is_number_integer() || number.get<std::int64_t>() < 0) fail<FileError>(number.dump(), " is not a count");
  return number.get<size_t>();
}

using StepVisitor = FunctionRef<void(const std::string& type, const Json& step)>;

inline void flatten_steps(const Json& section, const char* list, StepVisitor visit) {
  if (section.is_null()) return;
  const std::string& type = string_of(section.at("type"));
  if (type != "Sequence") return visit(type, section);
  for (const Json& step : section.at(list)) flatten_steps(step, list, visit);  // read_json bounds the depth.
}

/// Visits a section's steps in order, with sequences, whose members are under `list`, flattened.
inline void for_each_step(const Json& section, const char* list, StepVisitor visit) {
  size_t steps = 0;
  flatten_steps(section, list, [&](const std::string& type, const Json& step) {
    require_within(++steps, max_steps_in_section, list);
    visit(type, step);
  });
}

[[noreturn]] inline void refuse_step(std::string_view section, std::string_view what) {
  fail<Unsupported>("the ", section, " ", what, " is not implemented; pass token ids instead of text");
}

inline Pattern pattern_of(const Json& step) {
  const Json& pattern = step.at("pattern");
  const Json& literal = member(pattern, "String");
  return literal.is_null() ? Pattern::regex(string_of(pattern.at("Regex")), Pattern::Source::file)
                           : Pattern::literal(string_of(literal), Pattern::Source::file);
}

/// What a Metaspace step puts for a space.
inline std::string visible_space_of(const Json& step) {
  std::string space = string_or(step, "replacement", metaspace);
  if (space.empty() || first_character(space) != space)
    fail<FileError>("Metaspace's replacement must be one character");
  return space;
}

/// Which stretches of text between added tokens a Metaspace step starts with a space.
enum class Prepend : unsigned char { never, first, always };

inline Prepend prepend_scheme_of(const Json& step) {
  const std::string scheme = string_or(step, "prepend_scheme", "always");
  if (scheme == "never" || !flag_or(step, "add_prefix_space", true)) return Prepend::never;
  if (scheme != "first" && scheme != "always") refuse_step("prepend_scheme", scheme);
  return scheme == "first" ? Prepend::first : Prepend::always;
}

/// Runs code that interprets a file's contents, and names the file in whatever goes wrong.
inline void interpreting(const std::filesystem::path& file, FunctionRef<void()> interpret) {
  try {
    interpret();
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail<FileError>(file, " is malformed: ", reason.substr(reason.find(' ') + 1));
  } catch (const FileError& error) {
    fail<FileError>(file, " is malformed: ", error.what());
  } catch (const Unsupported& error) {
    fail<Unsupported>(file, ": ", error.what());
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
