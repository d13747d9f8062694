// Models by name from the Hugging Face hub, into the cache that transformers uses. Link `tensorshard::hub`.
#pragma once

#include <filesystem>
#include <string_view>

#include "tensorshard/core/error.hpp"
#include "tensorshard/text/hub/options.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// Returns the folder of a model such as "openai-community/gpt2", having fetched what it lacks. Without the hub, it
/// returns what the cache has. Any number of threads and processes may call it at once.
/// With a tag, as in "owner/model-GGUF:Q4_K_M", it fetches and returns only that GGUF file.
std::filesystem::path download(std::string_view name, const HubOptions& options = {});

}}  // namespace tensorshard::TENSORSHARD_TARGET

#ifndef TENSORSHARD_COMPILED_HUB
#include "tensorshard/text/hub_impl.hpp"
#endif
