// Every matrix in every encoding. They wait on disk, since the choice among them needs the losses of all.
#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <vector>

#include "tensorshard/calibrate/budget.hpp"
#include "tensorshard/calibrate/sensitivity.hpp"
#include "tensorshard/runtime/offload/scratch_file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::calibration {

class Candidates {
 public:
  Candidates(const Graph& graph, const TensorSource& source, const std::filesystem::path& scratch)
      : graph_(graph),
        source_(source),
        places_(graph.table.parameters.size()),
        losses_(places_.size()),
        file_(scratch, lay_out()) {}

  /// Goes through the model once. Each stage sees the inputs that the original weights give it.
  void make(StagedModel& model, const RoundingKernel& kernel, const Sensitivity& sensitivity, const Bypass& bypass,
            std::span<const MicroBatch> batches, Advance advance) {
    Run run{model, kernel, sensitivity, bypass, advance};
    for (const Place& place : places_) run.total += (batches.size() + rounding_batches) * place.rows * place.depth;
    std::vector<Variables> live(batches.size());
    for (const Stage& stage : model.stages) {
      std::map<ParameterId, InputMoments> moments = observe(run, stage, batches, live);
      for (const std::vector<ParameterId>& readers : stage.readers) {
        const auto own = moments.extract(readers[0]);
        const auto factor = own.mapped().factorize(sensitivity.looked_up_share(readers[0]), model.team);
        for (const ParameterId id : readers) quantize(run, id, factor);
      }
    }
  }

  /// By `ParameterId`. They are in proportion to the divergence that each candidate would cause.
  [[nodiscard]] std::span<const ByLevel<double>> losses() const { return losses_; }

  /// `block` starts at a whole group. Any number of threads may read at once.
  void read(ParameterId id, std::string_view encoding_name, Block block, std::byte* out) const {
    size_t level = 0;
    while (encoding_at(level).name != encoding_name) ++level;
    const Encoding encoding = encoding_at(level);
    const size_t row_bytes = encoding.bytes(places_[id].depth), bytes = encoding.bytes(block.columns.size());
    std::vector<std::byte> rows(block.rows.size() * row_bytes);
    file_.read(places_[id].starts[level] + block.rows.first * row_bytes, rows);
    for (size_t row = 0; row < block.rows.size(); ++row)
      std::copy_n(&rows[row * row_bytes + encoding.bytes(block.columns.first)], bytes, out + row * bytes);
  }

 private:
  /// For the progress bar: rounding a matrix takes about as long as so many batches through it.
  static constexpr size_t rounding_batches = 8;

  struct Place {
    size_t rows = 0;
    size_t depth = 0;
    ByLevel<std::uint64_t> starts{};
  };

  struct Run {
    StagedModel& model;
    const RoundingKernel& kernel;
    const Sensitivity& sensitivity;
    const Bypass& bypass;
    Advance advance;
    size_t done = 0;
    size_t total = 0;
  };

  /// Returns the size of the file.
  std::uint64_t lay_out() {
    std::uint64_t bytes = 0;
    for (const Module& module : graph_.table.modules) {
      const Parameter& parameter = graph_.table.parameters[module.weight];
      Place& place = places_[module.weight] = {module.outputs, parameter.rows() * parameter.columns() / module.outputs};
      for (size_t level = 0; level < code_widths.size(); ++level)
        place.starts[level] = std::exchange(bytes, bytes + place.rows * encoding_at(level).bytes(place.depth));
    }
    return bytes;
  }

  /// The moments of each input of `stage`, by its first reader.
  std::map<ParameterId, InputMoments> observe(Run& run, const Stage& stage, std::span<const MicroBatch> batches,
                                              std::vector<Variables>& live) const {
    StagedModel& model = run.model;
    std::map<ParameterId, InputMoments> moments;
    size_t weights = 0;
    for (const std::vector<ParameterId>& readers : stage.readers) {
      moments.try_emplace(readers[0], places_[readers[0]].depth);
      for (const ParameterId id : readers) weights += places_[id].rows * places_[id].depth;
    }
    const training::Observers observers{.inputs = [&](ParameterId id, MatrixView<const float> x) {
      const auto found = moments.find(id);
      if (found == moments.end()) return;
      training::MatrixPool& pool = model.tape.pool;
      found->second.add(counted_inputs(x, run.bypass.of(id), pool, model.team), run.kernel, pool, model.team);
    }};
    const bool head = &stage == &model.stages.back();  // Nothing needs its product.
    if (!head) model.load(stage);
    for (size_t batch = 0; batch < batches.size(); ++batch, run.done += weights) {
      run.advance(run.done, run.total);
      head ? observers.inputs(stage.readers[0][0], live[batch].begin()->second)
           : model.run(stage, batches[batch], live[batch], observers);
    }
    model.unload();
    return moments;
  }

  void quantize(Run& run, ParameterId id, MatrixView<const float> factor) {
    ThreadTeam& team = run.model.team;
    const Place& place = places_[id];
    std::vector<FeedbackSlab> slabs(team.size(), FeedbackSlab(factor));
    std::vector<ByLevel<double>> losses(divide_up(place.rows, FeedbackSlab::rows));
    for_steps({0, losses.size()}, 16 * team.size(), [&](Range wave) {
      run.advance(run.done + rounding_batches * wave.first * FeedbackSlab::rows * place.depth, run.total);
      team.deal(wave.size(), [&](size_t task, size_t thread) {
        const size_t index = wave.first + task;
        const Range rows = intersect(scaled({index, index + 1}, FeedbackSlab::rows), {0, place.rows});
        FeedbackSlab& slab = slabs[thread];
        source_.read_rows(id, {rows, {0, place.depth}}, slab.weights(rows.size(), place.depth));
        slab.quantize(run.kernel, team, thread);
        for (size_t level = 0; level < code_widths.size(); ++level) {
          file_.write(place.starts[level] + rows.first * encoding_at(level).bytes(place.depth), slab.encoded(level));
          for (const size_t row : indices(rows))
            losses[index][level] += run.sensitivity.of_row(id, row) * slab.losses(level)[row - rows.first];
        }
      });
    });
    run.done += rounding_batches * place.rows * place.depth;
    for (const ByLevel<double>& part : losses)
      std::ranges::transform(losses_[id], part, losses_[id].begin(), std::plus());
    if (std::ranges::all_of(losses_[id], [](double loss) { return std::isfinite(loss); })) return;
    fail<Error>("tensor ", source_.name(id), " cannot be calibrated: its weights or their gradients are not finite");
  }

  const Graph& graph_;
  const TensorSource& source_;
  std::vector<Place> places_;  // By `ParameterId`.
  std::vector<ByLevel<double>> losses_;
  ScratchFile file_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::calibration
