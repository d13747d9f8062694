// The weights and inputs that a compressed model computes with, and the gradients that go back to masters and scores.
//
// Gradients pass straight through all rounding, and through the choice of a mask to its scores.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/comm/exchange.hpp"
#include "tensorshard/runtime/head_extras.hpp"
#include "tensorshard/train/compress/plan.hpp"
#include "tensorshard/train/thread_team.hpp"
#include "tensorshard/train/weights/views.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class Compressor {
 public:
  Compressor(const CompressionPlan& own_plan, const std::vector<Parameter>& parameters, ThreadTeam& team,
             Exchange& peers, std::uint64_t seed)
      : plan(own_plan), parameters_(parameters), team_(team), peers_(peers), seed_(seed) {}

  /// Drops the shaped weights. Until then each is made only once.
  void forget() {
    if (!shaped_.empty()) spare_.clear();
    for (auto& entry : shaped_) spare_.emplace(entry.second.values.size(), std::move(entry.second.values));
    shaped_.clear();
  }

  [[nodiscard]] size_t bytes() const {
    size_t total = 0;
    for (const auto& entry : shaped_)
      total += (entry.second.values.size() + entry.second.unmasked.size()) * sizeof(float);
    for (const auto& entry : spare_) total += entry.first * sizeof(float);
    return total;
  }

  /// Appends the other parameters that shaping this one reads.
  void add_needs(ParameterId id, std::vector<ParameterId>& ids) const {
    const Treatment* own = treatment(id);
    if (own == nullptr) return;
    for (const Pruning& pruning : own->prunings) ids.push_back(pruning.tensor);
    if (own->weights && own->weights->outlier_gain != no_parameter) ids.push_back(own->weights->outlier_gain);
  }

  /// `masters` are float32.
  View shaped(ParameterId id, const Views& masters) {
    const Treatment* own = treatment(id);
    if (own == nullptr || (!masks(id) && bits_of(*own) == 0)) return masters[id];
    const auto [entry, fresh] = shaped_.try_emplace(id);
    if (fresh) shape(id, *own, masters, entry->second);
    return {reinterpret_cast<const std::byte*>(entry->second.values.data())};
  }

  [[nodiscard]] bool changes_saved(ParameterId id) const {
    const Treatment* own = treatment(id);
    return own != nullptr && own->changes_saved_weights();
  }

  [[nodiscard]] bool masks(ParameterId id) const {
    const Treatment* own = treatment(id);
    return own != nullptr &&
           std::ranges::any_of(own->prunings, [&](const Pruning& each) { return done >= each.first_step; });
  }

  /// From the whole `gradient` of a parameter that `masks` and is held. `give` gets those of its scores, then its own.
  void pass_back(ParameterId id, std::span<float> gradient, FunctionRef<void(ParameterId, const float*)> give) {
    const Treatment& own = plan.treatments.at(id);
    const Shaped& shaped = shaped_.at(id);
    std::vector<float> rows(gradient.size()), terms(own.inputs);
    to_outputs(id, gradient.data(), rows);
    for (const auto& [pruning, mask] : shaped.masks) {
      if (!pruning->learnt) continue;
      std::vector<float> of_scores(mask.size());
      for (size_t row = 0; row < own.outputs; ++row) {
        std::copy_n(&rows[row * own.inputs], own.inputs, terms.begin());
        team_.kernels.rows.multiply(terms, &shaped.unmasked[row * own.inputs]);
        apply_masks(shaped, row, terms, pruning);
        pruning->for_units(row, terms, [&](size_t unit, std::span<float> values) {
          of_scores[unit] += std::accumulate(values.begin(), values.end(), 0.0F);
        });
      }
      give(pruning->tensor, of_scores.data());
    }
    team_.for_rows(own.outputs, [&](size_t row) { apply_masks(shaped, row, {&rows[row * own.inputs], own.inputs}); });
    give(id, as_stored(id, std::move(rows)).data());
  }

  [[nodiscard]] bool rounds_inputs(ParameterId id) const {
    const Treatment* own = treatment(id);
    return own != nullptr && own->activations && done >= own->activations->first_step;
  }

  /// If it `observes`, a running range takes in the rows of all ranks first, so this is collective.
  void round_inputs(ParameterId id, MatrixView<const float> in, MatrixView<float> out, bool observes) {
    const InputQuantizer quantizer = plan.treatments.at(id).activations.value_or(InputQuantizer{});
    const RoundingKernel& kernel = team_.kernels.rounding;
    if (quantizer.running && observes) observe(in, ranges[id]);
    const Extremes running = quantizer.running ? ranges[id] : Extremes{};
    team_.for_rows(in.rows, [&](size_t row) {
      const auto grid =
          grid_for(quantizer.running ? running : kernel.extremes(in[row]), quantizer.bits, quantizer.symmetric);
      grid ? kernel.round_to_grid(in[row], *grid, out[row].data()) : void(std::ranges::copy(in[row], out[row].begin()));
    });
  }

  /// Collective. Gives every rank the running ranges of rank 0.
  void share_ranges() {
    for (const auto& [id, own] : plan.treatments) {
      if (own.activations && own.activations->running) peers_.broadcast_value(ranges[id]);
    }
  }

  const CompressionPlan& plan;
  size_t done = 0;      ///< The steps, on which the schedules depend.
  bool saving = false;  ///< Our own formats are then left to the loader, which rounds the masters in the same way.
  std::map<ParameterId, Extremes> ranges;

 private:
  struct Shaped {
    std::vector<float> values;    // In the stored order.
    std::vector<float> unmasked;  // [outputs, inputs], if some scores learn.
    std::vector<std::pair<const Pruning*, Mask>> masks;
  };

  [[nodiscard]] const Treatment* treatment(ParameterId id) const {
    const auto found = plan.treatments.find(id);
    return found == plan.treatments.end() ? nullptr : &found->second;
  }

  [[nodiscard]] size_t bits_of(const Treatment& own) const {
    return own.weights && !(saving && own.has_own_format()) ? own.weights->bits_after(done) : 0;
  }

  std::vector<float> memory_for(size_t elements) {
    auto used = spare_.extract(elements);
    return used ? std::move(used.mapped()) : std::vector<float>(elements);
  }

  static void turn(const float* values, size_t rows, size_t columns, std::span<float> out) {
    transpose({values, rows, columns, columns}, {out.data(), columns, rows, rows});
  }

  /// Copies a parameter as [outputs, inputs].
  void to_outputs(ParameterId id, const float* stored, std::span<float> out) const {
    const Parameter& parameter = parameters_[id];
    if (parameter.transposed) return turn(stored, parameter.rows(), parameter.columns(), out);
    std::copy_n(stored, out.size(), out.begin());
  }

  [[nodiscard]] std::vector<float> as_stored(ParameterId id, std::vector<float> rows) const {
    const Parameter& parameter = parameters_[id];
    if (!parameter.transposed) return rows;
    std::vector<float> stored(rows.size());
    turn(rows.data(), parameter.columns(), parameter.rows(), stored);
    return stored;
  }

  static void apply_masks(const Shaped& shaped, size_t row, std::span<float> values, const Pruning* except = nullptr) {
    for (const auto& entry : shaped.masks) {
      if (entry.first == except) continue;
      entry.first->for_units(row, values, [&](size_t unit, std::span<float> own) {
        if (entry.second[unit] == 0) std::ranges::fill(own, 0.0F);
      });
    }
  }

  /// DeepSpeed masks what it has rounded. Our formats round last, as they will when the pruned model is loaded.
  void shape(ParameterId id, const Treatment& own, const Views& masters, Shaped& shaped) {
    std::vector<float> values = memory_for(own.outputs * own.inputs);
    to_outputs(id, masters[id].floats(), values);
    const MatrixView<float> rows{values.data(), own.outputs, own.inputs, own.inputs};
    const WeightQuantizer quantizer = own.weights.value_or(WeightQuantizer{});
    const size_t bits = bits_of(own);
    if (bits > 0 && !own.has_own_format()) {
      const size_t size = values.size() / quantizer.groups;
      const std::uint64_t key = random_bits(random_bits(seed_, done), id);
      team_.for_rows(quantizer.groups, [&](size_t group) {
        round_group({&values[group * size], size}, quantizer, bits, random_bits(key, group), team_.kernels.rounding);
      });
    }
    for (const Pruning& pruning : own.prunings) {
      if (done < pruning.first_step) continue;
      shaped.masks.emplace_back(&pruning, pruning.mask_from(masters[pruning.tensor].floats()));
      if (pruning.learnt) shaped.unmasked = values;
    }
    team_.for_rows(rows.rows, [&](size_t row) { apply_masks(shaped, row, rows[row]); });
    if (bits > 0 && own.has_own_format()) round_to_format(rows, bits, quantizer.outlier_gain, masters);
    shaped.values = as_stored(id, std::move(values));
  }

  void round_to_format(MatrixView<float> rows, size_t bits, ParameterId gain, const Views& masters) {
    HeadExtras::Features features{};
    const std::span outliers(features.data(), gain != no_parameter ? features.size() : 0);
    if (gain != no_parameter) {
      std::vector<float> gains(masters[gain].floats(), masters[gain].floats() + rows.columns);
      for (float& value : gains) value += parameters_[gain].offset;
      features = HeadExtras::most_amplified(std::move(gains));
    }
    team_.split(rows.rows, panel_rows, [&](Range part) {
      std::vector<Float16> kept;
      for (const size_t row : indices(part)) {
        for (const size_t feature : outliers) kept.emplace_back(rows[row][feature]);
      }
      team_.kernels.rounding.round_to_format(rows.block(part, {0, rows.columns}), bits);
      for (size_t index = 0; index < kept.size(); ++index)
        rows[part.first + index / outlier_columns][outliers[index % outlier_columns]] = static_cast<float>(kept[index]);
    });
  }

  void observe(MatrixView<const float> in, Extremes& range) {
    constexpr float most = std::numeric_limits<float>::max(), momentum = 0.95F;
    Extremes seen{most, -most};
    const auto include = [&](Extremes other) {
      seen = {std::min(seen.low, other.low), std::max(seen.high, other.high)};
    };
    for (size_t row = 0; row < in.rows; ++row) include(team_.kernels.rounding.extremes(in[row]));
    std::ranges::for_each(peers_.all_values(seen), include);
    if (seen.low > seen.high) return;  // An expert without tokens.
    if (range.low == range.high) range = seen;
    range = {range.low * momentum + seen.low * (1 - momentum), range.high * momentum + seen.high * (1 - momentum)};
  }

  const std::vector<Parameter>& parameters_;
  ThreadTeam& team_;
  Exchange& peers_;
  std::uint64_t seed_;
  std::map<ParameterId, Shaped> shaped_;
  std::multimap<size_t, std::vector<float>> spare_;  // By size. New pages for every step would be slow.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
