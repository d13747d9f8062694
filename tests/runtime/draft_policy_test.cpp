// The parts of drafting that need no model: lookup, and the policy on made-up machines.
#include "tensorshard/generate/draft_policy.hpp"

#include "runtime/helpers.hpp"
#include "tensorshard/generate/lookup.hpp"

namespace runtime_test {

using ts::detail::DraftPolicy;
using ts::detail::Offer;

TEST_CASE("lookup finds the longest precedent, and the latest among equals") {
  Draws draws(3);
  for (size_t round = 0; round < 300; ++round) {
    const Ids ids = draws.ids(draws.count(1, 60), draws.count(1, 9)), source = draws.ids(draws.count(0, 30), 4);
    ts::detail::Precedent expected;
    for (size_t length = 1; length <= ids.size(); ++length) {
      for (const Ids& text : {source, ids}) {
        for (size_t next = length; next < text.size(); ++next) {
          if (std::ranges::equal(IdSpan(text).subspan(next - length, length), IdSpan(ids).last(length)))
            expected = {text[next], length};
        }
      }
    }
    const ts::detail::Precedent found = ts::detail::look_up(ids, source);
    CHECK(found.length == expected.length);
    CHECK(found.next == expected.next);
  }
}

TEST_CASE("a rate of acceptance follows the text, and returns to its prior when it is not tested") {
  const auto grade = ts::detail::Grade::of_lookup(3);
  ts::detail::Acceptance acceptance(128);
  for (size_t token = 0; token < 400; ++token) {
    acceptance.fade();
    acceptance.record(grade, token % 10 == 0);
  }
  CHECK(std::abs(acceptance.chance(grade, 0.9F) - 0.1) < 0.05);
  CHECK(acceptance.chance(ts::detail::Grade::of_lookup(30), 0.9F) == doctest::Approx(0.9));
  for (size_t token = 0; token < 1000; ++token) acceptance.fade();
  CHECK(std::abs(acceptance.chance(grade, 0.9F) - 0.9) < 0.01);
}

TEST_CASE("on a noisy machine whose speed drifts, the policy comes close to the best length of a draft") {
  // A step takes as long as its reading or its arithmetic, and `free_rows` make the two equal.
  for (const double free_rows : {1, 4, 16}) {
    for (const size_t batch : {1, 4, 32}) {
      for (const double chance : {0.3, 0.7, 0.95}) {
        INFO(concat(free_rows, " free rows, a batch of ", batch, ", a chance of ", chance));
        const auto cost = [&](size_t rows) { return std::max(1.0, static_cast<double>(rows) / free_rows); };
        std::vector<Offer> offers;
        std::vector<double> tokens{static_cast<double>(batch)};  // By the offers taken.
        double best = tokens[0] / cost(batch);
        for (size_t index = 0; index < std::min<size_t>(31 * batch, 64); ++index) {
          const size_t depth = 1 + index / batch;
          offers.push_back({std::pow(chance, depth)});
          tokens.push_back(tokens.back() + offers.back().tokens);
          best = std::max(best, tokens.back() / cost(batch + offers.size()));
        }

        DraftPolicy policy;
        Draws draws(1);
        double made = 0, spent = 0, drift = 1;
        for (size_t step = 0; step < 600; ++step) {
          const auto there = std::span(offers).first(step % 4 == 0 ? 0 : offers.size());  // Lookup may find nothing.
          const size_t taken = policy.settle({batch, tokens[0]}, there);
          drift *= std::exp(0.02 * draws.normal());
          const double noise = draws.count(0, 30) == 0 ? 5 : std::exp(0.05 * draws.normal());
          policy.record_step(batch, batch + taken, cost(batch + taken) * drift * noise);
          if (there.empty() || step < 100) continue;  // It has so long to learn.
          made += tokens[taken];
          spent += cost(batch + taken);
        }
        CHECK(made / spent > 0.9 * best);
        CHECK(made / spent > 0.95 * tokens[0] / cost(batch));
      }
    }
  }
}

TEST_CASE("a draft model is run while it is cheap, and given up once it is measured to be dear") {
  for (const double share : {0.2, 1.2}) {
    DraftPolicy policy(0.4);
    const Offer offer{.tokens = 0.8, .draft_rows = 1};
    size_t runs = 0;
    for (size_t step = 0; step < 200; ++step) {
      const size_t taken = policy.worthwhile({1, 1}, {&offer, 1});
      if (taken > 0) policy.record_draft(1, share);
      policy.record_step(1, 1 + taken, 1);
      runs += taken;
    }
    CHECK((share < 1 ? runs == 200 : runs < 20));
  }
}

}  // namespace runtime_test
