// Published models, from the network or the Hugging Face cache.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "support/skip.hpp"
#include "tensorshard/text/hub.hpp"

namespace support {

/// Skips if the hub does not deliver. A file that arrives with the wrong hash is a failure, as is any other error.
inline std::optional<std::filesystem::path> download_or_skip(const std::string& name,
                                                             const tensorshard::HubOptions& options = {}) {
  try {
    return tensorshard::download(name, options);
  } catch (const tensorshard::CommunicationError& error) {
    const std::string message = error.what();
    if (message.find("with a hash other than") != std::string::npos) throw;
    skip(message);
    return std::nullopt;
  }
}

}  // namespace support
