// Uses every component, so that it builds only if each target brings its headers and libraries. It is not run.
#include <tensorshard/comm/hybrid.hpp>
#include <tensorshard/core/eigen.hpp>
#include <tensorshard/device/opencl.hpp>
#include <tensorshard/text/hub.hpp>
#include <tensorshard/text/tokenizer.hpp>
#include <tensorshard/train/optimizers.hpp>
#include <vector>

namespace ts = tensorshard;

int main(int /*count*/, char** arguments) {
  const ts::comm::MpiSession session;
  const ts::Tokenizer tokenizer{ts::download(arguments[1])};
  std::vector<float> weights(tokenizer.encode(arguments[2]).size());
  const ts::AdamW optimizer{weights};
  const ts::Options options{.device = ts::opencl()};
  return static_cast<int>(ts::as_eigen(ts::MatrixView<const float>{}).size());
}
