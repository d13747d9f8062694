// Training of any family, with the dtype chosen at run time.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "tensorshard/comm/group.hpp"
#include "tensorshard/train/kernels/kernels.hpp"
#include "tensorshard/train/options.hpp"

namespace compiled {

const tensorshard::detail::training::Kernels& training_kernels();

/// The folder with the config and the tokenizer of a model, or of a save of DeepSpeed's.
std::filesystem::path model_files_of(const std::filesystem::path& model);

/// As `tensorshard::train`. With a `world`, this is one of its ranks.
std::size_t train(const std::filesystem::path& model, std::string_view dtype,
                  std::span<const std::vector<tensorshard::TokenId>> sequences, const std::filesystem::path& output,
                  const tensorshard::TrainOptions& options, tensorshard::detail::Group* world = nullptr);

}  // namespace compiled
