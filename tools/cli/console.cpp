#include "cli/console.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <system_error>
#include <utility>

namespace cli {
namespace {

using tensorshard::detail::concat;

bool bar_on_screen = false;
bool muted = false;

void write_error(std::string_view text) {
  if (std::exchange(bar_on_screen, false)) std::fputs("\r\033[K", stderr);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

std::string bar_line(const tensorshard::Progress& progress, double seconds) {
  constexpr std::size_t width = 20;
  const double done = static_cast<double>(progress.bytes_done) / static_cast<double>(progress.bytes_total);
  const auto filled = static_cast<std::size_t>(done * width);
  std::string line(progress.task);
  if (progress.files > 0)
    line += concat(" ", progress.files, progress.task == "loading" ? " shard" : " file", progress.files > 1 ? "s" : "");
  line += concat(" [", std::string(filled, '#'), std::string(width - filled, '.'), "] ", fixed(100 * done, 0), "% of ",
                 readable_bytes(progress.bytes_total));
  return done > 0 ? concat(line, ", ", fixed(seconds * (1 - done) / done, 0), " s left") : line;
}

}  // namespace

void mute() { muted = true; }

void print(std::string_view text) {
  if (muted) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  tensorshard::detail::fail<tensorshard::FileError>("cannot write to standard output: ",
                                                    std::generic_category().message(errno));
}

void note(std::string_view line) { write_error(concat(line, "\n")); }
void warn(std::string_view message) {
  if (!muted) note(concat("warning: ", message));
}

tensorshard::ProgressCallback progress_bar() {
  if (muted || isatty(STDERR_FILENO) == 0) return {};
  return [clock = Stopwatch(), drawn = -1.0](const tensorshard::Progress& progress) mutable {
    if (progress.bytes_done == 0) clock = {}, drawn = -1;
    if (progress.bytes_done >= progress.bytes_total) {
      write_error("");
    } else if (clock.seconds() > drawn + 0.1) {
      drawn = clock.seconds();
      write_error(bar_line(progress, drawn));
      bar_on_screen = true;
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
