// Each kernel of a device on the shapes of Llama 3 8B, as a share of the bandwidth and the peak that are measured here.
// Usage: bench_device [NUMBER], where NUMBER is that of an OpenCL device.
#include <chrono>
#include <cstdio>
#include <numeric>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/device/kernels/attention.hpp"
#include "tensorshard/device/kernels/routing.hpp"

namespace device_bench {

using namespace tensorshard;
using namespace tensorshard::detail;
using namespace tensorshard::detail::ocl;

constexpr size_t hidden = 4096, heads = 32, kv_heads = 8, head_size = 128, prompt = 512;
constexpr size_t uncached_bytes = size_t{256} << 20U;  // Well beyond any device's caches.

constexpr std::string_view ceilings_source = R"(
KERNEL(LARGE_GROUP) stream(global const uint16* words, global uint* out) {
  uint16 sum = 0;
  for (uint turn = 0; turn < TURNS; ++turn) sum ^= words[(GROUP(0) * TURNS + turn) * LARGE_GROUP + ITEM];
  if (all(sum == 1)) *out = 1;
}

KERNEL(LARGE_GROUP) chains(global uint* out, float factor) {
  float16 sums[CHAINS];
  const float16 lanes = (float16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
#pragma unroll
  for (uint chain = 0; chain < CHAINS; ++chain) sums[chain] = factor * lanes + (float)(ITEM + 17 * chain);
  for (uint step = 0; step < STEPS; ++step) {
#pragma unroll
    for (uint chain = 0; chain < CHAINS; ++chain) sums[chain] = fma(sums[chain], factor, factor);
  }
#pragma unroll
  for (uint chain = 0; chain < CHAINS; ++chain) {
    if (any(sums[chain] < 0)) *out = 1;
  }
}
)";

class Bench {
 public:
  explicit Bench(const DeviceInfo& device) : queue_(device) {
    constexpr size_t turns = 4, chains = 8, steps = 1024;
    const std::string source =
        program_source(ceilings_source, {{"TURNS", turns}, {"CHAINS", chains}, {"STEPS", steps}});
    const DeviceKernel reading = queue_.kernel(source, "stream"), computing = queue_.kernel(source, "chains");
    const size_t bytes = 2 * uncached_bytes, groups = 32 * device.compute_units;
    const DeviceMemory words = filled(bytes), out = queue_.allocate(4);
    bandwidth_ =
        bytes / seconds([&] { queue_.launch(reading, {bytes / (64 * turns * reading.items), 1, 1}, words, out); });
    peak_ = static_cast<double>(groups * computing.items * chains * 16 * steps * 2) /
            seconds([&] { queue_.launch(computing, {groups, 1, 1}, out, 0.5F); });
    std::printf("%s (%s): %.1f GB/s, %.0f GFLOP/s in float32\n\n%-42s %10s %10s %6s\n", device.name.c_str(),
                std::string(device.kind()).c_str(), bandwidth_ / 1e9, peak_ / 1e9, "kernel", "ms", "bandwidth", "peak");
  }

  void products(const PanelFormat& format) {
    const DeviceProducts kernels(queue_, format);
    DeviceMatrix matrix{&format, uncached_bytes / format.panel_bytes(hidden), 0, 1, {0, hidden}, {0, hidden}};
    matrix.weights = filled(matrix.bytes());
    const DeviceMemory in = floats(prompt * hidden), room = floats(prompt * DeviceProducts::operand_floats(hidden));
    const DeviceMemory out = floats(std::max(matrix.panels * panel_rows, prompt * hidden));
    const auto prepare = [&] { return kernels.prepare(matrix, {in.get(), 0, hidden}, prompt, 1, room.get()); };
    const DeviceView operands = prepare();
    for (const size_t tokens : {size_t{1}, prompt}) {
      if (tokens > 1) matrix.panels = hidden / panel_rows;
      matrix.outputs = matrix.panels * panel_rows;
      report(concat(tokens > 1 ? "multiply_many, " : "multiply_few, ", format.encoding, ", ", tokens, " x ",
                    matrix.outputs),
             matrix.bytes() + 4 * tokens * (hidden + matrix.outputs), 2 * tokens * hidden * matrix.outputs,
             [&] { kernels.multiply({out.get(), 0, matrix.outputs}, operands, matrix, tokens); });
    }
    if (format.encoding == "Q4")
      report("prepare, 512 tokens", 8 * prompt * hidden, 16 * prompt * hidden, [&] { prepare(); });
  }

  /// `tokens` at the end of a sequence of `length`.
  void attention(size_t tokens, size_t length) {
    const CacheFormat format = CacheFormat::of("f16");
    const DeviceAttention kernels(queue_, format);
    std::vector<PageId> ids(length / page_positions);
    std::iota(ids.begin(), ids.end(), 0);
    std::vector<std::uint32_t> words;
    TokenTableWriter writer(words, tokens);
    const auto position_of = [&](size_t row) { return length - tokens + row; };
    writer.add({0, tokens}, ids, position_of, [&](size_t row) { return Range{0, position_of(row) + 1}; });

    const size_t cache_bytes = ids.size() * kv_heads * format.head_bytes(head_size);
    const size_t state_floats = prompt * heads * 5 * DeviceAttention::state_floats(head_size);
    const DeviceMemory tables = queue_.copy_of(words.data(), words.size()), cache = filled(cache_bytes);
    const DeviceMemory in = floats(tokens * hidden), out = floats(tokens * hidden), states = floats(state_floats);
    const DevicePages pages{cache.get(), {0, kv_heads}, head_size};
    const DeviceView rows{in.get(), 0, hidden};
    const DeviceAttentionJob job{.out = {out.get(), 0, hidden},
                                 .queries = rows,
                                 .rows = {0, tokens},
                                 .heads = {0, heads},
                                 .group = heads / kv_heads,
                                 .states = states.get(),
                                 .state_floats = state_floats};
    report(concat("attend and merge, ", tokens, " of ", length, " tokens"), cache_bytes + 8 * tokens * hidden,
           4 * hidden * tokens * (length - tokens / 2),
           [&] { kernels.attend(pages, tables.get(), writer.table, job); });
    if (tokens == 1) return;
    report("store, 512 tokens", 12 * tokens * kv_heads * head_size, 0,
           [&] { kernels.store(pages, tables.get(), writer.table, tokens, rows, rows.from(0, hidden / 2)); });
  }

  /// Of a prompt. The router is that of Qwen3-30B-A3B.
  void rows() {
    constexpr size_t experts = 128, chosen = 8, all = prompt * hidden;
    const DeviceRows kernels(queue_);
    const DeviceRouting routing(queue_);
    const DeviceMemory first = floats(chosen * all), second = floats(all), third = floats(all);
    const DeviceView a{first.get(), 0, hidden, head_size}, b{second.get(), 0, hidden},
        out{third.get(), 0, hidden, head_size};
    report("map (add), 512 tokens", 12 * all, 2 * all,
           [&] { kernels.map(out, a, {prompt, hidden}, {Elementwise::Function::add, 1, b}); });
    report("normalize_heads, 512 tokens", 8 * all, 4 * all,
           [&] { kernels.normalize(out, a, {prompt, hidden}, {second.get(), nullptr, 1e-5F}); });
    report("rotate_heads, 512 tokens", 8 * all, 3 * all,
           [&] { kernels.rotate(out, a, {prompt, head_size, heads}, b, head_size / 2, false); });
    report("dots, 512 tokens", 4 * (all + experts * hidden), 2 * all * experts,
           [&] { kernels.dots(out, a, {prompt, experts}, b, hidden); });
    const DeviceRoutes routes(prompt * chosen, experts, [&](size_t words) { return floats(words); });
    report("route and sort_routes, 512 tokens", 4 * prompt * (experts + 5 * chosen), 3 * prompt * experts,
           [&] { routing.route(routes, {{}, prompt, experts, chosen, out}, {0, experts}); });
    report("mix_experts, 512 tokens", 4 * (chosen + 1) * all, 2 * chosen * all,
           [&] { routing.mix(out, a, {prompt, hidden}, routes, chosen, {0, experts}, true); });
  }

 private:
  /// With a byte that makes a small, normal number in every format.
  DeviceMemory filled(size_t bytes) { return queue_.copy_of(std::vector<char>(bytes, 0x2C).data(), bytes); }
  DeviceMemory floats(size_t count) { return queue_.copy_of(std::vector(count, 0.5F).data(), count); }

  /// The best of five turns, each of enough launches to hide the wait.
  double seconds(FunctionRef<void()> launch) {
    const auto each_of = [&](size_t launches) {
      const auto start = std::chrono::steady_clock::now();
      for (size_t count = 0; count < launches; ++count) launch();
      queue_.wait();
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
             static_cast<double>(launches);
    };
    each_of(1);  // A driver may compile now.
    double best = each_of(1);
    const auto launches = static_cast<size_t>(1 + 0.05 / best);
    for (size_t turn = 0; turn < 5; ++turn) best = std::min(best, each_of(launches));
    return best;
  }

  /// `bytes` are those that must be read or written at least once.
  void report(const std::string& name, size_t bytes, size_t operations, FunctionRef<void()> launch) {
    const double time = seconds(launch);
    std::printf("%-42s %10.3f %10.2f %6.2f\n", name.c_str(), 1e3 * time, static_cast<double>(bytes) / time / bandwidth_,
                static_cast<double>(operations) / time / peak_);
  }

  Queue queue_;
  double bandwidth_ = 0, peak_ = 0;
};

}  // namespace device_bench

int main(int argument_count, char** arguments) try {
  namespace ocl = tensorshard::detail::ocl;
  std::vector<size_t> numbers;
  if (argument_count == 2 && std::string_view(arguments[1]).find_first_not_of("0123456789") == std::string_view::npos)
    numbers.push_back(std::stoul(arguments[1]));
  if (numbers.empty() && argument_count != 1) throw std::runtime_error("usage: bench_device [NUMBER]");
  device_bench::Bench bench(ocl::choose_devices(ocl::list_devices(), numbers)[0]);
  for (const ocl::PanelFormat& format : ocl::panel_formats) bench.products(format);
  bench.attention(1, 65536);
  bench.attention(device_bench::prompt, 2048);
  bench.rows();
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
