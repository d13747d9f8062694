#include "cli/console.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <system_error>
#include <utility>

#include "cli/host.hpp"

namespace cli {
namespace {

using tensorshard::detail::concat;

bool bar_on_screen = false;
bool muted = false;

void write_error(std::string_view text) {
  if (Host::current() != nullptr) return;
  if (std::exchange(bar_on_screen, false)) std::fputs("\r\033[K", stderr);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

bool has_bars() { return !muted && isatty(STDERR_FILENO) != 0; }

void show_bytes(const tensorshard::Progress& progress, double seconds) {
  const double done = static_cast<double>(progress.bytes_done) / static_cast<double>(progress.bytes_total);
  std::string line(progress.task);
  if (progress.files > 0)
    line += concat(" ", progress.files, progress.task == "loading" ? " shard" : " file", progress.files > 1 ? "s" : "");
  const std::string amount = concat(fixed(100 * done, 0), "% of ", readable_bytes(progress.bytes_total));
  show_bar(line, done, done > 0 ? concat(amount, ", ", fixed(seconds * (1 - done) / done, 0), " s left") : amount);
}

}  // namespace

void mute() { muted = true; }

bool prints_to_terminal() {
  static const bool terminal = isatty(STDOUT_FILENO) != 0;
  return terminal;
}

void print(std::string_view text) {
  if (Host* host = Host::current()) return host->print(text);
  if (muted) return;
  const bool terminal = prints_to_terminal();
  const std::string shown = terminal ? tensorshard::detail::escape_controls(text, "\t\n\r") : "";
  if (terminal) text = shown;
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  tensorshard::detail::fail<tensorshard::FileError>("cannot write to standard output: ",
                                                    std::generic_category().message(errno));
}

void print_aside(std::string_view text) {
  if (muted) return;
  const std::string shown = tensorshard::detail::escape_controls(text, "\t\n");
  write_error(isatty(STDERR_FILENO) != 0 ? concat("\033[2m", shown, "\033[0m") : shown);
}

void note(std::string_view line) { write_error(tensorshard::detail::printable(line) + "\n"); }

std::string with_flags(std::string_view message) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 13> flags{
      {{"memory budget", "--max-memory"},
       {"scratch folder", "--scratch"},
       {"larger cache", "--cache"},
       {"use comm::Mpi", "--comm mpi"},
       {"ignores top-k", "--top-k"},
       {"ignores top-p", "--top-p"},
       {"ignores min-p", "--min-p"},
       {"ignores the seed", "--seed"},
       {"give a temperature", "--temperature"},
       {"number of new tokens", "--max-new-tokens"},
       {"LoRA rank", "--lora-rank"},
       {"a template of your own", "--chat-template FILE"},
       {"pass its folder instead", "--model FOLDER"}}};
  std::string text(message);
  for (const auto& [words, flag] : flags) {
    if (const size_t at = text.find(words); at != std::string::npos)
      text.insert(at + words.size(), concat(" (", flag, ")"));
  }
  return text;
}

void warn(std::string_view message) {
  if (Host* host = Host::current()) return host->warn(message);
  if (!muted) note(concat("warning: ", with_flags(message)));
}

void show_bar(std::string_view task, double done, std::string_view remark) {
  if (Host* host = Host::current()) return host->show_bar(task, done, remark);
  if (!has_bars()) return;
  constexpr std::size_t width = 20;
  const auto filled = static_cast<std::size_t>(done * width);
  write_error(concat(task, " [", std::string(filled, '#'), std::string(width - filled, '.'), "] ", remark));
  bar_on_screen = true;
}

void hide_bar() { write_error(""); }

tensorshard::ProgressCallback progress_bar() {
  if (Host* host = Host::current()) return [host](const tensorshard::Progress& now) { return host->progress(now); };
  if (!has_bars()) return {};
  return [clock = Stopwatch(), drawn = -1.0](const tensorshard::Progress& progress) mutable {
    if (progress.bytes_done == 0) clock = {}, drawn = -1;
    if (progress.bytes_done >= progress.bytes_total) {
      hide_bar();
    } else if (clock.seconds() > drawn + 0.1) {
      drawn = clock.seconds();
      show_bytes(progress, drawn);
    }
    return true;
  };
}

std::string fixed(double value, int decimals) {
  std::array<char, 400> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value, std::chars_format::fixed, decimals).ptr};
}

std::string readable_bytes(std::uint64_t bytes) {
  auto value = static_cast<double>(bytes) / 1024;
  for (const char* unit : {" KiB", " MiB", " GiB"}) {
    if (value < 1024) return fixed(value, 1) + unit;
    value /= 1024;
  }
  return fixed(value, 1) + " TiB";
}

}  // namespace cli
