#include "server/encoder_queue.hpp"

namespace server {

void EncoderQueue::add(EncoderRequest request) {
  const std::scoped_lock lock(mutex_);
  if (statistics_.running + arrivals_.size() >= most_waiting_)
    throw Failure(429, "too many requests are waiting", "", "queue_full");
  if (!draining_) turns_.add([this] { drain(); });
  draining_ = true;
  arrivals_.push_back({std::move(request)});
}

ts::SchedulerStatistics EncoderQueue::statistics() const {
  const std::scoped_lock lock(mutex_);
  ts::SchedulerStatistics now = statistics_;
  now.waiting = arrivals_.size();
  return now;
}

void EncoderQueue::drain() {
  while (take_arrivals()) {
    run_round();
    running_.remove_if([this](Open& open) { return settle(open); });
  }
}

bool EncoderQueue::take_arrivals() {
  const std::scoped_lock lock(mutex_);
  running_.splice(running_.end(), arrivals_);
  statistics_.running = running_.size();
  return draining_ = !running_.empty();
}

/// The requests give a passage each in turn, so that a large one does not hold up the small.
void EncoderQueue::run_round() {
  const size_t round_tokens = std::max<size_t>(2048, 512 * encoder_.info().threads);
  if (turns_.stopped()) {
    for (Open& open : running_) open.failure = shutting_down();
    return;
  }
  std::vector<ts::Passage> passages;
  std::vector<Open*> owners;
  size_t tokens = 0;
  for (size_t idle = 0; idle < running_.size() && tokens < round_tokens;) {
    Open& open = running_.front();
    running_.splice(running_.end(), running_, running_.begin());
    if (open.taken == open.request.passages.size()) {
      ++idle;
      continue;
    }
    idle = 0;
    const size_t size = passages.emplace_back(std::move(open.request.passages[open.taken++])).tokens.ids.size();
    owners.push_back(&open);
    open.tokens += size;
    tokens += size;
  }
  {
    const std::scoped_lock lock(mutex_);
    statistics_.prompt_tokens += tokens;
  }

  size_t done = 0;
  const auto take = [&](size_t /*index*/, ts::MatrixView<const float> rows) {
    const ts::Passage& passage = passages[done];
    Open& open = *owners[done++];
    try {
      Json result{{"index", open.results.size()}};
      result.update(open.request.result_of(passage, rows));
      result["truncated_tokens"] = passage.tokens.truncated_tokens;
      open.results.push_back(std::move(result));
    } catch (const std::exception&) {
      open.failure = current_failure();
    }
  };
  // After a pass that fails, the texts go one by one, so that only the request of the text to blame fails.
  for (bool alone = false; done < passages.size();) {
    try {
      encoder_.run(std::span(passages).subspan(done, alone ? 1 : passages.size() - done), take);
    } catch (const ts::CommunicationError&) {
      throw;
    } catch (const ts::Error&) {
      if (std::exchange(alone, true)) owners[done++]->failure = current_failure();
    }
  }
}

/// Answers if it can, and tells whether the request is over.
bool EncoderQueue::settle(Open& open) {
  const EncoderRequest& request = open.request;
  if (request.responder->cancel.stop_requested()) return true;
  if (open.failure) {
    request.responder->respond(refusal(request.path, *open.failure));
    return true;
  }
  if (open.results.size() < request.passages.size()) return false;
  Json body = request.body_of(std::move(open.results));
  body["usage"] = {{"prompt_tokens", open.tokens}, {"total_tokens", open.tokens}};
  metrics_.whole_request.add(Clock::now() - request.arrival);
  request.responder->respond({.body = dump(body)});
  return true;
}

}  // namespace server
