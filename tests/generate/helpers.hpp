// This folder is the one that instantiates the public templates, so it keeps to few families and one dtype.
#pragma once

#include <string>
#include <vector>

#include "support/errors.hpp"
#include "support/llama_folder.hpp"
#include "support/threads.hpp"
#include "tensorshard/generate/generate.hpp"
#include "tensorshard/models/llama.hpp"
#include "tensorshard/runtime/model.hpp"

namespace generate_test {

namespace ts = tensorshard;
using std::size_t;
using support::BigramFolder;
using support::check_fails;
using ts::FinishReason;
using ts::models::Llama;
using Ids = std::vector<ts::TokenId>;
using Prompts = std::vector<Ids>;
using Strings = std::vector<std::string>;
using ShmModel = ts::Model<Llama, ts::f32, ts::comm::Shm>;

inline const ts::Options one_thread{.ranks = 1, .threads = 1};

inline ts::Engine open(const std::filesystem::path& folder) { return ts::load<ts::f32, Llama>(folder, one_thread); }

}  // namespace generate_test
