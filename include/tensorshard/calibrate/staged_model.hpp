// Training's float32 passes, with the weights of only one stage in memory.
#pragma once

#include <memory>
#include <vector>

#include "tensorshard/calibrate/stages.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/comm/single.hpp"
#include "tensorshard/runtime/tensor_source.hpp"
#include "tensorshard/train/operations/forward.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::calibration {

using training::MicroBatch;
using Variables = training::Forward::Variables;

class StagedModel {
 public:
  StagedModel(const Graph& graph, const TensorSource& source, training::ThreadTeam& own_team)
      : stages(StageCutter::stages_of(graph)),
        team(own_team),
        tape(team),
        graph_(graph),
        source_(source),
        views_(graph.table.parameters.size()),
        network_(training::Roster(graph), *peers_, 1, false, unlimited, unlimited) {}

  /// Every parameter has its addresses, but only those of `stage` get memory.
  void load(const Stage& stage) {
    unload();
    weights_ = Buffer(network_.layout.held_elements() * sizeof(float), /*sparse=*/true);
    for (const ParameterId id : stage.parameters) {
      const Parameter& parameter = graph_.table.parameters[id];
      const Range columns{0, parameter.columns()};
      const MatrixView<float> values{weights_.as<float>() + network_.layout.start(network_.places[id].id),
                                     parameter.rows(), columns.size(), columns.size()};
      views_[id] = {reinterpret_cast<const std::byte*>(values.data)};
      team.split(values.rows, panel_rows, [&](Range rows) {
        source_.checkpoint()->read(source_.name(id), {rows, columns}, values.block(rows, columns));
      });
    }
  }

  void unload() { weights_ = {}; }

  /// Runs the stage that is loaded on `live`, which becomes what later stages need. `then` may unwind the tape.
  void run(const Stage& stage, const MicroBatch& batch, Variables& live, const training::Observers& observers = {},
           const std::function<void()>& then = {}) {
    training::Context context{.graph = graph_,
                              .network = network_,
                              .views = views_,
                              .gradients = nullptr,
                              .team = team,
                              .kernels = team.kernels,
                              .peers = *peers_,
                              .tape = tape,
                              .batch = batch,
                              .token_weight = 1,
                              .router_weight = 0,
                              .padding_id = {},
                              .observers = observers};
    training::Forward forward(context);
    forward.run_nodes(stage.nodes, live);
    if (then) then();
    tape.forget();
  }

  const std::vector<Stage> stages;
  training::ThreadTeam& team;
  training::Tape tape;

 private:
  static constexpr size_t unlimited = size_t{1} << 48U;

  const Graph& graph_;
  const TensorSource& source_;
  comm::Single world_;
  std::unique_ptr<Exchange> peers_ = erase(world_);
  training::Views views_;
  training::Network network_;
  Buffer weights_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::calibration
