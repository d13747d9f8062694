// The tensors in which a quantised checkpoint holds one matrix, and reading their parts.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/packed/packed_tensor.hpp"
#include "tensorshard/checkpoint/stored_tensor.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A block of a tensor, widened if `T` is float, and otherwise as it is stored, in elements of that size.
template <class T>
std::vector<T> read_block(const Tensor& tensor, Block block) {
  std::vector<T> values(block.rows.size() * block.columns.size());
  if (values.empty()) return values;
  tensor.read(block, {reinterpret_cast<std::byte*>(values.data()), block.columns.size(), !std::is_same_v<T, float>});
  return values;
}

template <class T>
std::vector<T> read_all(const Tensor& tensor) {
  return read_block<T>(tensor, {{0, tensor.info().rows()}, {0, tensor.info().columns()}});
}

/// Takes apart `count` codes, a multiple of 8, that follow one another from the lowest bit up.
template <unsigned Bits>
void unpack_stream(const std::byte* in, size_t count, std::uint8_t* codes) {
  for (size_t first = 0; first < count; first += 8, in += Bits) {
    std::uint64_t word = 0;
    std::memcpy(&word, in, Bits);
    // Halves, quarters and eighths move apart, until each code has a byte.
    const auto part = [&](unsigned each, std::uint64_t starts) {
      const std::uint64_t mask = ((std::uint64_t{1} << each * Bits) - 1) * starts;
      word = (word & mask) | (word >> each * Bits & mask) << each * 8;
    };
    part(4, 1);
    part(2, 0x1'0000'0001U);
    part(1, 0x1'0001'0001'0001U);
    std::memcpy(codes + first, &word, sizeof word);
  }
}

inline void unpack_stream(const std::byte* in, size_t bits, size_t count, std::uint8_t* codes) {
  constexpr std::array by_bits{unpack_stream<2>, unpack_stream<3>, unpack_stream<4>, unpack_stream<5>,
                               unpack_stream<6>};
  bits == 8 ? void(std::memcpy(codes, in, count)) : by_bits[bits - 2](in, count, codes);
}

/// The tensors whose names start with that of a module. It checks them, and notes those that it has handed out.
class PackedModule {
 public:
  /// With a `matrix`, each tensor is a stack, and stands for that one of its matrices.
  PackedModule(const NamedTensors& tensors, std::string name, std::set<std::string>& used,
               std::optional<size_t> matrix = {})
      : tensors_(tensors), name_(std::move(name)), used_(used), matrix_(matrix) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool has(std::string_view part) const { return tensors_.contains(concat(name_, ".", part)); }

  [[nodiscard, gnu::cold]] TensorPointer take(std::string_view part, std::initializer_list<ScalarType> types) const {
    const auto found = tensors_.find(concat(name_, ".", part));
    if (found == tensors_.end()) fail<FileError>(file(), ": tensor ", name_, ".", part, " is missing");
    const TensorInfo& info = found->second->info();
    if (std::ranges::count(types, info.type) == 0) {
      fail<FileError>(info.file, ": tensor ", found->first, " is not ", traits_of(*types.begin()).torch_name);
    }
    used_.insert(found->first);
    if (!matrix_) return found->second;
    if (info.shape.size() != 3 || info.shape[0] <= *matrix_) misshapen(part, info, "that of a stack of experts");
    return view(found->second, info.type, {info.shape[1], info.shape[2]}, *matrix_ * info.columns());
  }

  [[nodiscard, gnu::cold]] TensorPointer take(std::string_view part, std::initializer_list<ScalarType> types,
                                              const std::vector<size_t>& shape) const {
    TensorPointer tensor = take(part, types);
    if (tensor->info().shape != shape) misshapen(part, tensor->info(), shape_text(shape));
    return tensor;
  }

  /// One that has two axes, neither of them empty.
  [[nodiscard, gnu::cold]] TensorPointer take_matrix(std::string_view part,
                                                     std::initializer_list<ScalarType> types) const {
    TensorPointer tensor = take(part, types);
    if (tensor->info().shape.size() != 2 || tensor->info().elements() == 0) misshapen(part, tensor->info(), "a matrix");
    return tensor;
  }

  /// Elements from `first` on, in another type and shape, which the caller has checked.
  [[nodiscard, gnu::cold]] TensorPointer view(const TensorPointer& tensor, ScalarType type, std::vector<size_t> shape,
                                              size_t first = 0) const {
    const auto* stored = dynamic_cast<const StoredTensor*>(tensor.get());
    if (stored == nullptr || !stored->layout().is_dense()) refuse("its tensors are not stored row by row");
    const TensorLayout& layout = stored->layout();
    return stored_tensor(
        TensorLayout::dense(layout.file, layout.offset + first * traits_of(layout.type).bytes, type, std::move(shape)));
  }

  /// The rows of a matrix as bytes.
  [[nodiscard]] TensorPointer bytes_of(const TensorPointer& tensor) const {
    const TensorInfo& info = tensor->info();
    return view(tensor, ScalarType::u8, {info.rows(), info.bytes() / info.rows()});
  }

  /// Completes `layout` for scales of `type`, each of which serves `group` columns of `depth`.
  [[nodiscard, gnu::cold]] PackedLayout layout_for(PackedLayout layout, ScalarType type, size_t group,
                                                   size_t depth) const {
    using enum PackedLayout::Scales;
    layout.scales = type == ScalarType::f16 ? f16 : type == ScalarType::bf16 ? bf16 : f32;
    layout.group = group >= depth ? cell_columns : std::gcd(group, cell_columns);
    if (!layout.is_valid()) refuse(concat("codes of ", layout.bits, " bits in groups of ", group, " are not read"));
    return layout;
  }

  /// From each column's group, the order that brings the groups together. Empty if they lie so already.
  [[nodiscard, gnu::cold]] std::vector<std::uint32_t> order_by_group(std::string_view part, size_t group,
                                                                     size_t depth) const {
    if (!has(part)) return {};
    const std::vector<std::uint32_t> groups = read_all<std::uint32_t>(*take(part, {ScalarType::i32}, {depth}));
    std::vector<std::uint32_t> order(depth), filled(divide_up(depth, group));
    for (std::uint32_t column = 0; column < depth; ++column) {
      const size_t own = groups[column];
      if (own >= filled.size() || filled[own] == std::min(group, depth - own * group))
        refuse(concat("its ", part, " does not deal the columns into groups of ", group));
      order[own * group + filled[own]++] = column;
    }
    if (std::ranges::is_sorted(order)) order.clear();
    return order;
  }

  [[nodiscard]] TensorInfo info(size_t rows, size_t depth) const { return {.shape = {rows, depth}, .file = file()}; }

  [[noreturn]] void refuse(std::string_view why) const { fail<Unsupported>(file(), ": ", name_, ": ", why); }

  [[noreturn]] void misshapen(std::string_view part, const TensorInfo& info, std::string_view wanted) const {
    fail<FileError>(info.file, ": tensor ", name_, ".", part, " has the shape ", shape_text(info.shape), ", not ",
                    wanted, ": check that config.json describes how these weights were quantised");
  }

 private:
  [[nodiscard]] const std::filesystem::path& file() const {
    return tensors_.lower_bound(name_ + ".")->second->info().file;
  }

  const NamedTensors& tensors_;
  std::string name_;
  std::set<std::string>& used_;
  std::optional<size_t> matrix_;
};

inline constexpr std::initializer_list<ScalarType> scale_types{ScalarType::f16, ScalarType::bf16, ScalarType::f32};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
