#include <sys/resource.h>

#include <algorithm>

#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/report.hpp"
#include "tensorshard/core/random.hpp"

namespace cli {
namespace {

/// A batch of sequences that are fed random tokens.
class Workload {
 public:
  Workload(ts::Engine& engine, size_t batch) : engine_(engine), sequences_(batch), requests_(batch) {}

  /// Starts afresh with a prompt of `tokens` in each sequence. For a model with an encoder, that is its source.
  void prefill(size_t tokens) {
    const bool encodes = engine_.info().has_encoder;
    for (ts::Sequence& sequence : sequences_) sequence = {};
    for (ts::Sequence& sequence : sequences_)
      sequence = engine_.new_sequence(draw(encodes ? std::max<size_t>(tokens, 1) : 0));
    if (tokens > 0) step(encodes ? 1 : tokens);
  }

  /// Takes `steps` of `tokens`, and then goes back. A cut would not do, since a window frees what lies behind it.
  void extend(size_t steps, size_t tokens) {
    std::vector<ts::Sequence> starts;
    starts.reserve(sequences_.size());
    for (const ts::Sequence& sequence : sequences_) starts.push_back(sequence.fork());
    for (size_t done = 0; done < steps; ++done) step(tokens);
    sequences_ = std::move(starts);
  }

 private:
  std::span<const ts::TokenId> draw(size_t count) {
    ids_.resize(count);
    for (ts::TokenId& id : ids_)
      id = static_cast<ts::TokenId>(ts::detail::random_bits(0, drawn_++) % engine_.info().vocabulary);
    return ids_;
  }

  void step(size_t tokens) {
    const auto ids = draw(tokens * sequences_.size());
    for (size_t index = 0; index < sequences_.size(); ++index)
      requests_[index] = {&sequences_[index], ids.subspan(index * tokens, tokens)};
    engine_.step(requests_);
  }

  ts::Engine& engine_;
  std::vector<ts::Sequence> sequences_;
  std::vector<ts::Request> requests_;
  Ids ids_;
  std::uint64_t drawn_ = 0;
};

double median_seconds(size_t repeat, ts::detail::FunctionRef<void()> work) {
  std::vector<double> seconds(repeat);
  for (double& taken : seconds) {
    const Stopwatch clock;
    work();
    taken = clock.seconds();
  }
  std::ranges::sort(seconds);
  return (seconds[(repeat - 1) / 2] + seconds[repeat / 2]) / 2;
}

/// The peak memory of each process, by rank.
std::vector<std::uint64_t> peak_memory_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::vector<std::uint64_t> peaks(job().size(), static_cast<std::uint64_t>(usage.ru_maxrss) * 1024);
  std::vector<ts::Range> parts(peaks.size());
  for (size_t rank = 0; rank < parts.size(); ++rank) parts[rank] = {rank, rank + 1};
  job().all_gather(peaks, parts);
  return peaks;
}

}  // namespace

void bench(const ModelArguments& model, const BenchArguments& arguments) {
  using ts::detail::concat;
  const std::filesystem::path folder = find_model(model, {});
  const Stopwatch loading;
  ts::Engine engine = open_model(model, folder);
  const double load_seconds = loading.seconds();

  const ts::ModelInfo& info = engine.info();
  Json report{{"family", info.family},
              {"dtype", info.dtype},
              {"ranks", info.ranks},
              {"threads", info.threads},
              {"device", info.device.empty() ? Json() : Json(info.device)},
              {"load_seconds", load_seconds}};
  std::string text =
      concat(info.family, " as ", info.dtype, " on ", info.ranks, " ranks of ", info.threads, " threads",
             info.device.empty() ? "" : ", with ", info.device, "\nload     ", fixed(load_seconds, 2), " s\n");

  Workload workload(engine, arguments.batch);
  workload.prefill(1);  // Wakes the threads.
  std::string by_rank;
  const auto rate = [&](const std::string& phase, size_t tokens_each, ts::detail::FunctionRef<void()> work) {
    const auto tokens = static_cast<double>(tokens_each * arguments.batch);
    double median = 0, total = 0;
    const std::vector<float> communication = backend_of(engine).time_communication([&] {
      const Stopwatch clock;
      median = median_seconds(arguments.repeat, work);
      total = clock.seconds();
    });
    const double to_ms_per_token = 1000 / (tokens * static_cast<double>(arguments.repeat));
    for (size_t rank = 0; rank < info.ranks; ++rank) {
      const double talking = communication[rank] * to_ms_per_token, computing = total * to_ms_per_token - talking;
      report[phase + "_by_rank"].push_back(
          {{"compute_ms_per_token", computing}, {"communication_ms_per_token", talking}});
      by_rank += concat("rank ", rank, " ", phase, ": ", fixed(computing, 3), " ms/token in compute, ",
                        fixed(talking, 3), " in communication\n");
    }
    return tokens / median;
  };
  if (arguments.prompt_tokens > 0) {
    const size_t tokens = arguments.prompt_tokens, depth = arguments.prompt_depth;
    if (depth > 0) workload.prefill(depth);
    const double speed =
        rate("prefill", tokens, [&] { depth > 0 ? workload.extend(1, tokens) : workload.prefill(tokens); });
    report["prefill_tokens_per_s"] = speed;
    text += concat("prefill  ", fixed(speed, 1), " tokens/s\n");
  }
  if (arguments.new_tokens > 0) {
    workload.prefill(arguments.depth);
    const double speed = rate("decode", arguments.new_tokens, [&] { workload.extend(arguments.new_tokens, 1); });
    report["decode_tokens_per_s"] = speed;
    report["ms_per_token"] = 1000 / speed;
    text += concat("decode   ", fixed(speed, 1), " tokens/s, ", fixed(1000 / speed, 2), " ms/token\n");
  }
  const std::vector<std::uint64_t> peaks = peak_memory_bytes();
  report["peak_memory_bytes"] = std::ranges::max(peaks);
  report["peak_memory_bytes_by_process"] = peaks;
  text += concat("memory   ", readable_bytes(std::ranges::max(peaks)), " at its peak",
                 peaks.size() > 1 ? ", in the largest process\n" : "\n");
  if (info.ranks > 1) text += by_rank;
  arguments.json ? print_json(report) : print(text);
}

}  // namespace cli
