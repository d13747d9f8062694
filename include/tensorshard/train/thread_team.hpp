// The threads of one rank. The thread that drives a step forks each operation over them, and no result depends on how
// many there are.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/comm/exchange.hpp"
#include "tensorshard/core/thread_pool.hpp"
#include "tensorshard/simd/denormals.hpp"
#include "tensorshard/train/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class ThreadTeam {
 public:
  /// A thread for each list of CPUs. The caller is the first, and binds itself.
  ThreadTeam(const Kernels& rank_kernels, std::vector<std::vector<int>> cpus)
      : kernels(rank_kernels), pool_(std::make_unique<ThreadPool>(with_first_unbound(std::move(cpus)))) {
    const size_t bytes = std::max(kernels.products.scratch_bytes(), products(true).scratch_bytes());
    for (size_t thread = 0; thread < size(); ++thread) scratch_.emplace_back(bytes);
  }

  [[nodiscard]] size_t size() const { return pool_->size(); }

  /// Gives each thread one run of `count` items, cut at multiples of `grain`.
  void split(size_t count, size_t grain, FunctionRef<void(Range)> work) {
    run([&](size_t thread) {
      if (const Range part = cut(count, grain, size(), thread); !part.empty()) work(part);
    });
  }

  void for_rows(size_t count, FunctionRef<void(size_t row)> work) {
    split(count, 1, [&](Range rows) { std::ranges::for_each(indices(rows), work); });
  }

  /// For tasks of unequal cost: a thread that is free takes the next.
  void deal(size_t tasks, FunctionRef<void(size_t task, size_t thread)> work) {
    std::atomic<size_t> next = 0;
    run([&](size_t thread) {
      for (size_t task = next++; task < tasks; task = next++) work(task, thread);
    });
  }

  /// The threads take blocks of the result, of the shape that has them pack least. Rows that need no turning are only
  /// read, which is cheaper. If `narrow`, a CPU that multiplies bfloat16 rounds both sides to that.
  void multiply(const Factor& a, const Factor& b, const Target& out, bool narrow = false) {
    const ProductKernel& kernel = products(narrow);
    const auto edges = [&](size_t bands) {
      return a.rows / bands / (a.transposed ? 1 : 4) + b.columns / (size() / bands);
    };
    size_t bands = 1;
    for (size_t count = 2; count <= size(); ++count) {
      if (size() % count == 0 && edges(count) <= edges(bands)) bands = count;
    }
    split_blocks(a.rows, b.columns, kernel.column_grain(), bands, [&](Block block, size_t thread) {
      const Range depth{0, a.columns};
      kernel.multiply(a.block(block.rows, depth), b.block(depth, block.columns),
                      {out.matrix.block(block.rows, block.columns), out.add}, scratch_[thread].data());
    });
  }

  /// Cuts the rows into `bands`, which divides the threads, and each band into strips of `grain` columns. The threads
  /// of a band get equal areas, so two may share the rows of a strip.
  void split_blocks(size_t rows, size_t columns, size_t grain, size_t bands,
                    FunctionRef<void(Block, size_t thread)> work) {
    run([&](size_t thread) {
      const Range band = even_part(rows, bands, thread % bands);
      const size_t height = band.size();
      for (Range left = even_part(divide_up(columns, grain) * height, size() / bands, thread / bands); !left.empty();) {
        const size_t strip = left.first / height, top = left.first % height;
        const Range own{top, std::min(height, top + left.size())};
        const size_t strips = own.size() == height ? left.size() / height : 1;
        work({shifted(own, band.first), intersect(scaled({strip, strip + strips}, grain), {0, columns})}, thread);
        left.first += strips * own.size();
      }
    });
  }

  [[nodiscard]] const ProductKernel& products(bool narrow) const {
    return narrow && kernels.bf16_products != nullptr ? *kernels.bf16_products : kernels.products;
  }

  /// For use within a task.
  void multiply_on(size_t thread, const Factor& a, const Factor& b, const Target& out) const {
    kernels.products.multiply(a, b, out, scratch_[thread].data());
  }

  void add(std::span<float> values, const float* addend) {
    split(values.size(), line_floats,
          [&](Range part) { kernels.rows.add(values.subspan(part.first, part.size()), addend + part.first, 1); });
  }

  void clear(std::span<float> values) {
    split(values.size(), line_floats, [&](Range part) { std::fill_n(&values[part.first], part.size(), 0.0F); });
  }

  /// Fixed blocks are summed in float32, and their sums in float64.
  double sum_of_squares(std::span<const float> values) {
    constexpr size_t block = 4096;
    sums_.resize(divide_up(values.size(), block));
    for_rows(sums_.size(), [&](size_t index) {
      const auto part = values.subspan(index * block, std::min(block, values.size() - index * block));
      sums_[index] = kernels.rows.dot(part, part.data());
    });
    return std::accumulate(sums_.begin(), sums_.end(), 0.0);
  }

  static constexpr size_t line_floats = cache_line_bytes / sizeof(float);
  const Kernels& kernels;

 private:
  static std::vector<std::vector<int>> with_first_unbound(std::vector<std::vector<int>> cpus) {
    if (!cpus.empty()) cpus.front().clear();
    return cpus;
  }

  static Range cut(size_t count, size_t grain, size_t parts, size_t part) {
    const Range run = scaled(even_part(divide_up(count, grain), parts, part), grain);
    return {std::min(run.first, count), std::min(run.last, count)};
  }

  void run(FunctionRef<void(size_t thread)> work) {
    pool_->run([&](size_t thread) {
      const FlushDenormals mode;
      work(thread);
    });
  }

  std::unique_ptr<ThreadPool> pool_;
  std::vector<Buffer> scratch_;
  std::vector<float> sums_;
};

struct RankResources {
  ThreadTeam& team;
  Exchange& peers;
  Exchange& neighbours;  ///< The ranks of this process.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
