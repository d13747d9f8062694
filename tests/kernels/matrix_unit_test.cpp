#include "tensorshard/kernels/matrix_unit.hpp"

#include <cstdlib>
#include <numeric>
#include <optional>
#include <thread>

#include "compiled/engine.hpp"
#include "kernels/helpers.hpp"
#include "kernels/plain_amx.hpp"
#include "support/samples.hpp"
#include "support/skip.hpp"

namespace kernels_test {
namespace {

using td::UnitState;

/// A fresh plain machine, and a value for TENSORSHARD_MATRIX_UNIT. Afterwards every unit is off again.
class UnitSetting {
 public:
  explicit UnitSetting(const PlainAmx::Machine& machine = {}, const char* choice = "") {
    if (const char* value = std::getenv(variable)) before_ = value;
    setenv(variable, choice, 1);
    PlainAmx::machine = machine;
  }
  UnitSetting(const UnitSetting&) = delete;
  UnitSetting& operator=(const UnitSetting&) = delete;
  ~UnitSetting() {
    before_ ? setenv(variable, before_->c_str(), 1) : unsetenv(variable);
    PlainAmx::machine = {};
    for_formats([](const Format& format) { format.kernel.start_unit(false); });
  }

 private:
  static constexpr const char* variable = "TENSORSHARD_MATRIX_UNIT";
  std::optional<std::string> before_;
};

void for_plain_amx(td::FunctionRef<void(const Format&)> test) {
  for_formats([&](const Format& format) {
    if (format.bits > 0 && std::string_view(format.build.cpu) == "plain Sapphire Rapids") test(format);
  });
}

void check_unit_changes_no_bit(const td::MatmulKernel& kernel, td::FunctionRef<Matrix()> multiply) {
  REQUIRE(kernel.start_unit(false).state == UnitState::off);
  const Matrix ordinary = multiply();
  REQUIRE(kernel.start_unit(true).state == UnitState::on);
  CHECK(same_bits(multiply(), ordinary));
}

void check_unit_on_ragged_shapes(const td::MatmulKernel& kernel) {
  Draws draws(8);
  // The widest has two blocks of panels.
  for (const auto& [depth, most_pairs] : {std::pair{0, 1}, {1, 2}, {64, 10}, {65, 2}, {128, 2}, {190, 2}, {300, 1}}) {
    const bool gated = draws.coin(), picked = draws.coin();
    const size_t pairs = most_pairs, rows = 2 * pairs * panel_rows, tokens = draws.count(16, 37);
    const Range panels{gated ? 2 * draws.count(0, pairs > 1 ? 1 : 0) : draws.count(0, 1), 2 * pairs};
    INFO(tokens, " x ", depth, " x ", rows, " from panel ", panels.first, ", gated ", gated, ", picked ", picked);
    const Packed packed(kernel, random_matrix(draws, rows, depth));
    const Matrix inputs = random_matrix(draws, tokens, depth);
    const Fenced bias(random_matrix(draws, 1, rows)), large(random_matrix(draws, tokens, td::outlier_columns));
    const std::vector halves(rows * td::outlier_columns, ts::Float16(0.25F));
    std::vector<std::uint32_t> picks(tokens);
    for (std::uint32_t& pick : picks) pick = draws.count(0, tokens - 1);
    const td::Product product{.inputs = {.count = tokens, .picks = picked ? picks.data() : nullptr},
                              .bias = bias.floats(),
                              .activation = gated ? ts::Activation::silu : ts::Activation::identity,
                              .gated = gated,
                              .outliers = {halves.data(), large.floats()}};
    check_unit_changes_no_bit(kernel,
                              [&] { return packed.multiply(inputs, product, panels, {0, columns_of(inputs)}); });
  }
}

/// Rotated, every element has the group's largest magnitude, so the sums are the largest there can be.
void check_unit_on_extremes(const td::MatmulKernel& kernel) {
  Draws draws(9);
  const Matrix signs = tabulate(panel_rows, 2 * group, [&](size_t row, size_t) {
    return row < 2 ? 2.0 * static_cast<double>(row) - 1 : draws.coin() ? 1 : -1;
  });
  Matrix weights = rotate_back(signs), inputs = weights;
  inputs.row(3) = 0;
  inputs(4, 70) = weights(5, 1) = not_a_number;
  inputs(6, 0) = std::numeric_limits<double>::infinity();
  const Packed packed(kernel, weights);
  check_unit_changes_no_bit(kernel, [&] {
    return mapped(packed.multiply(inputs), [](double x) { return std::isnan(x) ? not_a_number : x; });
  });
}

/// Against its three different tokens alone, which are too few for the unit.
void check_unit_on_large_product(const td::MatmulKernel& kernel, size_t depth, size_t tokens) {
  CAPTURE(depth);
  REQUIRE(kernel.start_unit(true).state == UnitState::on);
  Draws draws(11);
  const Packed packed(kernel, random_matrix(draws, 2 * panel_rows, depth));
  const Matrix inputs = random_matrix(draws, 3, depth), each = packed.multiply(inputs);
  std::vector<std::uint32_t> picks(tokens);
  for (std::uint32_t& pick : picks) pick = draws.count(0, 2);
  CHECK(same_bits(packed.multiply(inputs, {.inputs = {.count = tokens, .picks = picks.data()}}),
                  tabulate(tokens, 2 * panel_rows, [&](size_t row, size_t i) { return each(picks[row], at(i)); })));
}

/// The number of AMX products in one of `tokens` by one panel of two groups.
size_t amx_products(const td::MatmulKernel& kernel, size_t tokens) {
  Draws draws(10);
  const size_t before = PlainAmx::machine.products;
  const Packed packed(kernel, random_matrix(draws, panel_rows, 2 * group));
  CHECK(packed.multiply(random_matrix(draws, tokens, 2 * group)).isFinite().all());
  return PlainAmx::machine.products - before;
}

}  // namespace

TEST_CASE("the model of AMX gives the bits of the ordinary tile") {
  const UnitSetting setting;
  for_plain_amx([](const Format& format) {
    check_unit_on_ragged_shapes(format.kernel);
    check_unit_on_extremes(format.kernel);
    if (format.bits == 8) check_unit_on_large_product(format.kernel, 2000, 900);  // The tokens take two passes.
  });
  CHECK(PlainAmx::machine.products > 0);
}

TEST_CASE("many tokens take the unit on any thread, which releases its tiles, and few tokens do not") {
  const UnitSetting setting;
  for_plain_amx([](const Format& format) {
    const td::UnitStatus unit = td::start_matrix_unit(format.build.kernels);
    CHECK((unit.name == "amx" && unit.state == UnitState::on && td::unit_warning(unit).empty()));
    CHECK(amx_products(format.kernel, 15) == 0);
    CHECK(amx_products(format.kernel, 16) == 2);
    std::thread([&] {
      CHECK(amx_products(format.kernel, 17) == 4);
      CHECK_FALSE(PlainAmx::configured());
    }).join();
  });
}

TEST_CASE("a unit that is absent, turned off, refused or wrong is left alone, and the last two are warned of") {
  struct Case {
    PlainAmx::Machine machine;
    const char* choice;
    UnitState state;
    std::string_view warning;
  };
  for (const Case& each : {Case{{.has_amx = false}, "auto", UnitState::absent, ""},
                           {{}, "off", UnitState::off, ""},
                           {{.refuses = true}, "", UnitState::refused, "(amx) is not used, because Linux refused"},
                           {{.wrong_product = 1}, "", UnitState::wrong, "got a test product wrong"},
                           {{.wrong_product = 3}, "", UnitState::wrong, "got a test product wrong"}}) {
    CAPTURE(static_cast<int>(each.state));
    const UnitSetting setting({}, each.choice);
    for_plain_amx([&](const Format& format) {
      PlainAmx::machine = each.machine;
      const td::UnitStatus unit = td::start_matrix_unit(format.build.kernels);
      CHECK(unit.state == each.state);
      const std::string warning = td::unit_warning(unit);
      CHECK_MESSAGE((warning.empty() == each.warning.empty() && warning.find(each.warning) != warning.npos), warning);
      CHECK(PlainAmx::machine.permitted == (each.state == UnitState::wrong));
      CHECK(amx_products(format.kernel, 16) == 0);
    });
  }
}

TEST_CASE("a unit that is wrong only for the vocabulary's format is used for neither") {
  const UnitSetting setting;
  for_plain_amx([](const Format& format) {
    if (format.bits == 8) return;
    PlainAmx::machine = {.wrong_product = 4};
    CHECK(td::start_matrix_unit(format.build.kernels).state == UnitState::wrong);
    CHECK(amx_products(format.kernel, 16) == 0);
  });
}

TEST_CASE("a model has the same logits with the unit as when it falls back from a wrong one, with a warning") {
  for_plain_amx([](const Format& format) {
    if (format.bits != 4) return;
    std::vector<ts::TokenId> ids(21);
    std::iota(ids.begin(), ids.end(), 1);
    std::string warnings;
    const auto logits_on = [&](const PlainAmx::Machine& machine) {
      const UnitSetting setting(machine);
      ts::Options options;
      options.ranks = options.threads = 1;
      options.on_warning = [&](std::string_view warning) { warnings += warning; };
      ts::Engine engine = compiled::open_engine(support::sample_folder("llama"), format.build.kernels, options);
      const size_t tested = PlainAmx::machine.products;
      ts::Sequence sequence = engine.new_sequence();
      const auto logits = engine.forward(sequence, ids, ts::Rows::all);
      CHECK((PlainAmx::machine.products > tested) == (machine.wrong_product == 0));
      return tabulate(logits.rows, logits.columns, [&](size_t row, size_t column) { return logits[row][column]; });
    };
    const Matrix with_unit = logits_on({});
    CHECK(warnings.find("matrix unit") == warnings.npos);
    CHECK(same_bits(logits_on({.wrong_product = 2}), with_unit));
    CHECK(warnings.find("the matrix unit (amx) is not used") != warnings.npos);
  });
}

TEST_CASE("an unknown choice of matrix unit is refused on any CPU") {
  const UnitSetting setting({}, "0");
  CHECK_THROWS_WITH_AS(td::start_matrix_unit(compiled::kernels("f32")), doctest::Contains("choose from auto, off"),
                       ts::InvalidArgument);
}

TEST_SUITE("matrix unit" * doctest::skip()) {
  TEST_CASE("this CPU's unit gives the bits of the ordinary tile") {
    const UnitSetting setting;
    const UnitState state = td::start_matrix_unit(compiled::kernels("int8")).state;
    if (state == UnitState::absent || state == UnitState::refused) return support::skip("no matrix unit can be used");
    for_formats([](const Format& format) {
      if (format.bits == 0 || std::string_view(format.build.cpu) != "this CPU") return;
      check_unit_on_ragged_shapes(format.kernel);
      check_unit_on_extremes(format.kernel);
      check_unit_on_large_product(format.kernel, 14336, 150);
      if (format.bits == 8) check_unit_on_large_product(format.kernel, 120000, 17);  // One AMX tile fills a pass.
    });
  }
}

}  // namespace kernels_test
