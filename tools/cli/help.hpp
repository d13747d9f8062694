// The layout of --help.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace cli {

/// The options that a command gains while this lives are listed under `title`.
class Heading {
 public:
  Heading(CLI::App& command, const std::string& title)
      : defaults_(*command.option_defaults()), outer_(defaults_.get_group()) {
    defaults_.group(title);
  }
  Heading(const Heading&) = delete;
  Heading& operator=(const Heading&) = delete;
  ~Heading() { defaults_.group(outer_); }  // NOLINT(bugprone-exception-escape): the name was accepted before.

  void next(const std::string& title) { defaults_.group(title); }

 private:
  CLI::OptionDefaults& defaults_;
  std::string outer_;
};

/// What a command needs comes first, then its own options, then those that it shares with others.
class HelpFormatter : public CLI::FormatterBase {
 public:
  std::string make_help(const CLI::App* app, std::string name, CLI::AppFormatMode /*mode*/) const override {
    std::string commands;
    std::vector<Section> sections{{"Required", ""}};
    for (const CLI::App* part : app->get_subcommands({})) {
      if (!part->get_name().empty()) {
        commands += entry(part->get_name(), part->get_description());
        continue;
      }
      for (const CLI::Option* option : part->get_options()) {
        if (option != part->get_help_ptr()) add(sections, part->get_description(), *option);
      }
    }
    std::vector<const CLI::Option*> options = app->get_options();
    std::erase_if(options, [&](const CLI::Option* option) {
      return option->get_group().empty() || (option == app->get_help_ptr() && commands.empty());
    });
    std::multimap<int, const CLI::Option*> ranked;  // It keeps the order within a rank.
    for (const CLI::Option* option : options) ranked.emplace(rank_of(option), option);
    for (const auto& [rank, option] : ranked) {
      add(sections, option->get_required() ? "Required" : option->get_group(), *option);
    }

    std::string text =
        app->get_description() + "\n\nUsage: " + name + (commands.empty() ? "" : " COMMAND") + " [OPTIONS]\n";
    if (!commands.empty()) text += "\nCommands:\n" + commands;
    for (const auto& [title, entries] : sections) {
      if (!entries.empty()) text.append("\n").append(title).append(":\n").append(entries);
    }
    return text + (commands.empty() ? "" : "\nEach command has its own --help. Defaults are in brackets.\n");
  }

 private:
  struct Section {
    std::string title;
    std::string entries;
  };

  /// Every command gains --comm before its other options, but it matters least.
  static int rank_of(const CLI::Option* option) {
    if (option->get_required() || option->get_group() == "Options") return 0;
    return option->check_lname("comm") ? 2 : 1;
  }

  static std::string entry(const std::string& left, const std::string& right) {
    constexpr std::size_t indent = 2, column = 28;
    const std::size_t used = indent + left.size();
    return std::string(indent, ' ') + left +
           (used + 2 > column ? "\n" + std::string(column, ' ') : std::string(column - used, ' ')) + right + "\n";
  }

  /// CLI11 spells a choice "N:{a,b}".
  static std::string form_of(const CLI::Option& option) {
    std::string form = option.get_type_name();
    if (const std::size_t choices = form.find(":{"); choices != std::string::npos) {
      form = form.substr(choices + 2, form.size() - choices - 3);
      std::ranges::replace(form, ',', '|');
    }
    return option.get_expected_max() == 0 ? "" : " " + form;
  }

  static void add(std::vector<Section>& sections, const std::string& title, const CLI::Option& option) {
    const auto found = std::ranges::find(sections, title, &Section::title);
    Section& section = found != sections.end() ? *found : sections.emplace_back(Section{title, ""});
    section.entries += entry(option.get_name() + form_of(option), option.get_description());
  }
};

}  // namespace cli
