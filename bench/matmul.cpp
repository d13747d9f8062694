// The matmul kernels, on the widest matrices of a 1.1B Llama. Like a model's weights, they come from memory.
#include "ceilings.hpp"
#include "compiled/catalog.hpp"
#include "tensorshard/kernels/matrix_unit.hpp"

namespace bench { namespace {

void matmul(benchmark::State& state, std::string_view dtype) {
  td::start_matrix_unit(compiled::kernels(dtype));
  const td::MatmulKernel& kernel = compiled::kernels(dtype).linear.coded();
  const auto tokens = static_cast<size_t>(state.range(0)), depth = static_cast<size_t>(state.range(1));
  const size_t panels = 2048 * size_t{5632} / depth / td::panel_rows, matrices = tokens > 64 ? 3 : 40;

  const size_t panel_bytes = kernel.panel_bytes(depth);
  const td::Buffer weights(matrices * panels * panel_bytes);
  const std::vector<float> values = random_floats(td::panel_rows * depth);
  td::Spill spill;
  kernel.pack({values.data(), td::panel_rows, depth, depth}, {weights.data(), &spill});
  tile_memory(weights, panel_bytes);

  const size_t pitch = td::spread_pitch(kernel.operand_bytes(depth));
  const td::Buffer operands(tokens * pitch);
  kernel.prepare({values.data(), depth}, {0, depth}, operands.data());
  tile_memory(operands, pitch);

  const size_t outputs = panels * td::panel_rows, stride = td::spread_pitch(outputs * sizeof(float)) / sizeof(float);
  const td::Buffer out(tokens * stride * sizeof(float));
  const td::Buffer scratch(all_cores().size() * kernel.scratch_bytes(depth));
  const Cost cost{static_cast<double>(weights.size()), 2 * static_cast<double>(matrices * tokens * outputs * depth),
                  dtype};
  measure(state, cost, [&] {
    all_cores().run([&](size_t worker) {
      for (size_t matrix = 0; matrix < matrices; ++matrix) {
        kernel.multiply({.weights = weights.data() + matrix * panels * panel_bytes,
                         .depth = depth,
                         .inputs = {operands.data(), pitch, tokens},
                         .out = {out.as<float>(), tokens, outputs, stride},
                         .scratch = scratch.data() + worker * kernel.scratch_bytes(depth)},
                        td::even_part(panels, all_cores().size(), worker));
      }
    });
  });
}

void matmul_shapes(benchmark::internal::Benchmark* benchmark) {
  beside_ceiling(benchmark->ArgNames({"tokens", "depth"})->ArgsProduct({{1, 16, 512}, {2048, 5632}}));
}

BENCHMARK_CAPTURE(matmul, f32, "f32")->Apply(matmul_shapes);
BENCHMARK_CAPTURE(matmul, bf16, "bf16")->Apply(matmul_shapes);
BENCHMARK_CAPTURE(matmul, f16, "f16")->Apply(matmul_shapes);
BENCHMARK_CAPTURE(matmul, int8, "int8")->Apply(matmul_shapes);
BENCHMARK_CAPTURE(matmul, int4, "int4")->Apply(matmul_shapes);

}}  // namespace bench
