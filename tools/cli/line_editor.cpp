#include "cli/line_editor.hpp"

#include <histedit.h>
#include <langinfo.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <new>
#include <string_view>

namespace cli {
namespace {

std::atomic<bool> pressed = false;
pthread_t reading_thread;

void on_ctrl_c(int signal) {
  pressed = true;
  // Any thread may get the signal, but only that of the editor can stop waiting for a key.
  if (pthread_equal(pthread_self(), reading_thread) == 0) pthread_kill(reading_thread, signal);
}

void catch_ctrl_c(int flags) {
  struct sigaction action{};
  action.sa_handler = on_ctrl_c;
  action.sa_flags = flags;
  sigaction(SIGINT, &action, nullptr);
}

const char* prompt_text(EditLine* /*editor*/) { return "> "; }

}  // namespace

LineEditor::LineEditor() : history_(history_init(), history_end), editor_(nullptr, el_end) {
  // Models read UTF-8, and in any other locale libedit drops all that is not ASCII.
  std::setlocale(LC_CTYPE, "");
  if (std::string_view(nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, "C.UTF-8");

  editor_.reset(el_init("tensorshard", stdin, stderr, stderr));
  if (!editor_ || !history_) throw std::bad_alloc();
  HistEvent event{};
  history(history_.get(), &event, H_SETSIZE, 1000);
  el_set(editor_.get(), EL_HIST, history, history_.get());
  el_set(editor_.get(), EL_EDITOR, "emacs");
  el_set(editor_.get(), EL_PROMPT, prompt_text);
  el_set(editor_.get(), EL_SIGNAL, 1);  // It restores the terminal.
  el_source(editor_.get(), nullptr);

  reading_thread = pthread_self();
  catch_ctrl_c(SA_RESTART);
}

LineEditor::~LineEditor() { std::signal(SIGINT, SIG_DFL); }

std::optional<std::string> LineEditor::read() {
  pressed = false;
  int count = 0;
  catch_ctrl_c(0);
  const char* typed = el_gets(editor_.get(), &count);
  catch_ctrl_c(SA_RESTART);  // It must not break the writing of an answer.
  if (typed == nullptr || count <= 0) {
    std::fputs("\n", stderr);
    return pressed ? std::optional<std::string>("") : std::nullopt;
  }
  pressed = false;
  std::string line = typed;
  if (line.ends_with('\n')) line.pop_back();
  HistEvent event{};
  if (!line.empty()) history(history_.get(), &event, H_ENTER, line.c_str());
  return line;
}

CtrlC::CtrlC()
    : watcher_([this](const std::stop_token& done) {
        while (!done.stop_requested() && !pressed) std::this_thread::sleep_for(std::chrono::milliseconds(10));
        if (pressed) source_.request_stop();
      }) {}

}  // namespace cli
