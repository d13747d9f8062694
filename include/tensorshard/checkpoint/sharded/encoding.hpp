// How a row of a tensor becomes bytes: as plain elements, or as quantised groups.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "tensorshard/checkpoint/scalar_type.hpp"
#include "tensorshard/kernels/group_record.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A row is a run of cells, and can be cut between any two.
struct Encoding {
  std::string_view name;              ///< A type of safetensors, or "Q4", "Q6" or "Q8".
  ScalarType type = ScalarType::f32;  ///< The one that holds the decoded values.
  size_t cell_columns = 1;
  size_t cell_bytes = 0;
  void (*decode_group)(const std::byte*, float*) = nullptr;

  static Encoding plain(ScalarType type) { return {traits_of(type).safetensors_name, type, 1, traits_of(type).bytes}; }

  static std::optional<Encoding> named(std::string_view name) {
    for (const Encoding& encoding : {grouped<4>(), grouped<6>(), grouped<8>()}) {
      if (encoding.name == name) return encoding;
    }
    const ScalarTraits* traits = find_scalar_type(&ScalarTraits::safetensors_name, name);
    return traits == nullptr ? std::nullopt : std::optional(plain(traits->type));
  }

  [[nodiscard]] bool quantized() const { return decode_group != nullptr; }
  [[nodiscard]] size_t bytes(size_t columns) const { return divide_up(columns, cell_columns) * cell_bytes; }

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
    return {Record::name, ScalarType::f32, quantized_group, Record::bytes, Record::decode};
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
