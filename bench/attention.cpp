// The attention kernel over 4096 cached positions: three queries to a kv head as in decoding, or a full task.
#include <numeric>

#include "ceilings.hpp"
#include "compiled/catalog.hpp"
#include "tensorshard/runtime/cache_dtype.hpp"

namespace bench { namespace {

void attention(benchmark::State& state, std::string_view dtype) {
  constexpr size_t head_size = 64, positions = 4096, heads = 256;
  const td::AttentionKernel& kernel =
      dtype == "int8" ? *tensorshard::cache_dtype<tensorshard::int8>().kernel : compiled::kernels(dtype).attention;
  const auto query_count = static_cast<size_t>(state.range(0));

  std::vector<td::PageId> pages(positions / td::page_positions);
  std::iota(pages.begin(), pages.end(), 0);
  const size_t head_bytes = kernel.head_bytes(head_size);
  const td::Buffer cache(pages.size() * heads * head_bytes);
  const auto cache_of = [&](size_t head) {
    return td::HeadCache{cache.data() + head * head_bytes, heads * head_bytes, pages.data()};
  };
  const std::vector<float> values = random_floats(td::page_positions * head_size);
  for (size_t position = 0; position < td::page_positions; ++position) {
    const auto vector = std::span(values).subspan(position * head_size, head_size);
    kernel.store(cache_of(0), position, vector, vector, true);
  }
  tile_memory(cache, head_bytes);

  std::vector<td::Query> queries(query_count);
  for (size_t index = 0; index < query_count; ++index)
    queries[index] = {&values[index * head_size], positions - 1, {0, positions}};
  const size_t state_bytes = td::task_queries * td::softmax_state_floats(head_size) * sizeof(float);
  const size_t worker_bytes = state_bytes + kernel.scratch_bytes(head_size);
  const td::Buffer scratch(all_cores().size() * worker_bytes);

  const Cost cost{static_cast<double>(cache.size()),
                  4 * static_cast<double>(heads * query_count * positions * head_size), dtype};
  measure(state, cost, [&] {
    all_cores().run([&](size_t worker) {
      std::byte* own = scratch.data() + worker * worker_bytes;
      for (const size_t head : td::indices(td::even_part(heads, all_cores().size(), worker))) {
        kernel.attend({queries, cache_of(head), head_size, 0.125F}, {0, positions / td::span_positions},
                      reinterpret_cast<float*>(own), own + state_bytes);
      }
    });
  });
}

void attention_shapes(benchmark::internal::Benchmark* benchmark) {
  beside_ceiling(benchmark->ArgName("queries")->Arg(3)->Arg(td::task_queries));
}

BENCHMARK_CAPTURE(attention, bf16, "bf16")->Apply(attention_shapes);
BENCHMARK_CAPTURE(attention, f16, "f16")->Apply(attention_shapes);
BENCHMARK_CAPTURE(attention, int8, "int8")->Apply(attention_shapes);

}}  // namespace bench
