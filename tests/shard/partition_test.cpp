#include "tensorshard/shard/partition.hpp"

#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "support/draws.hpp"
#include "support/errors.hpp"

namespace shard_test {

namespace ts = tensorshard;
using std::size_t;
using ts::Range;
using ts::detail::indices;
using ts::detail::panel_rows;
using ts::detail::Partition;

struct Trial {
  Partition partition;
  std::vector<size_t> shares;
  size_t count;

  [[nodiscard]] double fair_part(size_t rank) const {
    return static_cast<double>(count * shares[rank]) / static_cast<double>(std::reduce(shares.begin(), shares.end()));
  }
};

void for_trials(const std::function<void(const Trial&)>& test) {
  support::Draws draws(1);
  for (int trial = 0; trial < 1000; ++trial) {
    const size_t ranks = draws.count(1, 17), groups = draws.count(1, ranks);
    const bool equal = draws.coin();
    std::vector<size_t> shares(ranks, 1);
    if (!equal) std::ranges::generate(shares, [&] { return draws.count(1, 9); });
    const size_t count = draws.count(0, draws.coin() ? 20 : 600);
    INFO(count, " on ", ranks, " ranks in ", groups, " groups, equal ", equal);
    test({Partition(ranks, ts::Sharding::exact, groups, equal ? std::vector<size_t>() : shares), shares, count});
  }
}

/// The ranks' parts must follow one another from 0 to `count`, each starting on a `unit` and within one of fair.
void check_dealt(const Trial& trial, size_t unit, const std::function<Range(size_t rank)>& part_of) {
  size_t next = 0;
  for (size_t rank = 0; rank < trial.partition.ranks(); ++rank) {
    const Range part = part_of(rank);
    CHECK(std::abs(static_cast<double>(part.size()) - trial.fair_part(rank)) < (unit == 1 ? 1 : 2 * unit));
    if (part.empty()) continue;
    CHECK(part.first % unit == 0);
    CHECK(part.first == std::exchange(next, part.last));
  }
  CHECK(next == trial.count);
}

TEST_CASE("heads and panels are dealt once each, in order and by share") {
  for_trials([](const Trial& trial) {
    check_dealt(trial, 1, [&](size_t rank) { return trial.partition.heads(trial.count, rank); });
    check_dealt(trial, panel_rows, [&](size_t rank) { return trial.partition.slice(trial.count, rank); });
  });
}

TEST_CASE("a rank holds just the kv heads that its query heads read") {
  for_trials([](const Trial& trial) {
    for (const size_t group : {1, 2, 7}) {
      for (size_t rank = 0; rank < trial.partition.ranks(); ++rank) {
        const Range heads = trial.partition.heads(trial.count * group, rank);
        const Range read = heads.empty() ? Range{} : Range{heads.first / group, (heads.last - 1) / group + 1};
        CHECK(Partition::kv_heads(heads, group) == read);
      }
    }
  });
}

TEST_CASE("every row of every expert has one owner") {
  for_trials([](const Trial& trial) {
    const size_t experts = trial.count % 11 + 1;
    std::vector<int> owners(experts * trial.count);
    for (size_t rank = 0; rank < trial.partition.ranks(); ++rank) {
      const Range rows = trial.partition.expert_slice(trial.count, rank);
      CHECK((rows.empty() || rows.first % panel_rows == 0));
      for (const size_t expert : indices(trial.partition.experts(experts, rank))) {
        for (const size_t row : indices(rows)) ++owners.at(expert * trial.count + row);
      }
    }
    CHECK(std::ranges::all_of(owners, [](int count) { return count == 1; }));
  });
}

TEST_CASE("one expert group slices every expert, and a group for each rank slices none") {
  const Partition sliced(3, ts::Sharding::exact, 1, {}), whole(3, ts::Sharding::exact, 3, {});
  for (size_t rank = 0; rank < 3; ++rank) {
    CHECK(sliced.experts(6, rank) == Range{0, 6});
    CHECK(sliced.expert_slice(100, rank) == sliced.slice(100, rank));
    CHECK(whole.experts(6, rank) == Range{2 * rank, 2 * rank + 2});
    CHECK(whole.expert_slice(100, rank) == Range{0, 100});
  }
}

TEST_CASE("an odd head and an odd panel go to different ranks") {
  const Partition partition(2, ts::Sharding::exact, 1, {});
  CHECK(partition.heads(7, 0).size() == 4);
  CHECK(partition.slice(7 * panel_rows, 0).size() == 3 * panel_rows);
}

TEST_CASE("groups and shares that do not fit the ranks are refused") {
  const auto refused = [](size_t groups, const std::vector<size_t>& shares, std::string_view mention) {
    support::check_fails<ts::InvalidArgument>([&] { Partition(2, ts::Sharding::exact, groups, shares); }, {mention});
  };
  refused(0, {}, "use 1 to 2");
  refused(3, {}, "3 expert groups");
  refused(1, {1, 2, 3}, "3 shares for 2 ranks");
  refused(1, {1, 0}, "not 0");
  refused(1, {1, 10'001}, "not 10001");
}

}  // namespace shard_test
