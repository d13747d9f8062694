#include "cli/gauge.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "cli/console.hpp"
#include "cli/job.hpp"
#include "tensorshard/comm/shm.hpp"
#include "tensorshard/core/random.hpp"
#include "tensorshard/kernels/packed/layout.hpp"
#include "tensorshard/simd/denormals.hpp"

namespace cli {
namespace {

namespace ts = tensorshard;
namespace td = tensorshard::detail;
using std::size_t;

constexpr size_t panels_at_once = 32;

/// Bell-shaped, as weights are.
std::vector<float> made_up_floats(size_t count) {
  std::vector<float> values(count);
  for (size_t index = 0; index < count; ++index) {
    const auto draw = [&](size_t seed) { return static_cast<float>(td::random_bits(seed, index) % 4096) / 4096; };
    values[index] = (draw(0) - draw(1)) / 16;
  }
  return values;
}

/// The format that most of the layers' weights have.
const td::MatmulKernel& main_format(const td::ModelPlan& plan) {
  std::map<const td::MatmulKernel*, size_t> weights{{&plan.kernels.linear, 0}};
  for (const td::MatrixSpec& spec : plan.graph.table.matrices) {
    if (spec.layer && spec.split.inputs.width == plan.hidden_width())
      weights[spec.format] += spec.parts.size() * spec.split.inputs.width * spec.split.outputs.width;
  }
  return *std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; })->first;
}

double median_of_five(td::FunctionRef<double()> measure) {
  std::array<double, 5> results{};
  for (double& result : results) result = measure();
  std::ranges::sort(results);
  return results[2];
}

/// The figures of all ranks, from those of this process's.
std::vector<double> of_all_ranks(const std::vector<double>& own) {
  if (!launched()) return own;
  std::vector<double> all(job().size(), own[0]);
  std::vector<ts::Range> parts(all.size());
  for (size_t rank = 0; rank < parts.size(); ++rank) parts[rank] = {rank, rank + 1};
  job().all_gather(all, parts);
  return all;
}

}  // namespace

Gauge::Gauge(const td::ModelPlan& plan, const td::Placement& placement)
    : pool_(placement.cpus), plan_(plan), kernel_(main_format(plan)), threads_(placement.threads) {}

std::vector<double> Gauge::bandwidth() {
  return multiply(1, static_cast<double>(kernel_.panel_bytes(plan_.hidden_width())));
}

std::vector<double> Gauge::peak() {
  constexpr size_t tokens = 256;
  return multiply(tokens, static_cast<double>(2 * tokens * td::panel_rows * plan_.hidden_width()));
}

std::vector<double> Gauge::attention_peak() {
  constexpr size_t keys = 2 * td::span_positions;
  const td::AttentionKernel& kernel = plan_.attention;
  size_t size = 1;
  for (const td::CacheEntry& entry : plan_.graph.cache_entries) size = std::max(size, entry.split.head_size);

  std::array<td::PageId, keys / td::page_positions> pages{};
  std::iota(pages.begin(), pages.end(), 0);
  const td::Buffer memory(pages.size() * kernel.head_bytes(size));
  const td::HeadCache cache{memory.data(), kernel.head_bytes(size), pages.data()};
  const std::vector<float> floats = made_up_floats(keys * size);
  const auto vector = [&](size_t index) { return std::span(floats).subspan(index * size, size); };
  for (size_t key = 0; key < keys; ++key) kernel.store(cache, key, vector(key), vector(key), true);
  std::array<td::Query, td::task_queries> queries;
  for (size_t index = 0; index < queries.size(); ++index) queries[index] = {vector(index).data(), keys - 1, {0, keys}};

  const size_t state_bytes = queries.size() * td::softmax_state_floats(size) * sizeof(float);
  const size_t worker_bytes = state_bytes + kernel.scratch_bytes(size);
  const td::Buffer scratch(pool_.size() * worker_bytes);
  return rates(static_cast<double>(4 * queries.size() * keys * size), [&](size_t worker) {
    std::byte* own = scratch.data() + worker * worker_bytes;
    kernel.attend({queries, cache, size}, {0, keys / td::span_positions}, reinterpret_cast<float*>(own),
                  own + state_bytes);
  });
}

double Gauge::link_latency() { return seconds_to_gather(sizeof(float), 100); }

double Gauge::link_bandwidth() {
  const size_t ranks = plan_.partition.ranks(), part_bytes = (size_t{4} << 20U) / ranks;
  return static_cast<double>(part_bytes * (ranks - 1)) / seconds_to_gather(part_bytes, 1);
}

double Gauge::seconds_to_gather(size_t part_bytes, size_t calls) {
  const size_t ranks = plan_.partition.ranks(), here = pool_.size() / threads_;
  std::vector<ts::comm::Shm> ends = ts::comm::Shm::create(here);
  std::vector<ts::Range> parts(ranks);
  for (size_t rank = 0; rank < ranks; ++rank) parts[rank] = td::scaled({rank, rank + 1}, part_bytes);
  std::vector<std::vector<std::byte>> wholes(here, std::vector<std::byte>(ranks * part_bytes));
  std::vector<double> seconds(here);
  pool_.run([&](size_t worker) {
    if (worker % threads_ != 0) return;
    const size_t rank = worker / threads_;
    Group& group = launched() ? job() : ends[rank];
    seconds[rank] = median_of_five([&] {
      const Stopwatch clock;
      for (size_t call = 0; call < calls; ++call) group.all_gather(wholes[rank], parts);
      return clock.seconds() / static_cast<double>(calls);
    });
  });
  return std::ranges::max(of_all_ranks(seconds));
}

/// Several times more than the caches hold. Each worker writes its own, which puts them on its NUMA node.
void Gauge::pack_weights() {
  const size_t depth = plan_.hidden_width(), panel_bytes = kernel_.panel_bytes(depth);
  const td::Buffer panel(panel_bytes);
  // A packed kernel cannot round floats, but is no faster on zeros.
  if (!td::PackedLayout::named(kernel_.encoding()))
    kernel_.pack({made_up_floats(td::panel_rows * depth).data(), td::panel_rows, depth, depth},
                 {panel.data(), &spill_});
  const size_t workers_on_host = pool_.size() * job().host_size();
  const size_t wished = std::max(size_t{384} << 20U, workers_on_host * (size_t{16} << 20U));
  const size_t bytes = std::min<size_t>(wished, td::Machine::detect().available_memory / 2) / workers_on_host;
  weights_.resize(pool_.size());
  pool_.run([&](size_t worker) {
    const td::Buffer& own = weights_[worker] = td::Buffer(td::round_up(bytes + 1, panels_at_once * panel_bytes));
    for (size_t at = 0; at < own.size(); at += panel_bytes) std::copy_n(panel.data(), panel_bytes, own.data() + at);
  });
}

/// The product is that of a gated MLP's first half, in which most weights lie.
std::vector<double> Gauge::multiply(size_t tokens, double factor) {
  if (weights_.empty()) pack_weights();
  const size_t depth = plan_.hidden_width(), pitch = td::spread_pitch(kernel_.operand_bytes(depth));
  const td::Buffer operands(tokens * pitch);
  const std::vector<float> row = made_up_floats(depth);
  for (size_t token = 0; token < tokens; ++token) kernel_.prepare(row, {0, depth}, operands.data() + token * pitch);

  constexpr size_t width = panels_at_once / 2 * td::panel_rows, stride = width + td::panel_rows;
  const td::Buffer outputs(pool_.size() * tokens * stride * sizeof(float));
  const size_t scratch_bytes = kernel_.scratch_bytes(depth);
  const td::Buffer scratch(pool_.size() * scratch_bytes);
  struct alignas(td::cache_line_bytes) Cursor {
    size_t offset = 0;
  };
  std::vector<Cursor> cursors(pool_.size());
  return rates(factor * panels_at_once, [&](size_t worker) {
    size_t& offset = cursors[worker].offset;
    kernel_.multiply({.weights = weights_[worker].data() + offset,
                      .depth = depth,
                      .inputs = {operands.data(), pitch, tokens},
                      .out = {outputs.as<float>() + worker * tokens * stride, tokens, width, stride},
                      .activation = ts::Activation::silu,
                      .gated = true,
                      .scratch = scratch.data() + worker * scratch_bytes},
                     {0, panels_at_once});
    offset = (offset + panels_at_once * kernel_.panel_bytes(depth)) % weights_[worker].size();
  });
}

std::vector<double> Gauge::rates(double amount, td::FunctionRef<void(size_t worker)> work) {
  std::vector<double> of_workers(pool_.size()), of_ranks(pool_.size() / threads_);
  job().barrier();
  pool_.run([&](size_t worker) {
    const td::FlushDenormals mode;
    of_workers[worker] = median_of_five([&] {
      const Stopwatch clock;
      size_t calls = 0;
      for (; calls == 0 || clock.seconds() < 0.06; ++calls) work(worker);
      return amount * static_cast<double>(calls) / clock.seconds();
    });
  });
  for (size_t worker = 0; worker < pool_.size(); ++worker) of_ranks[worker / threads_] += of_workers[worker];
  return of_all_ranks(of_ranks);
}

}  // namespace cli
