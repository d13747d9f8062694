#include "python/native/call.hpp"

#include <sys/eventfd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "cli/job.hpp"
#include "python/native/json.hpp"

namespace python {

Failure Failure::current() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const ts::InvalidArgument& error) {
    return {"InvalidArgument", error.what()};
  } catch (const cli::UsageError& error) {
    return {"InvalidArgument", error.what()};
  } catch (const ts::FileError& error) {
    return {"FileError", error.what()};
  } catch (const ts::Unsupported& error) {
    return {"Unsupported", error.what()};
  } catch (const ts::OutOfMemory& error) {
    return {"OutOfMemory", error.what()};
  } catch (const std::bad_alloc&) {
    return {"OutOfMemory", "out of memory"};
  } catch (const ts::CommunicationError& error) {
    return {"CommunicationError", error.what()};
  } catch (const ts::Cancelled& error) {
    return {"Cancelled", error.what()};
  } catch (const std::exception& error) {
    return {"Error", error.what()};
  }
}

void Owner::check() const {
  if (is_this_process()) return;
  throw ts::Error("a model does not survive a fork: load it in the child, or start processes with \"spawn\"");
}

Bell::Bell() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (descriptor_ < 0) throw ts::Error("cannot open an eventfd: " + std::generic_category().message(errno));
}

void Bell::ring() const { eventfd_write(descriptor_, 1); }

void Bell::clear() const {
  eventfd_t rings = 0;
  eventfd_read(descriptor_, &rings);
}

void Call::post(std::string_view event) { post(event, false, {}); }

void Call::post(std::string_view event, bool last, std::vector<float> values) {
  std::shared_ptr<Bell> bell;
  {
    const std::scoped_lock lock(mutex_);
    if (ended_) return;
    events_.append(events_.empty() ? "" : ",").append(event);
    values_ = std::move(values);
    ended_ = last;
    bell = std::exchange(bell_, {}).lock();
  }
  if (bell) bell->ring();
}

void Call::print(std::string_view text) {
  post(dump({"print", text}));
  if (!paced_) return;
  std::unique_lock lock(mutex_);
  ++prints_;
  acknowledged_.wait(lock, cancelled(), [this] { return acknowledgements_ >= prints_; });
}

void Call::acknowledge() {
  owner_.check();
  const std::scoped_lock lock(mutex_);
  ++acknowledgements_;
  acknowledged_.notify_all();
}

void Call::warn(std::string_view message) {
  if (const std::scoped_lock lock(mutex_); !warnings_.emplace(message).second) return;
  post(dump({"warning", message}));
}

void Call::progress(std::string_view task, std::uint64_t done, std::uint64_t total, std::string_view unit,
                    std::string_view remark) {
  post(dump({"progress", task, done, total, unit, remark}));
}

void Call::finish(Outcome outcome) { post(concat("[\"result\",", outcome.json, "]"), true, std::move(outcome.values)); }

void Call::fail(const Failure& failure) { post(dump({"error", failure.kind, failure.message}), true, {}); }

void Call::cancel() {
  if (owner_.is_this_process()) stop_.request_stop();
}

std::string Call::take() {
  owner_.check();
  const std::scoped_lock lock(mutex_);
  return std::exchange(events_, {});
}

void Call::ring(const std::shared_ptr<Bell>& bell) {
  const std::scoped_lock lock(mutex_);
  if (ended_ || !events_.empty()) return bell->ring();
  bell_ = bell;
}

bool Call::has_events() const {
  const std::scoped_lock lock(mutex_);
  return !events_.empty();
}

bool Call::ended() const {
  if (!owner_.is_this_process()) return true;
  const std::scoped_lock lock(mutex_);
  return ended_;
}

std::vector<float> Call::take_values() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(values_, {});
}

}  // namespace python
