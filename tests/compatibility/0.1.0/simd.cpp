// Both SIMD policies in one program, each on whole models.
#include "helpers.hpp"
#include "tensorshard/convert/shard.hpp"
#include "tensorshard/simd/highway.hpp"
#include "tensorshard/simd/xsimd.hpp"

namespace release_0_1_0 {

template <class Dtype, class Simd>
using ModelOn = ts::Model<ts::models::All, Dtype, ts::comm::Single, Simd>;

#ifdef TENSORSHARD_USE_XSIMD
static_assert(std::is_same_v<ts::simd::Default, ts::simd::Xsimd>);
#else
static_assert(std::is_same_v<ts::simd::Default, ts::simd::Highway>);
#endif

TEST_CASE_TEMPLATE("a SIMD policy runs models", Simd, ts::simd::Highway, ts::simd::Xsimd) {
  for (const std::string name : {"llama", "gpt2", "falcon-rw", "qwen2-moe", "t5", "yuan"}) {
    CAPTURE(name);
    const fs::path folder = sample_folder(name);
    CHECK(error_of(ModelOn<ts::f32, Simd>{folder, on_ranks(1)}, sample(name)) < f32_error);

    // Against the dequantised weights, only the rounding of activations is left. It may flip a router in a few rows.
    const ScratchFolder scratch;
    ts::shard<ts::int4, ts::models::All>(folder, scratch / "int4", on_ranks(1));
    ts::Engine dequantized = ts::load<ts::f32, ts::models::All>(scratch / "int4", on_ranks(1));
    support::Sample rounded = sample(name);
    ts::Sequence first = dequantized.new_sequence(rounded.source);
    const ts::MatrixView<const float> logits = dequantized.forward(first, rounded.ids, ts::Rows::all);
    for (size_t row = 0; row < logits.rows; ++row)
      std::ranges::copy(logits[row], &rounded.logits[row * logits.columns]);

    ModelOn<ts::int4, Simd> quantized{folder, on_ranks(1)};
    ts::Sequence second = quantized.new_sequence(rounded.source);
    const std::vector<double> errors = rounded.errors(quantized.forward(second, rounded.ids, ts::Rows::all));
    CHECK(errors[errors.size() * 3 / 4] < 0.05);
  }
}

}  // namespace release_0_1_0
