#include "server/metrics.hpp"

#include <algorithm>

namespace server {
namespace {

using tensorshard::detail::concat;

std::string metric_head(std::string_view name, std::string_view type, std::string_view help) {
  return concat("# HELP tensorshard:", name, " ", help, "\n# TYPE tensorshard:", name, " ", type, "\n");
}

template <class Number>
std::string metric_line(std::string_view name, Number value) {
  return concat("tensorshard:", name, " ", value, "\n");
}

}  // namespace

void Histogram::add(Clock::duration duration) {
  const double seconds = std::chrono::duration<double>(duration).count();
  const std::scoped_lock lock(mutex_);
  ++counts_[std::ranges::lower_bound(bounds, seconds) - bounds.begin()];
  seconds_ += seconds;
}

std::string Histogram::text(std::string_view name, std::string_view help) const {
  std::string text = metric_head(name, "histogram", help);
  const std::scoped_lock lock(mutex_);
  std::uint64_t count = 0;
  for (std::size_t bucket = 0; bucket < counts_.size(); ++bucket) {
    count += counts_[bucket];
    text += metric_line(concat(name, "_bucket{le=\"", bucket < bounds.size() ? concat(bounds[bucket]) : "+Inf", "\"}"),
                        count);
  }
  return text + metric_line(concat(name, "_sum"), seconds_) + metric_line(concat(name, "_count"), count);
}

// The names are vLLM's where it has one, so that dashboards need only another prefix.
std::string Metrics::text(const tensorshard::SchedulerStatistics& statistics) const {
  std::string text;
  const auto add = [&](std::string_view name, std::uint64_t value, std::string_view help) {
    text += metric_head(name, name.ends_with("_total") ? "counter" : "gauge", help) + metric_line(name, value);
  };
  add("num_requests_running", statistics.running, "Completions that are being computed.");
  add("num_requests_waiting", statistics.waiting, "Completions in the queue.");
  add("kv_cache_tokens", statistics.cache_positions, "Tokens that the cache has room for.");
  add("kv_cache_used_tokens", statistics.used_positions, "The room that completions and kept prefixes take.");
  add("prompt_tokens_total", statistics.prompt_tokens, "Tokens of prompts.");
  add("prompt_tokens_cached_total", statistics.cached_tokens, "Those of them that were found in the cache.");
  add("generation_tokens_total", statistics.generated_tokens, "Tokens that were generated.");
  add("num_preemptions_total", statistics.preemptions, "Times that a completion gave up its cache to another.");
  add("spec_decode_num_draft_tokens_total", statistics.drafted_tokens, "Guesses that steps have verified.");
  add("spec_decode_num_accepted_tokens_total", statistics.accepted_tokens, "Those of them that were right.");
  return text + first_token.text("time_to_first_token_seconds", "From a request's arrival to a choice's first token.") +
         between_tokens.text("inter_token_latency_seconds", "From one token of a choice to the next.") +
         whole_request.text("e2e_request_latency_seconds", "From a request's arrival to the end of its answer.");
}

}  // namespace server
