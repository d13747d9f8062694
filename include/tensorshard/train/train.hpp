// Fine-tuning a model, where the four policies meet. docs/training.md is the manual.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "tensorshard/comm/erase.hpp"
#include "tensorshard/layers/family.hpp"
#include "tensorshard/simd/default.hpp"
#include "tensorshard/train/kernels/instances.hpp"
#include "tensorshard/train/options.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail::training {

size_t start_job(const std::vector<Family>& families, const Kernels& kernels, const detail::Kernels& dtype,
                 const std::filesystem::path& model, std::span<const std::vector<TokenId>> data,
                 const std::filesystem::path& output, const TrainOptions& options, Exchange* world);

template <class Families, class Dtype, class Simd>
size_t start(const std::filesystem::path& model, std::span<const std::vector<TokenId>> data,
             const std::filesystem::path& output, const TrainOptions& options, Exchange* world) {
  return start_job(families_of<Families>(), kernels_of<Simd>(), detail::kernels_of<Dtype, Simd>(), model, data, output,
                   options, world);
}

}  // namespace detail::training

/// For `TrainOptions::teacher`, in another dtype than the run's.
template <class Dtype, class Simd = simd::Default>
TeacherOptions teacher_model(const std::filesystem::path& folder) {
  return {.folder = folder, .kernels = &detail::kernels_of<Dtype, Simd>()};
}

/// Trains `model` to predict each token of `sequences` from those before it, with all ranks in this process. Leaves a
/// checkpoint in `output`, and returns the steps that it holds. A `Dtype` other than f32 or bf16 is for LoRA's base.
template <class Family, class Dtype = f32, class Simd = simd::Default>
size_t train(const std::filesystem::path& model, std::span<const std::vector<TokenId>> sequences,
             const std::filesystem::path& output, const TrainOptions& options = {}) {
  return detail::training::start<Family, Dtype, Simd>(model, sequences, output, options, nullptr);
}

/// The same as one rank of `world`. Every rank passes all the sequences, and the same options.
template <class Family, class Dtype = f32, class Simd = simd::Default, comm::Collective C>
size_t train(const std::filesystem::path& model, std::span<const std::vector<TokenId>> sequences,
             const std::filesystem::path& output, C& world, const TrainOptions& options = {}) {
  return detail::training::start<Family, Dtype, Simd>(model, sequences, output, options, detail::erase(world).get());
}

}}  // namespace tensorshard::TENSORSHARD_TARGET

#ifndef TENSORSHARD_COMPILED
#include "tensorshard/train/train_impl.hpp"
#endif
