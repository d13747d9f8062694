// Lines that a user types, with editing and history, and Ctrl-C as a way to stop rather than to leave.
#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

struct editline;
struct history;

namespace cli {

/// For standard input, which must be a terminal. While it lives, Ctrl-C does not end the program.
class LineEditor {
 public:
  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  /// Without its line end, and empty after Ctrl-C. Nothing after Ctrl-D.
  std::optional<std::string> read();

 private:
  std::unique_ptr<struct history, void (*)(struct history*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
};

/// While it and a `LineEditor` live, Ctrl-C asks `token()` to stop.
class CtrlC {
 public:
  CtrlC();

  [[nodiscard]] std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  std::jthread watcher_;  // A signal handler may not ask for the stop itself.
};

}  // namespace cli
