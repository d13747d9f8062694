#include "python/native/hosted.hpp"

#include <thread>
#include <utility>

#include "cli/console.hpp"
#include "cli/host.hpp"
#include "python/native/json.hpp"
#include "python/native/mpi.hpp"
#include "tensorshard/comm/single.hpp"

namespace python {
namespace {

class CallHost final : public cli::Host {
 public:
  CallHost(Call& call, cli::Group& world) : call_(call), world_(world) {}

  void print(std::string_view text) override { call_.print(text); }
  void warn(std::string_view message) override {
    if (world_.rank() == 0) call_.warn(message);
  }
  cli::Group& job() override { return world_; }

  bool progress(const ts::Progress& now) override {
    const bool at_end = now.bytes_done == 0 || now.bytes_done >= now.bytes_total;
    if (const std::scoped_lock lock(mutex_); world_.rank() == 0 && (at_end || since_shown_.seconds() > 0.1)) {
      since_shown_ = {};
      call_.progress(now.task, now.bytes_done, now.bytes_total, "B");
    }
    return !interrupted() || now.task == "saving";  // That is what training does when it is interrupted.
  }
  [[nodiscard]] bool interrupted() const override { return call_.cancelled().stop_requested(); }

  void show_bar(std::string_view task, double done, std::string_view remark) override {
    constexpr std::uint64_t parts = 10000;
    if (world_.rank() == 0) call_.progress(task, static_cast<std::uint64_t>(done * parts), parts, "", remark);
  }

 private:
  Call& call_;
  cli::Group& world_;
  std::mutex mutex_;
  cli::Stopwatch since_shown_;
};

Outcome run_with_host(Call& call, const MpiPlugin* mpi, Communicator communicator, std::function<Outcome()>& work) {
  const std::shared_ptr<cli::Group> world =
      mpi != nullptr ? mpi->join(communicator) : std::make_shared<ts::comm::Single>();
  const CallHost host(call, *world);
  try {
    if (mpi != nullptr && !communicator) cli::check_launcher(*world);
    return std::exchange(work, nullptr)();
  } catch (const std::exception& error) {
    world->abort(error.what());
    throw;
  }
}

}  // namespace

void start_hosted(const SharedCall& call, Ranks ranks, std::function<Outcome()> work) {
  const MpiPlugin* mpi = ranks.alone ? nullptr : start_mpi(ranks.communicator.has_value());
  // Python waits for the call, which it can do without holding up its other threads or Ctrl-C.
  std::thread([call, mpi, ranks, work = std::move(work)]() mutable {
    try {
      call->finish(run_with_host(*call, mpi, ranks.communicator, work));
    } catch (...) {
      call->fail(Failure::current());
    }
  }).detach();
}

}  // namespace python
