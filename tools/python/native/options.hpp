// Python's keyword arguments, which have the names of the library's options.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "cli/commands.hpp"
#include "python/native/json.hpp"

namespace python {

Json parse_options(const std::string& text);

/// The index of the value among `choices`.
std::optional<size_t> read_choice(const Fields& fields, std::string_view name,
                                  std::initializer_list<std::string_view> choices);
/// Bytes, or text such as "1.5G". 0 if it is absent.
std::uint64_t read_size(const Fields& fields, std::string_view name);

cli::ModelArguments read_model(const Fields& fields);
ts::ChatOptions read_generation(const Fields& fields, const ts::ModelInfo& model);

}  // namespace python
