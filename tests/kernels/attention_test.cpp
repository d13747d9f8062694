#include <limits>
#include <numeric>

#include "kernels/helpers.hpp"
#include "tensorshard/runtime/cache_dtype.hpp"

namespace kernels_test {

using BiasKind = td::PositionBias::Kind;

struct Cache {
  const td::AttentionKernel& kernel;
  double tolerance;
  bool int8 = false;
};

/// Queries and the softmax's weights are rounded to 14 bits.
void for_int8_caches(td::FunctionRef<void(const Cache&)> test) {
  std::vector<CacheBuild> builds = plain_int8_caches();
  builds.push_back({"this CPU", *ts::cache_dtype<ts::int8>().kernel});
  for (const CacheBuild& build : builds) {
    INFO(td::concat("the int8 cache on ", build.cpu));
    const td::FlushDenormals mode;
    test({build.kernel, 1e-3, true});
  }
}

/// Where the CPU multiplies bfloat16, the softmax's weights are rounded to it.
void for_caches(td::FunctionRef<void(const Cache&)> test) {
  for_builds([&](const Build& build) {
    const bool narrow = build.bf16_products && build.kernels.dtype != "f32" && build.kernels.dtype != "f16";
    test({build.kernels.attention, narrow ? 8e-3 : 2e-5});
  });
  for_int8_caches(test);
}

/// One head of one sequence, in scattered pages of a pool that is otherwise NaN. Keys, values and scaled queries have
/// so few digits that the cache does not round them.
class Head {
 public:
  static constexpr float scale = 0.1875F;

  Head(const Cache& format, td::HeadShape shape, size_t length, Draws& draws)
      : keys(format.int8 ? unrotated(bytes(draws, length, shape.size)) : coarse(draws, length, shape.size)),
        values(shape.latent > 0 ? Matrix(keys.leftCols(at(shape.latent)))
               : format.int8    ? bytes(draws, length, shape.size)
                                : coarse(draws, length, shape.size)),
        kernel_(format.kernel),
        shape_(shape),
        size_(shape.size),
        queries_(coarse(draws, td::task_queries, size_)),
        pages_(td::divide_up(length, td::page_positions) + 2),
        pool_(pages_.size() * 2 * kernel_.head_bytes(shape)) {
    std::iota(pages_.begin(), pages_.end(), 0);
    for (size_t i = 1; i < pages_.size(); ++i) std::swap(pages_[i], pages_[draws.count(0, i)]);
  }

  /// Backwards, as threads may store in any order.
  void store(Range positions) const {
    const Fenced key_rows(keys), value_rows(values);
    for (size_t position = positions.last; position-- > positions.first;) {
      kernel_.store(cache(), position, key_rows.span().subspan(position * size_, size_),
                    shape_.latent > 0 ? std::span<float>() : value_rows.span().subspan(position * size_, size_),
                    position + 1 == positions.last);
    }
  }

  [[nodiscard]] const float* query_vector(size_t index) const { return queries_.floats() + index * size_; }

  /// With `by_span`, each span is a call of its own, and the states are merged afterwards.
  [[nodiscard]] Matrix attend(std::span<const td::Query> queries, bool by_span = false,
                              const float* sink = nullptr) const {
    const size_t width = shape_.value_size();
    const size_t stride = td::softmax_state_floats(width), spans = td::divide_up(rows_of(keys), td::span_positions);
    const Fenced scratch(kernel_.scratch_bytes(shape_)), out(queries.size() * width * sizeof(float));
    const Fenced states(queries.size() * stride * sizeof(float)), later(queries.size() * stride * sizeof(float));
    const td::AttentionTask task{queries, cache(), shape_, scale};
    kernel_.attend(task, {0, by_span ? 1 : spans}, states.floats(), scratch.bytes());
    for (size_t span = 1; by_span && span < spans; ++span) {
      kernel_.attend(task, {span, span + 1}, later.floats(), scratch.bytes());
      for (size_t row = 0; row < queries.size(); ++row) {
        kernel_.merge(states.floats() + row * stride, later.floats() + row * stride, width);
      }
    }
    for (size_t row = 0; row < queries.size(); ++row) {
      kernel_.finish(states.floats() + row * stride, sink, out.span().subspan(row * width, width));
    }
    return out.matrix(queries.size());
  }

  [[nodiscard]] Matrix twin(std::span<const td::Query> queries,
                            double sink = -std::numeric_limits<double>::infinity()) const {
    Matrix out(queries.size(), shape_.value_size());
    for (size_t row = 0; row < queries.size(); ++row) {
      const td::Query& query = queries[row];
      const auto seen = [&](const Matrix& all) { return all.middleRows(at(query.keys.first), at(query.keys.size())); };
      const Matrix vector = tabulate(1, size_, [&](size_t, size_t i) { return query.vector[i] * scale; });
      Matrix scores = dot_rows(vector, seen(keys));
      for (const size_t key : td::indices(query.keys)) scores(at(key - query.keys.first)) += bias_of(query, key);
      const Matrix weights = mapped(scores - scores.maxCoeff(), [](double x) { return std::exp(x); });
      out.row(at(row)) =
          dot_rows(weights, seen(values).transpose()) / (weights.sum() + std::exp(sink - scores.maxCoeff()));
    }
    return out;
  }

  Matrix keys;
  Matrix values;

 private:
  static Matrix coarse(Draws& draws, size_t rows, size_t columns) {
    return tabulate(rows, columns, [&](size_t, size_t) { return static_cast<double>(draws.count(0, 32)) / 8 - 2; });
  }

  /// Each row is a scale of its own times codes, of which one is the largest.
  static Matrix bytes(Draws& draws, size_t rows, size_t columns) {
    Matrix out =
        tabulate(rows, columns, [&](size_t, size_t) { return static_cast<double>(draws.count(0, 254)) - 127; });
    for (size_t row = 0; row < rows; ++row) {
      out(at(row), at(draws.count(0, columns - 1))) = row % 2 == 0 ? 127 : -127;
      out.row(at(row)) *= draws.uniform(0.1F, 2) / 127;
    }
    return out;
  }

  /// The keys that the int8 cache rotates into `rows`.
  static Matrix unrotated(Matrix rows) {
    const Eigen::Index whole = at(td::round_down(columns_of(rows), group));
    rows.leftCols(whole) = rotate_back(rows.leftCols(whole));
    return rows;
  }

  static double bias_of(const td::Query& query, size_t key) {
    if (query.bias == nullptr) return 0;
    const td::PositionBias& bias = *query.bias;
    const Eigen::Index distance = at(key) - at(query.position), reach = at(bias.table.size() / 2);
    if (bias.kind == BiasKind::table) return bias.table[reach + std::clamp(distance, -reach, reach)];
    if (bias.kind == BiasKind::linear) return bias.slope * static_cast<double>(distance);
    return scale * rounded<ts::BFloat16>(bias.slope * rounded<ts::BFloat16>(static_cast<double>(key)));
  }

  /// The second of two heads in each page.
  [[nodiscard]] td::HeadCache cache() const {
    return {pool_.bytes() + kernel_.head_bytes(shape_), 2 * kernel_.head_bytes(shape_), pages_.data()};
  }

  const td::AttentionKernel& kernel_;
  td::HeadShape shape_;
  size_t size_;
  Fenced queries_;
  std::vector<td::PageId> pages_;
  Fenced pool_;
};

TEST_CASE("attention matches its twin, with the same bits however queries are grouped and spans are split") {
  struct Case {
    size_t head_size, length, queries, window;
    BiasKind bias;
    bool causal = true;
  };
  const std::array cases{
      Case{1, 1, 1, 0, BiasKind::none},           Case{16, 24, 24, 4, BiasKind::none},
      Case{7, 65, 13, 0, BiasKind::linear},       Case{64, 64, 5, 1, BiasKind::none},
      Case{80, 131, 7, 0, BiasKind::table},       Case{33, 263, 19, 70, BiasKind::linear_bf16},
      Case{10, 523, 24, 5, BiasKind::linear},     Case{128, 77, 6, 0, BiasKind::none},
      Case{18, 801, 3, 0, BiasKind::linear_bf16}, Case{24, 301, 11, 0, BiasKind::table, false},
      Case{197, 70, 8, 0, BiasKind::none},
  };
  for_caches([&](const Cache& cache) {
    Draws draws(1);
    for (const Case& shape : cases) {
      INFO("head size ", shape.head_size, ", length ", shape.length);
      const Head head(cache, shape.head_size, shape.length, draws);
      const size_t cut = draws.count(0, shape.length - 1);
      head.store({0, cut});
      head.store({cut, shape.length});

      const Fenced table(random_matrix(draws, 1, 41, 2));
      const std::array<td::PositionBias, 2> biases{
          {{shape.bias, 0.0859375F, table.span()}, {shape.bias, 0x1p-8F, table.span().first(9)}}};
      std::vector<td::Query> queries;
      for (size_t index = 0; index < shape.queries; ++index) {
        const size_t end = shape.length - shape.queries + index + 1;
        const Range keys{shape.window == 0 ? 0 : end - std::min(end, shape.window), shape.causal ? end : shape.length};
        queries.push_back(
            {head.query_vector(index), end - 1, keys, shape.bias == BiasKind::none ? nullptr : &biases[index % 2]});
      }

      const Matrix together = head.attend(queries);
      CHECK(excess(together, head.twin(queries), cache.tolerance) <= 1);
      CHECK(same_bits(head.attend(queries, true), together));
      for (size_t first = 0, count = 1; first + count <= queries.size(); first += count++) {
        CHECK(same_bits(head.attend(std::span(queries).subspan(first, count)),
                        together.middleRows(at(first), at(count))));
      }
    }
  });
}

TEST_CASE("a latent head's values are the start of its keys, which a cache of floats holds only once") {
  for_caches([&](const Cache& cache) {
    Draws draws(5);
    for (size_t trial = 0; trial < 8; ++trial) {
      const size_t latent = draws.count(1, 200), length = draws.count(1, 330);
      const td::HeadShape shape(latent + draws.count(1, 20), latent);
      INFO("a latent of ", latent, " in ", shape.size, ", length ", length);
      const Head head(cache, shape, length, draws);
      head.store({0, length});
      std::vector<td::Query> queries;
      for (size_t end = length; end > 0 && queries.size() < 7; --end)
        queries.push_back({head.query_vector(queries.size()), end - 1, {0, end}});
      const Matrix together = head.attend(queries);
      // As values, these keys are not exact in bytes.
      CHECK(excess(together, head.twin(queries), cache.int8 ? 0.02 : cache.tolerance) <= 1);
      CHECK(same_bits(head.attend(std::span(queries).last(1), true), together.bottomRows(1)));
    }
    if (!cache.int8) CHECK(2 * cache.kernel.head_bytes({576, 512}) == cache.kernel.head_bytes(576));
  });
}

TEST_CASE("a sink counts once, however many spans there are and however large it is") {
  for_caches([&](const Cache& cache) {
    Draws draws(6);
    const Head head(cache, 12, 600, draws);
    head.store({0, 600});
    const std::array query{td::Query{head.query_vector(0), 599, {0, 600}}};
    for (const float sink : {-200.0F, 3.0F, 7.0F, 200.0F}) {
      CAPTURE(sink);
      CHECK(excess(head.attend(query, true, &sink), head.twin(query, sink), cache.tolerance) <= 1);
    }
  });
}

TEST_CASE("what a longer sequence left in the cache reaches no sum") {
  for_caches([](const Cache& cache) {
    Draws draws(2);
    Head head(cache, 20, 70, draws);
    const Matrix keys = head.keys, values = head.values;
    head.keys = head.values = Matrix::Constant(70, 20, not_a_number);
    head.store({0, 70});
    head.keys = keys;
    head.values = values;
    for (size_t position = 0; position < 70; ++position) {
      head.store({position, position + 1});
      const std::array<td::Query, 1> query{{{head.query_vector(0), position, {0, position + 1}}}};
      CHECK(excess(head.attend(query), head.twin(query), cache.tolerance) <= 1);
    }
  });
}

TEST_CASE("keys and values beyond the range of float16 give finite outputs") {
  for_caches([](const Cache& cache) {
    Draws draws(3);
    Head head(cache, 8, 5, draws);
    head.keys *= 1e5;
    head.values *= 1e5;
    head.store({0, 5});
    const std::array<td::Query, 1> query{{{head.query_vector(0), 4, {0, 5}}}};
    CHECK(head.attend(query).isFinite().all());
  });
}

TEST_CASE("in the int8 cache, a large channel of the keys does not drown the others") {
  for_int8_caches([](const Cache& cache) {
    Draws draws(4);
    Head head(cache, 128, 40, draws);
    head.keys = random_matrix(draws, 40, 128);
    head.keys.col(70) = 300;  // Unrotated, every other channel would round to zero.
    head.store({0, 40});
    const std::array<td::Query, 1> query{{{head.query_vector(0), 39, {0, 40}}}};
    const Matrix actual = head.attend(query), expected = head.twin(query);
    head.keys.setZero();
    CHECK((actual - expected).square().sum() < (head.twin(query) - expected).square().sum() / 10);
  });
}

TEST_CASE("the int8 cache takes zeros, and passes on what is not finite to the queries that see it") {
  for_int8_caches([](const Cache& cache) {
    for (const auto member : {&Head::keys, &Head::values}) {
      for (const double bad : {double{not_a_number}, std::numeric_limits<double>::infinity()}) {
        Draws draws(5);
        Head head(cache, 70, 3, draws);
        (head.*member).row(0).setZero();
        (head.*member)(2, 5) = bad;
        head.store({0, 3});
        const std::array<td::Query, 2> queries{{{head.query_vector(0), 1, {0, 2}}, {head.query_vector(1), 2, {0, 3}}}};
        const Matrix out = head.attend(queries);
        CHECK(excess(out.row(0), head.twin(std::span(queries).first(1)), cache.tolerance) <= 1);
        CHECK(out.row(1).isNaN().all());
      }
    }
  });
}

}  // namespace kernels_test
