// The steps of a program as commands to a device: the counterpart of the host's `Interpreter`. It allocates nothing.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "tensorshard/device/experts.hpp"
#include "tensorshard/runtime/execute/products.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

class DeviceInterpreter {
 public:
  DeviceInterpreter(DeviceTeam& device, const Worker& worker, const StepOutputs& outputs)
      : device_(device), space_(device.space), weights_(device.weights), worker_(worker), outputs_(outputs) {}

  void run(Range steps) {
    const std::vector<StepTransfers>& transfers =
        worker_.pass.encodes ? device_.encoder_transfers : device_.decoder_transfers;
    for (index_ = steps.first; index_ < steps.last; ++index_) {
      step_ = &worker_.program().steps[index_];
      rows_ = worker_.token_rows(index_);
      for (const auto& [id, own] : transfers[index_].uploads)
        device_.queue.write(buffer(id).from(0, own.first), worker_.buffer(id).block(rows_, own));
      std::visit([this](const auto& operation) { this->compute(operation); }, step_->node->operation);
      for (const auto& [id, own] : transfers[index_].downloads)
        device_.queue.read(buffer(id).from(0, own.first), worker_.buffer(id).block(rows_, own));
    }
    device_.queue.wait();
  }

 private:
  using Function = Elementwise::Function;

  [[nodiscard]] DeviceView all_rows_of(BufferId id) const {
    return (worker_.pass.encodes ? space_.encoder : space_.decoder)[id].view();
  }
  /// From the step's first row.
  [[nodiscard]] DeviceView buffer(BufferId id) const { return all_rows_of(id).from(rows_.first); }
  [[nodiscard]] DeviceView input(size_t index = 0) const { return buffer(step_->inputs[index]); }
  [[nodiscard]] DeviceView output() const { return buffer(step_->outputs[0]); }
  [[nodiscard]] Range columns() const { return worker_.features(step_->split); }
  /// From the rank's first column, in heads of `size`.
  [[nodiscard]] DeviceView own(const DeviceView& view, size_t size = 0) const {
    return view.from(0, columns().first).in_heads_of(size);
  }
  [[nodiscard]] Extent heads_of_size(size_t size) const { return {rows_.size(), size, columns().size() / size}; }

  void map(const DeviceView& in, Elementwise each = {}) const {
    each.second = own(each.second);
    device_.rows.map(own(output()), own(in), {rows_.size(), columns().size()}, each);
  }

  template <class Operation>
  void compute(const Operation& /*operation*/) const {
    fail<Error>("a step that has no device kernel was placed on the device");
  }

  void compute(const op::Vector& operation) const { map({weights_.find(operation.vector)}); }
  void compute(const op::Add& operation) const { map(input(), {Function::add, operation.factor, input(1)}); }

  void compute(const op::Multiply& /*operation*/) const {
    map(input(), {Function::multiply, 0, step_->node->inputs[1].width() == 1 ? input(1).spread() : input(1)});
  }

  void compute(const op::QueryScale& /*operation*/) const {
    map(input(), {Function::multiply, 0, device_.tables.factors(index_).from(rows_.first)});
  }

  void compute(const op::Map& operation) const {
    using Given = op::Map::Function;
    const Function function = operation.function == Given::scale      ? Function::scale
                              : operation.function == Given::clamp    ? Function::clamp
                              : operation.function == Given::soft_cap ? Function::soft_cap
                                                                      : Function::activate;
    map(input(), {function, operation.constant, {}, operation.activation});
  }

  void compute(const op::Splice& operation) const {
    const size_t size = by_heads(step_->split) ? step_->split.head_size : step_->split.width;
    DeviceView out = own(output(), size);
    for (size_t index = 0; index < step_->inputs.size(); ++index) {
      const Split& split = step_->node->inputs[index].split;
      const Range part = operation.parts[index];
      const size_t stride = by_heads(split) ? split.head_size : 0;
      device_.rows.map(out, input(index).from(0, columns().first / size * stride + part.first).in_heads_of(stride),
                       {rows_.size(), part.size(), columns().size() / size});
      out = out.from(0, part.size());
    }
  }

  void compute(const op::Normalize& operation) const {
    const size_t size = operation.group;
    device_.rows.normalize(
        own(output(), size), own(input(), size), heads_of_size(size),
        {weights_.find(operation.gain), weights_.find(operation.bias), operation.epsilon, operation.centred});
  }

  void compute(const op::Rotate& operation) const {
    const size_t size = step_->split.head_size;
    device_.rows.rotate(own(output(), size), own(input(), size), heads_of_size(size),
                        space_.angles[operation.rope].view().from(rows_.first),
                        worker_.plan.graph.ropes[operation.rope].frequencies.size(), operation.adjacent);
  }

  void compute(const op::RouterLogits& operation) const {
    const size_t depth = step_->node->inputs[0].width();
    const DeviceView router{weights_.find(operation.module.weight), 0, depth};
    device_.rows.dots(own(output()), input(), {rows_.size(), columns().size()}, router.from(columns().first), depth);
  }

  /// Consecutive matrices that take the same operands share them.
  void compute(const op::Project& /*operation*/) const {
    const DeviceMatrix* prepared = nullptr;
    DeviceView operands;
    for (size_t index = 0; index < step_->matrices.size(); ++index) {
      const MatrixId id = step_->matrices[index];
      const DeviceMatrix& matrix = weights_.matrices[id];
      const DeviceProducts& kernels = device_.products(matrix);
      if (prepared == nullptr || prepared->inputs != matrix.inputs ||
          prepared->format->quantized() != matrix.format->quantized()) {
        operands = kernels.prepare(matrix, input(), rows_.size(), 1, space_.operands.get());
        prepared = &matrix;
      }
      const DeviceView out = buffer(step_->outputs[index]).from(0, worker_.weights.matrices[id].rows.first);
      kernels.multiply(out, operands, matrix, rows_.size());
    }
  }

  void compute(const op::ProjectHeads& operation) const {
    const DeviceMatrix& matrix = weights_.matrices[operation.matrix];
    const DeviceProducts& kernels = device_.products(matrix);
    const Range heads = heads_of(step_->split, worker_.partition, worker_.rank);
    const size_t depth = matrix.columns.size();
    const DeviceView in = input().from(0, heads.first * depth).in_heads_of(depth);
    kernels.multiply(own(output(), step_->split.head_size),
                     kernels.prepare(matrix, in, rows_.size(), heads.size(), space_.operands.get()), matrix,
                     rows_.size(), heads.size());
  }

  void compute(const op::Attend& operation) const {
    const DevicePages pages = device_.cache.pages(operation.cache);
    const TokenTable& tokens = device_.tables.tokens(index_);
    if (step_->kind == Step::Kind::store)
      return device_.attention.store(pages, device_.tables.memory(), tokens, rows_.size(), input(0), input(1));
    DeviceAttentionJob job{.out = all_rows_of(step_->outputs[0]),
                           .queries = all_rows_of(step_->inputs[0]),
                           .rows = rows_,
                           .heads = heads_of(step_->split, worker_.partition, worker_.rank),
                           .group = step_->node->inputs[1].split.group,
                           .scale = operation.scale,
                           .soft_cap = operation.soft_cap,
                           .sinks = weights_.find(operation.sinks),
                           .states = space_.states.get(),
                           .state_floats = space_.state_floats};
    if (operation.bias) {
      const BiasSpec& bias = worker_.plan.graph.biases[*operation.bias];
      job.bias_kind = bias.kind;
      job.biases = weights_.biases[*operation.bias].get();
      job.bias_entries = std::max<size_t>(bias.entries(), 1);
    }
    device_.attention.attend(pages, device_.tables.memory(), tokens, job);
  }

  void compute(const op::Experts& operation) const {
    const auto optional_input = [&](std::optional<size_t> index) { return index ? input(*index) : DeviceView{}; };
    const RoutingJob job{.routing = operation.routing,
                         .tokens = rows_.size(),
                         .count = operation.count,
                         .chosen = operation.chosen,
                         .logits = input(1),
                         .bias = optional_input(operation.choice_bias),
                         .factors = optional_input(operation.factors)};
    DeviceExpertStep(device_, worker_, operation, job).run(output(), input());
  }

  void compute(const op::Logits& operation) const {
    const Pass& pass = worker_.pass;
    const DeviceView states = all_rows_of(step_->inputs[0]);
    read_hidden(states);
    if (pass.logits.rows.empty()) return;

    const DeviceMatrix& head = weights_.matrices[operation.matrix];
    const DeviceProducts& kernels = device_.products(head);
    const DeviceView logits = space_.logits.view();
    const Range all{0, pass.logits.rows.size()}, ids = worker_.weights.matrices[operation.matrix].rows;
    for_steps(all, DeviceWorkspace::logit_rows, [&](Range some) {
      const Extent extent{some.size(), ids.size()};
      const Picks picks{device_.tables.memory(), some.first};
      kernels.multiply(logits, kernels.prepare(head, states, some.size(), 1, space_.operands.get(), picks), head,
                       some.size());
      if (cl_mem offsets = weights_.find(operation.offsets))
        device_.rows.map(logits, logits, extent, {Function::add, 1, {offsets, ids.first}});
      if (operation.soft_cap > 0) device_.rows.map(logits, logits, extent, {Function::soft_cap, operation.soft_cap});
      device_.queue.read(logits, outputs_.logits.block(shifted(some, pass.logits.first_result), ids));
    });
    if (!outputs_.gather_logits || worker_.partition.ranks() == 1) return;
    device_.queue.wait();
    worker_.team.gather(outputs_.logits, [&](size_t rank) {
      return Block{shifted(all, pass.logits.first_result), worker_.partition.slice(outputs_.logits.columns, rank)};
    });
  }

  /// Consecutive rows go in one transfer.
  void read_hidden(const DeviceView& states) const {
    const auto& [rows, first_result] = worker_.pass.hidden;
    for (Range run; run.last < rows.size();) {
      run = {run.last, run.last + 1};
      while (run.last < rows.size() && rows[run.last] == rows[run.last - 1] + 1) ++run.last;
      device_.queue.read(states.from(rows[run.first]),
                         outputs_.hidden.block(shifted(run, first_result), {0, outputs_.hidden.columns}));
    }
  }

  DeviceTeam& device_;
  const DeviceWorkspace& space_;
  const DeviceWeights& weights_;
  const Worker& worker_;
  const StepOutputs& outputs_;
  size_t index_ = 0;
  const Step* step_ = nullptr;
  Range rows_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
