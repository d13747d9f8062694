// The frozen model whose logits a student is drawn towards.
#pragma once

#include <filesystem>
#include <memory>

#include "tensorshard/train/examples.hpp"
#include "tensorshard/train/job.hpp"
#include "tensorshard/train/operations/forward.hpp"
#include "tensorshard/train/student.hpp"
#include "tensorshard/train/weights/held.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class TeacherModel {
 public:
  /// Every process reads the teacher. It takes no memory before `load`.
  [[gnu::cold]] TeacherModel(const TrainingJob& job, const Architecture& student, const RankResources& resources,
                             const WarningCallback& warn)
      : folder_(job.options.teacher.folder),
        config_(config_at(model_files_of(folder_))),
        model_(recognize(job.families, config_)),
        checkpoint_(open_weights(folder_, config_, model_, warn)),
        graph_(graph_for(student, job)),
        network_(Roster(graph_, /*frozen=*/true), resources.peers, 1, false, 1, 0),
        frozen_({folder_, *checkpoint_, model_,
                 job.options.teacher.kernels != nullptr ? *job.options.teacher.kernels : job.dtype},
                graph_, network_.roster, resources, zero_stage(job.options) == 3, warn),
        weights_(network_, {}, &frozen_, nullptr, resources.peers) {
    warn_of_adapter_beside(folder_, "distillation", warn);
  }

  [[nodiscard]] size_t bytes() const { return frozen_.bytes(); }
  void load(const ProgressCallback& on_progress) { frozen_.load(weights_.views, on_progress); }

  /// For the same pass as `student`. Collective.
  Matrix logits(const Context& student) {
    Context context{.graph = graph_,
                    .network = network_,
                    .views = weights_.views,
                    .gradients = nullptr,
                    .team = student.team,
                    .kernels = student.kernels,
                    .peers = student.peers,
                    .tape = student.tape,
                    .batch = student.batch,
                    .token_weight = 0,
                    .router_weight = 0,
                    .padding_id = {},
                    .hold = [&](Range nodes) { weights_.hold(graph_, nodes); }};
    context.tape.recording = false;
    Matrix result = Forward(context).logits(/*recompute=*/false);
    context.tape.recording = true;
    return result;
  }

 private:
  Graph graph_for(const Architecture& student, const TrainingJob& job) {
    if (!student.has_decoder()) model_.fit_to(Task::classify);
    const TaskHead &own = model_.encoder_parts.head, &wanted = student.encoder_parts.head;
    if (model_.has_decoder() != student.has_decoder() || model_.encoder.empty() != student.encoder.empty() ||
        own.kind != wanted.kind || own.labels != wanted.labels) {
      fail<InvalidArgument>("the teacher ", folder_, " does not predict what the student does: both must be decoders, ",
                            "encoder-decoders, or classifiers with the same labels");
    }
    if (objective_of(student) != Objective::classes)
      fail<Unsupported>("a teacher's logits are learnt by a softmax, which scores do not have");
    try {
      const Examples examples(job.training_data(), model_, "");
    } catch (const InvalidArgument& error) {
      fail<InvalidArgument>("for the teacher ", folder_, ", ", error.what());
    }
    model_.tied = ties_head(model_, *checkpoint_);
    Graph graph = Transformer::graph_of(model_);
    Forward::require_derivatives(graph, model_.name, "a teacher");
    return graph;
  }

  std::filesystem::path folder_;
  Config config_;
  Architecture model_;
  std::unique_ptr<Checkpoint> checkpoint_;
  Graph graph_;
  Network network_;
  FrozenWeights frozen_;
  HeldWeights weights_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
