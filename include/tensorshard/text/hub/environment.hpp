// The environment variables of huggingface_hub.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "tensorshard/checkpoint/file.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/listed_file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

inline std::string trimmed(std::string_view text, std::string_view unwanted = " \t\r\n") {
  text.remove_prefix(std::min(text.find_first_not_of(unwanted), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(unwanted) + 1));
}

inline std::string ascii_lowercase(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return text;
}

inline std::optional<std::uint64_t> leading_number(std::string_view text) {
  std::uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

struct Environment {
  std::string endpoint = trimmed(variable({"HF_ENDPOINT"}, "https://huggingface.co"), "/ ");
  std::filesystem::path cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, "hub");
  std::string token = flag({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}) ? "" : read_token();
  bool offline = flag({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  std::string certificate_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  std::string certificate_folder = variable({"SSL_CERT_DIR"});
  /// How long a connection may stay silent.
  long timeout_seconds = static_cast<long>(
      std::clamp<std::uint64_t>(leading_number(variable({"HF_HUB_DOWNLOAD_TIMEOUT"})).value_or(15), 1, 86400));

 private:
  using Names = std::initializer_list<const char*>;

  /// The first that is set and not empty.
  static std::string variable(Names names, const std::string& fallback = "") {
    for (const char* name : names) {
      if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
    }
    return fallback;
  }

  static bool flag(Names names) {
    const std::string value = ascii_lowercase(variable(names));
    return value == "1" || value == "on" || value == "yes" || value == "true";
  }

  /// Defaults to `name` within HF_HOME. Empty if there is no home at all.
  static std::filesystem::path path_variable(Names names, const char* name) {
    const std::string home = variable({"HF_HOME"}, variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
    const std::string path = variable(names, home + "/" + name);
    if (!path.starts_with("~/")) return path;
    return variable({"HOME"}).empty() ? "" : variable({"HOME"}) + path.substr(1);
  }

  static std::string read_token() {
    const std::filesystem::path file = path_variable({"HF_TOKEN_PATH"}, "token");
    std::string found = trimmed(variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}));
    if (found.empty() && is_file(file) && access(file.c_str(), R_OK) == 0) found = trimmed(read_file(file));
    if (has_control_character(found))
      fail<InvalidArgument>("the token in HF_TOKEN or ", file, " is more than one line");
    return found;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
