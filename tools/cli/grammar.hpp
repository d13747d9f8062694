// The kinds of option that commands have.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "cli/commands.hpp"
#include "cli/help.hpp"
#include "cli/values.hpp"

namespace cli {

inline constexpr size_t most_threads = 4096;

using Take = std::function<void(const std::string& value)>;

/// Values reach `take` as they were typed. CLI11's own conversions would split a prompt that looks like a list.
inline CLI::Option* option(CLI::App& command, const std::string& name, const std::string& form, const std::string& help,
                           Take take) {
  const auto each = [take = std::move(take)](const CLI::results_t& values) {
    std::ranges::for_each(values, take);
    return true;
  };
  return command.add_option(name, each, help)->type_name(form);
}

inline CLI::Option* repeated(CLI::Option* option) {
  return option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

inline CLI::Option* texts(CLI::App& command, const std::string& name, const std::string& form, const std::string& help,
                          std::vector<std::string>& values) {
  return repeated(option(command, name, form, help, [&values](const std::string& text) { values.push_back(text); }));
}

inline CLI::Option* count(CLI::App& command, const std::string& name, const std::string& help, size_t& value,
                          size_t least, size_t most = size_t{1} << 31U) {
  const auto take = [=, &value](const std::string& text) {
    value = parse_number<size_t>(name, text);
    if (value >= least && value <= most) return;
    throw CLI::ValidationError(name, ts::detail::concat(value, " is not from ", least, " to ", most));
  };
  return option(command, name, "N", value == 0 ? help : ts::detail::concat(help, " [", value, "]"), take);
}

template <class Number>
CLI::Option* number(CLI::App& command, const std::string& name, const std::string& help, std::optional<Number>& value) {
  return option(command, name, std::is_integral_v<Number> ? "N" : "X", help,
                [=, &value](const std::string& text) { value = parse_number<Number>(name, text); });
}

inline CLI::Option* ids(CLI::App& command, const std::string& name, const std::string& help,
                        std::function<void(Ids)> take) {
  return option(command, name, "1,2,3", help,
                [name, take = std::move(take)](const std::string& text) { take(parse_list<ts::TokenId>(name, text)); });
}

inline void add_format_options(CLI::App& command, DataArguments& data) {
  option(command, "--format", "", "JSON Lines count as json, and TSV as csv [by the file's name and start]",
         [&](const std::string& text) { data.format = text; })
      ->check(CLI::IsMember({"text", "json", "csv"}));
  option(command, "--column", "NAME", "The rows' column of text [input_ids, or else text]",
         [&](const std::string& text) { data.column = text; });
}

/// `name` is the option for the file.
inline void add_data_options(CLI::App& command, const std::string& name, DataArguments& data) {
  const Heading heading(command, "Data");
  option(command, name, "FILE", "UTF-8 text, or rows as JSON, CSV or TSV; - for standard input",
         [&](const std::string& text) { data.file = text; })
      ->required();
  add_format_options(command, data);
  count(command, "--context", "Tokens in a window of text [1024, or the model's context if less]", data.context, 2);
}

}  // namespace cli
