// One pass of one thread: the steps of a program, in order. It allocates nothing.
#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "tensorshard/runtime/execute/accelerator.hpp"
#include "tensorshard/runtime/execute/attention_schedule.hpp"
#include "tensorshard/runtime/execute/experts.hpp"
#include "tensorshard/runtime/execute/state.hpp"
#include "tensorshard/runtime/execute/texts.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class Interpreter {
 public:
  Interpreter(Worker& worker, const StepOutputs& outputs)
      : worker_(worker), rows_kernel_(worker.kernels.rows), outputs_(outputs) {}

  void run() {
    const Pass& pass = worker_.pass;
    const std::vector<Step>& steps = worker_.program().steps;
    const size_t end = pass.wanted_rows().empty() ? worker_.program().caching_steps : steps.size();
    const bool has_tables = worker_.space.has_tables;
    rows_ = pass.all_rows();
    write_all_angles();
    for (size_t index = 0; index < end;) {
      if (steps[index].on_device) {
        index = run_on_device(index, end);
        continue;
      }
      step_ = &steps[index];
      const Range token_rows = worker_.token_rows(index++);
      rows_ = step_->table_rows > 0 ? Range{0, step_->table_rows} : token_rows;
      if (step_->table_rows == 0 || !has_tables) run_step();
    }
    // The other threads have read it by now, for a pass has barriers.
    if (pass.encodes && !has_tables && worker_.thread == 0) worker_.space.has_tables = true;
  }

 private:
  void write_all_angles() {
    for (const size_t row : indices(worker_.own_rows(rows_))) {
      const PassToken& token = worker_.pass.tokens[row];
      for (size_t rope = 0; rope < worker_.space.angles.size(); ++rope) {
        write_angles(worker_.plan.graph.ropes[rope], token.position, token.long_rope,
                     worker_.space.angles[rope][row].data());
      }
    }
  }

  /// Returns the next step that is the host's.
  size_t run_on_device(size_t first, size_t end) {
    Range steps{first, first};
    while (steps.last < end && worker_.program().steps[steps.last].on_device) ++steps.last;
    const bool begins = !std::exchange(device_has_begun_, true);
    worker_.alone([&] {
      if (begins) worker_.team.device->begin_pass(worker_);
      worker_.team.device->run(worker_, steps, outputs_);
    });
    return steps.last;
  }

  void run_step() {
    switch (step_->kind) {
      case Step::Kind::compute:
        return std::visit([this](const auto& operation) { this->compute(operation); }, step_->node->operation);
      case Step::Kind::store:
        return store_keys_and_values(worker_, std::get<op::Attend>(step_->node->operation), *step_);
      case Step::Kind::copy:
        return update_rows(contributed_features(step_->split, worker_.partition, worker_.rank), [](size_t, Row) {});
      case Step::Kind::gather:
        return worker_.gather(input(), rows_, step_->split);
      case Step::Kind::reduce:
        return worker_.reduce(input(), rows_);
    }
  }

  using Row = std::span<float>;
  using Update = FunctionRef<void(size_t row, Row values)>;

  [[nodiscard]] MatrixView<float> input(size_t index = 0) const { return worker_.buffer(step_->inputs[index]); }
  [[nodiscard]] MatrixView<float> output() const { return worker_.buffer(step_->outputs[0]); }
  [[nodiscard]] Range columns() const { return worker_.features(step_->split); }

  /// Calls `update` with `own_columns` of each row of the output, which by then hold those of the first input, if any.
  [[gnu::noinline]] void update_rows(Range own_columns, Update update) {
    const MatrixView<float> out = output(), in = step_->inputs.empty() ? out : input();
    for (const size_t row : indices(worker_.own_rows(rows_))) {
      const Row values = out[row].subspan(own_columns.first, own_columns.size());
      if (in.data != out.data) std::copy_n(in[row].data() + own_columns.first, values.size(), values.begin());
      update(row, values);
    }
  }

  void compute(const op::Embed& operation) { embed(worker_, operation, output(), rows_); }
  void compute(const op::Project& /*operation*/) { project(worker_, *step_, rows_); }
  void compute(const op::Logits& operation) { apply_head(worker_, operation, input(), outputs_); }
  void compute(const op::Relate& operation) { relate(worker_, operation, *step_); }
  void compute(const op::Pool& operation) { pool(worker_, operation, input(), output()); }
  void compute(const op::Recent& operation) { gather_recent(worker_, operation, input(), output()); }
  void compute(const op::Scan& operation) { scan(worker_, operation, *step_); }
  void compute(const op::Experts& operation) { ExpertStep(worker_, operation, *step_, rows_).run(); }
  void compute(const op::RouterLogits& operation) { router_logits(worker_, operation, *step_, rows_); }
  void compute(const op::ProjectHeads& operation) { project_heads(worker_, operation, *step_, rows_); }

  void compute(const op::Splice& operation) {
    const Range own = columns();
    const size_t size = by_heads(step_->split) ? step_->split.head_size : own.size();
    for (const size_t row : indices(worker_.own_rows(rows_))) {
      float* out = output()[row].data() + own.first;
      for (size_t head = own.first / size; head < own.last / size; ++head) {
        for (size_t index = 0; index < step_->inputs.size(); ++index) {
          const Split& split = step_->node->inputs[index].split;
          const Range part = shifted(operation.parts[index], by_heads(split) ? head * split.head_size : 0);
          out = std::copy_n(&input(index)[row][part.first], part.size(), out);
        }
      }
    }
  }

  /// As with an embedding, one rank supplies a row and the others zeros.
  void compute(const op::Frames& operation) {
    update_rows(columns(), [&](size_t row, Row values) {
      if (worker_.rank == 0) return operation.write(worker_.pass.frames, row, values);
      std::ranges::fill(values, 0.0F);
    });
  }

  void compute(const op::Positions& operation) {
    update_rows(columns(), [&](size_t row, Row values) {
      const float* table = worker_.weights_of(row).floats[operation.table];
      const PassToken& token = worker_.pass.tokens[row];
      using Index = op::Positions::Index;
      const size_t index = operation.index == Index::position ? token.position
                           : operation.index == Index::type   ? token.type
                                                              : 0;
      std::copy_n(table + (index + operation.offset) * values.size(), values.size(), values.begin());
    });
  }

  void compute(const op::Sinusoids& operation) {
    update_rows(columns(), [&](size_t row, Row values) { operation.write(worker_.pass.tokens[row].position, values); });
  }

  void compute(const op::Table& operation) {
    const float* table = worker_.weights.floats[operation.parameter];
    update_rows(columns(), [&](size_t row, Row values) {
      std::copy_n(table + row * values.size(), values.size(), values.begin());
    });
  }

  void compute(const op::Vector& operation) {
    const Range own = columns();
    update_rows(own, [&](size_t row, Row values) {
      std::copy_n(worker_.weights_of(row).floats[operation.vector] + own.first, values.size(), values.begin());
    });
  }

  void compute(const op::Normalize& operation) {
    const MatrixView<float> in = input(), out = output();
    const Range own = columns();
    for (const size_t row : indices(worker_.own_rows(rows_))) {
      const RankWeights& weights = worker_.weights_of(row);
      const NormWeights norm{weights.find(operation.gain), weights.find(operation.bias), operation.epsilon,
                             operation.centred};
      for (size_t first = own.first; first < own.last; first += operation.group) {
        rows_kernel_.normalize(in[row].subspan(first, operation.group), norm, &out[row][first]);
      }
    }
  }

  void compute(const op::Add& operation) {
    const MatrixView<float> addend = input(1).block({}, columns());
    update_rows(columns(),
                [&](size_t row, Row values) { rows_kernel_.add(values, addend[row].data(), operation.factor); });
  }

  void compute(const op::Multiply& /*operation*/) {
    const MatrixView<float> factors = input(1);
    const Range own = columns();
    update_rows(own, [&](size_t row, Row values) {
      if (factors.columns == 1) return rows_kernel_.scale(values, factors[row][0]);
      rows_kernel_.multiply(values, factors[row].data() + own.first);
    });
  }

  void compute(const op::Map& operation) {
    update_rows(columns(), [&](size_t, Row values) { operation.apply(rows_kernel_, values); });
  }

  void compute(const op::QueryScale& operation) {
    update_rows(columns(), [&](size_t row, Row values) {
      rows_kernel_.scale(values, operation.at(worker_.pass.tokens[row].position));
    });
  }

  void compute(const op::Rotate& operation) {
    update_rows(columns(), [&](size_t row, Row values) {
      for (size_t first = 0; first < values.size(); first += step_->split.head_size) {
        operation.apply(rows_kernel_, &values[first], worker_.space.angles[operation.rope][row]);
      }
    });
  }

  void compute(const op::Attend& operation) {
    const Split& kv_split = step_->node->inputs[1].split;
    AttentionJob job{.operation = &operation,
                     .queries = input(),
                     .out = output(),
                     .kv_split = kv_split,
                     .heads = heads_of(step_->split, worker_.partition, worker_.rank),
                     .kv_heads = heads_of(kv_split, worker_.partition, worker_.rank),
                     .cache = worker_.cache(operation.cache),
                     .bias = {}};
    if (operation.bias) job.bias = worker_.weights.biases[*operation.bias];
    const Step& next = step_[1];  // The head comes last, or in an encoder the cache.
    AttentionSchedule(worker_, job, rows_).run(next.kind == Step::Kind::gather && next.inputs[0] == step_->outputs[0]);
  }

  Worker& worker_;
  const RowKernel& rows_kernel_;
  const StepOutputs& outputs_;
  const Step* step_ = nullptr;
  Range rows_;
  bool device_has_begun_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
