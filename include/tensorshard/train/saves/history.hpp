// The losses of a run so far, as numbers and as a curve.
#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/output_file.hpp"
#include "tensorshard/core/progress.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class History {
 public:
  struct Series {
    std::vector<size_t> steps;
    std::vector<double> losses;

    void add(size_t step, double loss) {
      if (!std::isfinite(loss)) return;
      steps.push_back(step);
      losses.push_back(loss);
    }
  };

  /// Goes on from the file in a run's folder. The curve is no reason to stop a run, so a damaged one starts afresh.
  [[gnu::cold]] void read(const std::filesystem::path& run, const WarningCallback& warn) {
    if (!is_present(run / numbers_name)) return;
    try {
      const Config file(run / numbers_name);
      for (const auto& [key, series] : {std::pair("training", &training), {"validation", &validation}}) {
        const Config own = file.child(key);
        *series = {own.get<std::vector<size_t>>("steps"), own.get<std::vector<double>>("losses")};
        if (series->steps.size() != series->losses.size()) fail<FileError>(file.name(), " lacks a loss for a step");
      }
    } catch (const FileError& error) {
      *this = {};
      report(warn, concat(error.what(), ", so the loss curve starts afresh"));
    }
  }

  [[gnu::cold]] void write(const std::filesystem::path& run) const {
    const auto json = [](const Series& own) { return nlohmann::json{{"steps", own.steps}, {"losses", own.losses}}; };
    write_file(run / numbers_name,
               nlohmann::json{{"training", json(training)}, {"validation", json(validation)}}.dump() + "\n");
    write_file(run / "loss.svg", svg());
  }

  Series training, validation;

 private:
  static constexpr const char* numbers_name = "losses.json";
  static constexpr double left = 64, right = 700, top = 36, bottom = 350;
  static constexpr size_t most_points = 600;

  /// From zero, in about five round steps.
  struct Axis {
    explicit Axis(double most, double least_step) {
      const double power = std::pow(10, std::floor(std::log10(std::max(most / 5, least_step))));
      for (const double factor : {10, 5, 2, 1}) {
        if (factor * power * 6 >= most) step = factor * power;
      }
      ticks = std::max<size_t>(static_cast<size_t>(std::ceil(most / step)), 1);
    }
    [[nodiscard]] double share(double value) const { return value / (step * static_cast<double>(ticks)); }
    [[nodiscard]] std::string label(size_t tick) const {
      const double value = step * static_cast<double>(tick);
      return step >= 1 && value < 1e15 ? concat(std::llround(value)) : concat(static_cast<float>(value));
    }

    double step = 1;
    size_t ticks = 1;
  };

  /// The means of runs of neighbours.
  static Series thinned(const Series& all) {
    Series few;
    for_steps({0, all.steps.size()}, std::max<size_t>(divide_up(all.steps.size(), most_points), 1), [&](Range run) {
      const double* const first = &all.losses[run.first];
      few.add(all.steps[run.last - 1],
              std::accumulate(first, first + run.size(), 0.0) / static_cast<double>(run.size()));
    });
    return few;
  }

  [[nodiscard]] std::string svg() const {
    const Series trained = thinned(training), held_out = thinned(validation);
    double last_step = 1, most_loss = 0;
    for (const Series* series : {&trained, &held_out}) {
      for (const size_t step : series->steps) last_step = std::max(last_step, static_cast<double>(step));
      for (const double loss : series->losses) most_loss = std::max(most_loss, loss);
    }
    const Axis steps(last_step, 1), losses(most_loss, 1e-6);
    const auto x = [&](double step) { return std::round(10 * (left + (right - left) * steps.share(step))) / 10; };
    const auto y = [&](double loss) { return std::round(10 * (bottom - (bottom - top) * losses.share(loss))) / 10; };
    const auto text = [](double at_x, double at_y, std::string_view anchor, std::string_view words,
                         std::string_view color = "#444") {
      return concat("<text x='", at_x, "' y='", at_y, "' text-anchor='", anchor, "' fill='", color, "'>", words,
                    "</text>\n");
    };

    std::string page =
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 730 400' font-family='sans-serif' font-size='13'>\n"
        "<title>Loss by step</title>\n<rect width='730' height='400' fill='white'/>\n";
    for (size_t tick = 0; tick <= losses.ticks; ++tick) {
      const double at = y(losses.step * static_cast<double>(tick));
      page += concat("<path d='M", left, " ", at, "H", right, "' stroke='#ddd'/>\n",
                     text(left - 8, at + 4, "end", losses.label(tick)));
    }
    for (size_t tick = 0; tick <= steps.ticks; ++tick)
      page += text(x(steps.step * static_cast<double>(tick)), bottom + 20, "middle", steps.label(tick));
    page += text((left + right) / 2, bottom + 40, "middle", "step");
    const auto draw = [&](const Series& series, std::string_view name, std::string_view color, double legend,
                          bool dotted) {
      std::string points;
      for (size_t index = 0; index < series.steps.size(); ++index) {
        const double at_x = x(static_cast<double>(series.steps[index])), at_y = y(series.losses[index]);
        points += concat(at_x, ",", at_y, " ");
        if (dotted) page += concat("<circle cx='", at_x, "' cy='", at_y, "' r='3' fill='", color, "'/>\n");
      }
      if (points.empty()) return;
      page += concat("<polyline points='", points, "' fill='none' stroke='", color, "' stroke-width='1.5'/>\n",
                     text(legend, top - 14, "start", name, color));
    };
    draw(trained, "training loss", "#1f77b4", left, trained.steps.size() == 1);
    draw(held_out, "validation loss", "#d95f02", left + 110, true);
    return page + "</svg>\n";
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
