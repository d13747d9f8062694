#include "compiled/training.hpp"

#include "compiled/catalog.hpp"
#include "compiled/families.hpp"
#include "tensorshard/train/student.hpp"
#include "tensorshard/train/train.hpp"

namespace compiled {

namespace ts = tensorshard;
namespace training = ts::detail::training;

const training::Kernels& training_kernels() { return training::dispatched_kernels(); }

std::filesystem::path model_files_of(const std::filesystem::path& model) { return training::model_files_of(model); }

std::size_t train(const std::filesystem::path& model, std::string_view dtype,
                  std::span<const std::vector<ts::TokenId>> sequences, const std::filesystem::path& output,
                  const ts::TrainOptions& options, ts::detail::Group* world) {
  return training::start_job(families(), training_kernels(), kernels(dtype), model, sequences, output, options,
                             world != nullptr ? ts::detail::erase(*world).get() : nullptr);
}

}  // namespace compiled
