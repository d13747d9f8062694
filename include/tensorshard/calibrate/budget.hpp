// Which matrices get more bits, under a size.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "tensorshard/calibrate/feedback.hpp"
#include "tensorshard/runtime/formats.hpp"
#include "tensorshard/runtime/load_list.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::calibration {

/// A figure for each of `code_widths`.
template <class T>
using ByLevel = std::array<T, code_widths.size()>;

/// Matrices that must have one format: those of a fused tensor, or the same one of all of a layer's experts.
struct Choice {
  std::vector<MatrixId> matrices{};
  ByLevel<std::uint64_t> bytes{};
  ByLevel<double> losses{};
  size_t level = 0;
};

/// While one fits in `spare` bytes, takes the step up that gains most for each of its bytes.
inline void spend(std::uint64_t spare, std::span<Choice> choices) {
  const auto cost = [](const Choice& choice) { return choice.bytes[choice.level + 1] - choice.bytes[choice.level]; };
  const auto gain = [&](const Choice& choice) {
    if (choice.level + 1 == code_widths.size() || cost(choice) > spare) return -1.0;
    const double saved = std::max(choice.losses[choice.level] - choice.losses[choice.level + 1], 0.0);
    return saved / static_cast<double>(cost(choice));
  };
  while (true) {
    Choice& best = *std::ranges::max_element(choices, {}, gain);
    if (gain(best) < 0) return;
    spare -= cost(best);
    ++best.level;
  }
}

class Budget {
 public:
  /// `size` counts the weights of one rank in memory. 0 stands for what they take in the formats that `graph` has.
  Budget(const Graph& graph, const Kernels& kernels, std::uint64_t size) : kernels_(kernels) {
    const LoadList list(graph, Partition(1, Sharding::exact, 1, {}), 0);
    std::uint64_t least = list.bytes;
    for (std::vector<MatrixId>& matrices : alike_matrices(graph)) {
      Choice& choice = choices_.emplace_back(Choice{std::move(matrices)});
      for (const MatrixId id : choice.matrices) {
        MatrixLoad load = list.matrices[id];
        least -= load.bytes();
        for (size_t level = 0; level < code_widths.size(); ++level) {
          load.kernel = kernel_at(level);
          choice.bytes[level] += load.bytes();
        }
      }
      least += choice.bytes[0];
    }
    if (size == 0) size = list.bytes;
    if (size < least) {
      fail<InvalidArgument>("a size of ", size, " bytes cannot be met: with four bits throughout, the weights take ",
                            least);
    }
    size_ = size;
    spare_ = size - least;
  }

  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Sets each matrix's format. `losses` are by `ParameterId`.
  void choose_formats(Graph& graph, std::span<const ByLevel<double>> losses) {
    std::vector<bool> counted(losses.size());
    for (Choice& choice : choices_) {
      for (const MatrixId id : choice.matrices) {
        for (const std::vector<RowRun>& part : graph.table.matrices[id].parts) {
          for (const RowRun& run : part) {
            if (counted[run.weight]) continue;
            counted[run.weight] = true;
            std::ranges::transform(choice.losses, losses[run.weight], choice.losses.begin(), std::plus());
          }
        }
      }
    }
    spend(spare_, choices_);
    for (const Choice& choice : choices_) {
      for (const MatrixId id : choice.matrices) graph.table.matrices[id].format = kernel_at(choice.level);
    }
  }

 private:
  [[nodiscard]] const MatmulKernel* kernel_at(size_t level) const {
    return kernels_.for_encoding(encoding_at(level).name);
  }

  static std::vector<std::vector<MatrixId>> alike_matrices(const Graph& graph) {
    std::vector<std::vector<MatrixId>> groups = sets_of_matrices(graph);
    std::erase_if(groups, [&](const std::vector<MatrixId>& set) {
      return !graph.table.matrices[set[0]].vocabulary && graph.table.matrices[set[0]].use != MatrixUse::routed;
    });
    for (const Node& node : graph.nodes) {
      if (const auto* projection = std::get_if<op::Project>(&node.operation))
        std::ranges::copy(indices(projection->matrices), std::back_inserter(groups.emplace_back()));
    }
    return groups;
  }

  const Kernels& kernels_;
  std::vector<Choice> choices_;
  std::uint64_t size_ = 0;
  std::uint64_t spare_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::calibration
