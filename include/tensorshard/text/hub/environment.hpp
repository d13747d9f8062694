// The environment variables of huggingface_hub.
#pragma once

#include <pwd.h>

#include <algorithm>
#include <array>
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
#include "tensorshard/core/strings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

inline std::string trimmed(std::string_view text, std::string_view unwanted = " \t\r\n") {
  text.remove_prefix(std::min(text.find_first_not_of(unwanted), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(unwanted) + 1));
}

inline std::optional<std::uint64_t> leading_number(std::string_view text) {
  std::uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

/// Replaces $NAME and ${NAME} where the variable is set, as Python's `os.path.expandvars` does.
inline std::string expand_variables(std::string_view text) {
  constexpr std::string_view name_letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  std::string expanded;
  for (size_t at = text.find('$'); at != std::string_view::npos; at = text.find('$')) {
    expanded += text.substr(0, at);
    text.remove_prefix(at);
    const bool braced = text.starts_with("${") && text.find('}') != std::string_view::npos;
    const size_t end = braced ? text.find('}') + 1 : std::min(text.find_first_not_of(name_letters, 1), text.size());
    const char* value = std::getenv(std::string(braced ? text.substr(2, end - 3) : text.substr(1, end - 1)).c_str());
    expanded += value != nullptr ? std::string_view(value) : text.substr(0, end);
    text.remove_prefix(end);
  }
  return expanded += text;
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

  /// Also replaces a leading ~ or ~USER. Empty if that needs HOME and there is none.
  static std::string expand(std::string path) {
    if (path.starts_with('~')) {
      const std::string user = path.substr(1, path.find('/') - 1);
      passwd entry{}, *found = nullptr;
      std::array<char, 16384> strings{};
      if (!user.empty()) getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
      if (user.empty() && variable({"HOME"}).empty()) return "";
      if (user.empty() || found != nullptr)
        path.replace(0, user.size() + 1, found != nullptr ? std::string(found->pw_dir) : variable({"HOME"}));
    }
    return expand_variables(path);
  }

  /// Defaults to `name` within HF_HOME. Empty if there is no home at all.
  static std::filesystem::path path_variable(Names names, const char* name) {
    const std::string home = expand(variable({"HF_HOME"}, variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface"));
    return expand(variable(names, home.empty() ? "" : home + "/" + name));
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
