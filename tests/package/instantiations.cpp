// For `./run headers`, which links this and never runs it. Templates show their warnings, and what they need of Highway
// and xsimd, only when they are instantiated: here one format of floats and one of integers, on each SIMD policy.
#include <filesystem>
#include <vector>

#include "tensorshard/simd/highway.hpp"
#include "tensorshard/simd/xsimd.hpp"
#include "tensorshard/tensorshard.hpp"
#include "tensorshard/train/train.hpp"

namespace ts = tensorshard;

template <class Simd>
void use(const std::filesystem::path& folder) {
  const ts::Model<ts::models::All, ts::bf16, ts::comm::Single, Simd> floats{folder};
  const ts::Model<ts::models::All, ts::int4, ts::comm::Single, Simd> integers{folder};
  ts::train<ts::models::Llama, ts::bf16, Simd>(folder, std::vector<std::vector<ts::TokenId>>{}, "run");
}

int main() {
  use<ts::simd::Highway>("model");
  use<ts::simd::Xsimd>("model");
}
