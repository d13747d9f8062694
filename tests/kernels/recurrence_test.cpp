// The kernels of the layers with a state, against the formulas of their papers.
#include "kernels/helpers.hpp"
#include "tensorshard/kernels/recurrence_kernel.hpp"

namespace kernels_test { namespace recurrences {

void for_seeds(size_t count, td::FunctionRef<void(const td::RecurrenceKernel&, Draws&, size_t seed)> test) {
  for_builds([&](const Build& build) {
    if (build.kernels.dtype != "int4") return;  // The dtypes share these kernels.
    for (size_t seed = 0; seed < count; ++seed) {
      CAPTURE(seed);
      Draws draws(seed);
      test(*build.kernels.recurrences, draws, seed);
    }
  });
}

ts::MatrixView<float> view_of(const Fenced& memory, size_t rows, size_t columns) {
  return {memory.floats(), rows, columns, columns};
}

/// Consecutive ranges that cover `count`, and start at multiples of `unit`.
std::vector<Range> random_cuts(Draws& draws, size_t count, size_t unit = 1) {
  std::vector<Range> cuts;
  for (size_t first = 0; first < count; first = cuts.back().last)
    cuts.push_back({first, std::min(count, first + unit * (draws.coin() ? 1 : draws.count(1, count / unit + 1)))});
  return cuts;
}

TEST_CASE("a convolution matches its twin, and has the same bits in place and in any pieces") {
  for_seeds(12, [](const td::RecurrenceKernel& kernel, Draws& draws, size_t seed) {
    const size_t taps = seed == 0 ? td::most_taps : 1 + seed % 5, tokens = draws.count(1, 20);
    const size_t channels = draws.count(1, seed % 3 == 0 ? 600 : 40);
    const bool biased = draws.coin(), activated = draws.coin();
    const Fenced weights(random_matrix(draws, channels, taps)), bias(random_matrix(draws, 1, channels));
    const Fenced in(random_matrix(draws, tokens, channels, 3)), out(tokens * channels * sizeof(float));
    const Matrix x = in.matrix(tokens), w = weights.matrix(channels);
    const Matrix expected = tabulate(tokens, channels, [&](size_t token, size_t channel) {
      double sum = biased ? bias.floats()[channel] : 0;
      for (size_t back = 0; back < taps && back <= token; ++back)
        sum += w(at(channel), at(taps - 1 - back)) * x(at(token - back), at(channel));
      return activated ? sum / (1 + std::exp(-sum)) : sum;
    });

    const size_t history_bytes = (taps - 1) * channels * sizeof(float);
    const auto run = [&](const Fenced& into, Range rows, Range columns, const Fenced* before, const Fenced& after) {
      const auto history = [&](const Fenced& memory) {
        return view_of(memory, taps - 1, channels).block({0, taps - 1}, columns);
      };
      kernel.convolve({.weights = view_of(weights, channels, taps).block(columns, {0, taps}),
                       .bias = biased ? bias.floats() + columns.first : nullptr,
                       .activation = activated ? ts::Activation::silu : ts::Activation::identity,
                       .in = view_of(in, tokens, channels).block(rows, columns),
                       .out = view_of(into, tokens, channels).block(rows, columns),
                       .before = before != nullptr ? history(*before) : ts::MatrixView<float>(),
                       .after = history(after)});
    };
    run(out, {0, tokens}, {0, channels}, nullptr, Fenced(history_bytes));
    CHECK(excess(out.matrix(tokens), expected, 1e-5) <= 1);

    const std::array<Fenced, 2> histories{Fenced(history_bytes), Fenced(history_bytes)};
    const Fenced* before = nullptr;
    for (const Range rows : random_cuts(draws, tokens)) {
      const Fenced& after = histories[draws.count(0, 1)];
      for (const Range columns : random_cuts(draws, channels)) run(in, rows, columns, before, after);
      before = &after;
    }
    CHECK(same_bits(in.matrix(tokens), out.matrix(tokens)));
  });
}

struct Head {
  Matrix queries, keys, values, steps, strengths;

  [[nodiscard]] Matrix twin(const td::MatrixStateTask& task) const {
    Matrix out(values.rows(), values.cols());
    Eigen::MatrixXd state = Eigen::MatrixXd::Zero(keys.cols(), values.cols());
    for (Eigen::Index token = 0; token < out.rows(); ++token) {
      Eigen::RowVectorXd q = queries.row(token), k = keys.row(token);
      const Eigen::RowVectorXd v = values.row(token);
      const double step =
          std::clamp<double>(std::log1p(std::exp(steps(token) + task.step_bias)), task.limits.least, task.limits.most);
      state *= std::exp(-step * std::exp(double{task.log_rate}));
      Eigen::RowVectorXd written = step * v;
      if (task.rule == td::StateRule::delta) {
        k /= std::sqrt(k.squaredNorm() + 1e-6);
        q /= std::sqrt((q.squaredNorm() + 1e-6) * static_cast<double>(q.size()));
        written = (v - k.lazyProduct(state)) / (1 + std::exp(-strengths(token)));
      }
      state += k.transpose().lazyProduct(written);
      out.row(token) = q.lazyProduct(state) + task.skip * v;
    }
    return out;
  }
};

TEST_CASE("both rules of a matrix state match their twins, and have the same bits in any runs and strips") {
  for_seeds(16, [](const td::RecurrenceKernel& kernel, Draws& draws, size_t seed) {
    const bool delta = seed % 2 == 0, usual = seed < 2;
    const size_t depth = usual ? 128 : draws.count(1, 37), width = usual ? 128 : draws.count(1, 100);
    const size_t tokens = usual ? 5 : draws.count(2, 140);
    Head head{random_matrix(draws, tokens, depth), random_matrix(draws, tokens, depth),
              random_matrix(draws, tokens, width), random_matrix(draws, tokens, 1, 4),
              random_matrix(draws, tokens, 1, 4)};
    head.keys.row(1) = 0;
    if (delta) head.steps(at(tokens / 2)) = 200, head.strengths(0) = -200;  // Their exponentials overflow.
    const Fenced queries(head.queries), keys(head.keys), values(head.values), steps(head.steps),
        strengths(head.strengths);
    td::MatrixStateTask task{.rule = delta ? td::StateRule::delta : td::StateRule::mamba,
                             .log_rate = draws.uniform(-5, 0),
                             .step_bias = draws.uniform(-1, 1),
                             .limits = seed % 4 == 1 ? td::StepLimits{0.3F, 1.5F} : td::StepLimits(),
                             .skip = delta ? 0 : draws.uniform(-1, 1)};

    const size_t state_bytes = td::state_floats(depth, width) * sizeof(float);
    const auto run = [&](const Fenced& out, Range rows, Range columns, const Fenced* before, const Fenced& after) {
      task.queries = view_of(queries, tokens, depth).block(rows, {0, depth});
      task.keys = view_of(keys, tokens, depth).block(rows, {0, depth});
      task.values = view_of(values, tokens, width).block(rows, columns);
      task.steps = view_of(steps, tokens, 1).block(rows, {0, 1});
      task.strengths = view_of(strengths, tokens, 1).block(rows, {0, 1});
      task.out = view_of(out, tokens, width).block(rows, columns);
      task.before = before != nullptr ? before->floats() + columns.first * depth : nullptr;
      task.after = after.floats() + columns.first * depth;
      kernel.advance(task);
    };
    const Fenced whole(tokens * width * sizeof(float)), pieced(tokens * width * sizeof(float));
    run(whole, {0, tokens}, {0, width}, nullptr, Fenced(state_bytes));
    const Matrix expected = head.twin(task);
    CHECK(excess(whole.matrix(tokens), expected, 1e-5 * expected.abs().maxCoeff()) <= 1);

    const std::array<Fenced, 2> states{Fenced(state_bytes), Fenced(state_bytes)};
    const Fenced* before = nullptr;
    for (const Range rows : random_cuts(draws, tokens)) {
      const Fenced& after = states[draws.count(0, 1)];
      for (const Range columns : random_cuts(draws, width, td::strip_columns))
        run(pieced, rows, columns, before, after);
      before = &after;
    }
    CHECK(same_bits(pieced.matrix(tokens), whole.matrix(tokens)));
  });
}

}}  // namespace kernels_test::recurrences
