// Tensors of one shape that are stacked along a new first axis, as a layer's experts may be.
#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/assembled.hpp"
#include "tensorshard/checkpoint/stored_tensor.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class Stack final : public Tensor {
 public:
  Stack(std::string_view name, TensorList members) : Tensor(stacked_info(members)), members_(std::move(members)) {
    require_alike(name, members_);
  }

  [[nodiscard]] const TensorPointer& member(size_t index) const { return members_[index]; }

  /// Only a member can be read packed.
  [[nodiscard]] Packing packing() const override {
    return {Tensor::packing().encoding, members_[0]->packing().quantized};
  }

  void read(Block slice, Destination out) const override {
    const size_t width = members_[0]->info().columns();
    for (const size_t index : indices(slice.rows)) {
      // A part of a member's row, then whole rows, then a part again.
      for (size_t first = slice.columns.first; first < slice.columns.last;) {
        const size_t row = first / width, column = first % width, left = slice.columns.last - first;
        const size_t rows = column == 0 ? std::max<size_t>(left / width, 1) : 1,
                     columns = std::min(width - column, left);
        Destination corner = out.at(index - slice.rows.first, first - slice.columns.first, info().type);
        corner.stride = width;
        members_[index]->read({{row, row + rows}, {column, column + columns}}, corner);
        first += rows * columns;
      }
    }
  }

 private:
  static TensorInfo stacked_info(const TensorList& members) {
    TensorInfo info = members[0]->info();
    info.shape.insert(info.shape.begin(), members.size());
    return info;
  }

  TensorList members_;
};

/// To its stack, a member is one long row.
class StackMember final : public Tensor {
 public:
  StackMember(TensorPointer stack, size_t index)
      : Tensor({stack->info().type, {stack->info().shape.begin() + 1, stack->info().shape.end()}, stack->info().file}),
        stack_(std::move(stack)),
        index_(index) {}

  void read(Block slice, Destination out) const override {
    const size_t width = info().columns(), wanted = slice.columns.size();
    for_steps(slice.rows, wanted == width && out.stride == width ? slice.rows.size() : 1, [&](Range rows) {
      const size_t first = rows.first * width + slice.columns.first, count = rows.size() * wanted;
      stack_->read({{index_, index_ + 1}, {first, first + count}},
                   {out.at(rows.first - slice.rows.first, 0, info().type).data, count, out.as_stored});
    });
  }

 private:
  TensorPointer stack_;
  size_t index_;
};

/// `stack` has at least two axes.
[[gnu::cold]] inline TensorPointer member_of(const TensorPointer& stack, size_t index) {
  if (const auto* joined = dynamic_cast<const Stack*>(stack.get())) return joined->member(index);
  const auto* stored = dynamic_cast<const StoredTensor*>(stack.get());
  if (stored == nullptr) return make_tensor<StackMember>(stack, index);
  TensorLayout layout = stored->layout();
  layout.offset += index * layout.strides[0] * traits_of(layout.type).bytes;
  layout.shape.erase(layout.shape.begin());
  layout.strides.erase(layout.strides.begin());
  return stored_tensor(std::move(layout));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
