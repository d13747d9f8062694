// What the manual's C++ blocks use without declaring it. A name that means something else on one page goes into that
// page's namespace. Nothing here is defined, because the blocks are compiled and not linked.
#pragma once

#include <cstdio>
#include <filesystem>
#include <functional>
#include <iostream>
#include <thread>
#include <vector>

#include "tensorshard/comm/hybrid.hpp"
#include "tensorshard/tensorshard.hpp"
#include "tensorshard/text/hub.hpp"
#include "tensorshard/text/pipeline.hpp"
#include "tensorshard/text/text_encoder.hpp"
#include "tensorshard/train/optimizers.hpp"
#include "tensorshard/train/train.hpp"

namespace docs {

namespace ts = tensorshard;

extern std::filesystem::path folder;
extern ts::comm::Hybrid world;
extern ts::Engine engine;
extern ts::Sequence sequence;
extern std::vector<ts::TokenId> ids, generated;
extern ts::Pipeline<ts::models::Llama, ts::int8> llm;
extern ts::Tokenizer tokenizer;
extern ts::GenerateOptions options;
extern std::function<void(const ts::Token&)> on_token;

namespace page_optimizers {

extern std::size_t count;
extern double learning_rate;

}  // namespace page_optimizers
}  // namespace docs
