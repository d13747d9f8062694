// How a row of a tensor becomes bytes: as plain elements, as our quantised groups, or packed.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tensorshard/checkpoint/scalar_type.hpp"
#include "tensorshard/kernels/group_record.hpp"
#include "tensorshard/kernels/packed/layout.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A row is a run of cells, and can be cut between any two.
struct Encoding {
  std::string name;                   ///< A type of safetensors, "Q4", "Q6" or "Q8", or that of a packed layout.
  ScalarType type = ScalarType::f32;  ///< The one that holds the decoded values.
  size_t cell_columns = 1;
  size_t cell_bytes = 0;
  void (*decode_group)(const std::byte*, float*) = nullptr;
  std::optional<PackedLayout> packed{};  ///< Its last cell may be short, and `decode_packed` decodes it.

  static Encoding plain(ScalarType type) {
    return {std::string(traits_of(type).safetensors_name), type, 1, traits_of(type).bytes};
  }

  static std::optional<Encoding> named(std::string_view name) {
    for (const Encoding& encoding : {grouped<4>(), grouped<6>(), grouped<8>()}) {
      if (encoding.name == name) return encoding;
    }
    if (const std::optional<PackedLayout> layout = PackedLayout::named(name)) {
      return Encoding{.name = std::string(name), .cell_columns = detail::cell_columns, .packed = layout};
    }
    const ScalarTraits* traits = find_scalar_type(&ScalarTraits::safetensors_name, name);
    return traits == nullptr ? std::nullopt : std::optional(plain(traits->type));
  }

  [[nodiscard]] bool quantized() const { return decode_group != nullptr || packed; }
  [[nodiscard]] size_t bytes(size_t columns) const {
    return packed ? packed->row_bytes(columns) : divide_up(columns, cell_columns) * cell_bytes;
  }

  void decode(const std::byte* row, std::span<float> out) const {
    if (!quantized()) return traits_of(type).widen(row, out.size(), out.data());
    std::array<float, quantized_group> group;
    for (size_t first = 0; first < out.size(); first += quantized_group, row += cell_bytes) {
      decode_group(row, group.data());
      std::copy_n(group.begin(), std::min(quantized_group, out.size() - first), &out[first]);
    }
  }

 private:
  template <unsigned Bits, class Record = GroupRecord<Bits>>
  static Encoding grouped() {
    return {std::string(Record::name), ScalarType::f32, quantized_group, Record::bytes, Record::decode};
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
