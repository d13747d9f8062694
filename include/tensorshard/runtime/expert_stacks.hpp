// Between the stacks in which a checkpoint may hold a layer's experts, and the single matrices that the graph names.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/rearranged.hpp"
#include "tensorshard/checkpoint/stacks.hpp"
#include "tensorshard/layers/architecture.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class ExpertStacks {
 public:
  [[gnu::cold]] explicit ExpertStacks(const Architecture& model) : names_(model.names), hidden_(model.hidden) {
    const std::vector gate_and_up{names_.expert_gate, names_.expert_up};
    std::string start(names_.expert.substr(0, names_.expert.find('#')));
    if (names_.expert_stack != ExpertStack::none) {
      add_kind(concat(start, names_.stacked_up), gate_and_up);
      add_kind(concat(start, names_.stacked_down), {names_.expert_down});
      published_ = kinds_.size();
    }
    // In memory, transformers 5 stacks the experts of every family.
    if (!start.ends_with("experts.")) start += "experts.";
    add_kind(start + "gate_up_proj", gate_and_up);
    add_kind(start + "up_proj", {names_.expert_up});
    add_kind(start + "down_proj", {names_.expert_down});
  }

  /// A stack stays, and shows as unused, if its experts are also there one by one.
  [[gnu::cold]] void take_apart(NamedTensors& tensors) const {
    for (const auto& [name, stack] : NamedTensors(tensors)) {
      const Kind* kind = kind_of(name, stack->info());
      if (kind == nullptr) continue;
      const std::string layer = name.substr(0, name.size() - kind->name.size());
      if (tensors.contains(member_name(layer, *kind, 0, 0))) continue;
      const size_t experts = stack->info().rows(), parts = kind->modules.size();
      require_at_most(tensors.size() + experts * parts, max_tensors, stack->info().file, "tensors");
      tensors.erase(name);
      for (size_t expert = 0; expert < experts; ++expert) {
        TensorPointer member = member_of(stack, expert);
        if (!kind->bias && has_inputs_first(*kind, member->info())) member = transposed(member);
        for (size_t part = 0; part < parts; ++part)
          tensors[member_name(layer, *kind, expert, part)] = parts == 1 ? member : half_of(member, part);
      }
    }
  }

  /// Stacks the experts of a family that publishes them so.
  [[gnu::cold]] void put_together(NamedTensors& tensors) const {
    const NamedTensors single = tensors;
    for (const Kind& kind : std::span(kinds_).first(published_)) {
      const std::string first = member_name(".", kind, 0, 0);
      for (const auto& entry : single) {
        if (!entry.first.ends_with(first)) continue;
        const std::string layer = entry.first.substr(0, entry.first.size() - first.size() + 1);
        TensorList members;
        while (tensors.contains(member_name(layer, kind, members.size(), 0)))
          members.push_back(take_member(tensors, layer, kind, members.size()));
        tensors[layer + kind.name] = make_tensor<Stack>(layer + kind.name, in_one_type(std::move(members)));
      }
    }
  }

 private:
  struct Kind {
    std::string name;                       ///< Within a layer.
    std::vector<std::string_view> modules;  ///< Within an expert: one, or gate and up.
    bool bias = false;
  };

  void add_kind(std::string_view name, const std::vector<std::string_view>& modules) {
    kinds_.push_back({std::string(name), modules});
    kinds_.push_back({concat(name, "_bias"), modules, true});
  }

  [[nodiscard]] const Kind* kind_of(const std::string& name, const TensorInfo& info) const {
    for (const Kind& kind : kinds_) {
      const bool named = name.ends_with(concat(".", kind.name));
      if (named && info.shape.size() == (kind.bias ? 2 : 3) && info.elements() > 0) return &kind;
    }
    return nullptr;
  }

  [[nodiscard]] std::string member_name(std::string_view layer, const Kind& kind, size_t expert, size_t part) const {
    return concat(layer, indexed(names_.expert, expert), kind.modules[part], kind.bias ? ".bias" : ".weight");
  }

  [[nodiscard]] bool interleaved() const { return names_.expert_stack == ExpertStack::interleaved; }
  [[nodiscard]] bool publishes_inputs_first() const {
    return interleaved() || names_.expert_stack == ExpertStack::by_input;
  }

  /// Qwen3-VL's are saved either way, so a shape that tells comes before the family.
  [[nodiscard]] bool has_inputs_first(const Kind& kind, const TensorInfo& matrix) const {
    if (matrix.rows() == matrix.columns()) return publishes_inputs_first();
    return (kind.modules[0] == names_.expert_down ? matrix.columns() : matrix.rows()) == hidden_;
  }

  /// Of an odd number of rows, one half gets too many, which shows as a wrong shape.
  [[nodiscard]] TensorPointer half_of(const TensorPointer& both, size_t part) const {
    const size_t rows = both->info().rows();
    if (interleaved()) return select_rows(both, (rows + 1 - part) / 2, [part](size_t row) { return 2 * row + part; });
    return select_rows(both, (rows + part) / 2, [first = rows / 2 * part](size_t row) { return first + row; });
  }

  [[nodiscard, gnu::cold]] TensorPointer take_member(NamedTensors& tensors, std::string_view layer, const Kind& kind,
                                                     size_t expert) const {
    TensorList parts;
    for (size_t part = 0; part < kind.modules.size(); ++part)
      parts.push_back(take_tensor(tensors, member_name(layer, kind, expert, part)));
    parts = in_one_type(std::move(parts));
    const std::string name = concat(layer, kind.name);
    require_alike(name, parts);
    if (parts[0]->info().shape.size() != (kind.bias ? 1 : 2) || parts[0]->info().elements() == 0)
      fail<FileError>(parts[0]->info().file, ": experts of the shape ", shape_text(parts[0]->info().shape), " make no ",
                      name);
    TensorPointer member = join(name, parts, 0);
    if (const size_t rows = member->info().rows(); parts.size() == 2 && interleaved())
      member = select_rows(member, rows, [rows](size_t row) { return row % 2 * (rows / 2) + row / 2; });
    return !kind.bias && publishes_inputs_first() ? transposed(member) : member;
  }

  const TensorNames& names_;
  size_t hidden_;
  std::vector<Kind> kinds_;
  size_t published_ = 0;  ///< So many of the first are the family's own.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
