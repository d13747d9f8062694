// The requests that wait for an encoder. Their texts share passes.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "cli/console.hpp"
#include "server/metrics.hpp"
#include "server/turns.hpp"
#include "tensorshard/text/text_encoder.hpp"

namespace server {

struct EncoderRequest {
  std::string_view path;
  std::shared_ptr<http::Responder> responder;
  Clock::time_point arrival;
  std::vector<ts::Passage> passages;
  /// What the answer says of a passage. Both run on the engine's thread.
  std::function<Json(const ts::Passage&, ts::MatrixView<const float> rows)> result_of;
  /// From a result for each passage, which has gained its index and its truncated_tokens.
  std::function<Json(std::vector<Json> results)> body_of;
};

/// Any thread may use it.
class EncoderQueue {
 public:
  EncoderQueue(ts::Engine& engine, const std::filesystem::path& folder, Turns& turns, Metrics& metrics,
               size_t most_waiting)
      : encoder_(engine, folder, {.on_warning = cli::warn}),
        turns_(turns),
        metrics_(metrics),
        most_waiting_(most_waiting) {}

  [[nodiscard]] const ts::TextEncoder& encoder() const { return encoder_; }
  /// The request has at least one passage.
  void add(EncoderRequest request);
  [[nodiscard]] ts::SchedulerStatistics statistics() const;

 private:
  struct Open {
    EncoderRequest request;
    size_t taken = 0;  ///< Of its passages.
    size_t tokens = 0;
    std::vector<Json> results{};
    std::optional<Failure> failure{};
  };

  void drain();
  bool take_arrivals();
  void run_round();
  bool settle(Open& open);

  ts::TextEncoder encoder_;
  Turns& turns_;
  Metrics& metrics_;
  size_t most_waiting_;
  std::list<Open> running_;   ///< The engine's thread alone has these.
  mutable std::mutex mutex_;  ///< For the rest.
  std::list<Open> arrivals_;
  bool draining_ = false;
  ts::SchedulerStatistics statistics_;
};

}  // namespace server
