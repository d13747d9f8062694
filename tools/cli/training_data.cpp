#include "cli/training_data.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

#include "cli/console.hpp"
#include "cli/models.hpp"
#include "cli/report.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/core/random.hpp"
#include "tensorshard/train/dataset.hpp"

namespace cli {
namespace {

ts::NewHead present_head(const ts::detail::Architecture& model) {
  using ts::detail::training::Objective;
  const ts::detail::TaskHead& own = model.encoder_parts.head;
  if (model.has_decoder() || (own.kind != ts::HeadKind::text && own.kind != ts::HeadKind::token)) return {};
  ts::NewHead head{own.kind};
  const Objective objective = ts::detail::training::objective_of(model);
  if (objective != Objective::classes)
    head.problem =
        objective == Objective::regression ? ts::NewHead::Problem::regression : ts::NewHead::Problem::multi_label;
  for (size_t index = 0; index < own.labels; ++index)
    head.labels.push_back(
        model.config.child("id2label").get(ts::detail::concat(index), ts::detail::concat("LABEL_", index)));
  return head;
}

/// Prints a line for each run of tokens with one role. Quotes show where its text starts and ends.
class RowDisplay {
 public:
  explicit RowDisplay(const std::filesystem::path& folder) {
    if (ts::Tokenizer::exists_in(folder)) tokenizer_.emplace(folder);
  }

  void print_runs(std::span<const ts::TokenId> ids, ts::detail::FunctionRef<std::string(size_t token)> role_of) const {
    for (size_t first = 0, last = 0; first < ids.size(); first = last) {
      while (last < ids.size() && role_of(last) == role_of(first)) ++last;
      const Json run = tokenizer_ ? Json(text_of(*tokenizer_, ids.first(last), first))
                                  : Json(Ids(ids.data() + first, ids.data() + last));
      print_line(role_of(first), run.dump(-1, ' ', false, Json::error_handler_t::replace));
    }
  }

  static void print_line(std::string role, const std::string& text) {
    role.resize(std::max<size_t>(role.size() + 1, 9), ' ');
    print(role + text + "\n");
  }

 private:
  /// What the tokens from `first` on add, since a word's space depends on what precedes it.
  static std::string text_of(const ts::Tokenizer& tokenizer, std::span<const ts::TokenId> ids, size_t first) {
    const std::string before = tokenizer.decode(ids.first(first), false), all = tokenizer.decode(ids, false);
    return {std::ranges::mismatch(all, before).in1, all.end()};
  }

  std::optional<ts::Tokenizer> tokenizer_;
};

}  // namespace

TrainingData::TrainingData(const TrainArguments& arguments) : arguments_(arguments), file_(arguments.data) {
  const std::string& given = arguments.validation;
  if (given.empty()) return;
  const char* const end = given.data() + given.size();
  if (!ts::detail::is_present(given) && std::from_chars(given.data(), end, share_).ptr == end) {
    if (std::isnan(share_) || share_ <= 0 || share_ >= 1)
      throw UsageError("--validation: " + given + " is neither a file nor a share between 0 and 1");
    return;
  }
  share_ = 0;
  if (given == "-" && arguments.data.file == "-") throw UsageError("--validation: standard input is already the data");
  DataArguments own = arguments.data;
  own.file = given;
  validation_file_.emplace(own);
}

void TrainingData::read(const ModelArguments& model, const std::filesystem::path& folder) {
  ts::detail::Architecture architecture = check_model(model, folder);
  const ts::Task task = arguments_.options.task;
  if (task == ts::Task::generate) architecture.fit_to(task);
  const bool classifies = task == ts::Task::classify || !architecture.has_decoder();
  halves_ = !classifies && !architecture.encoder.empty();
  training = file_.read(model, folder, classifies);
  if (validation_file_) validation = validation_file_->read(model, folder, classifies);
  if (classifies) {
    if (ts::detail::head_kind_of(architecture.config) == ts::HeadKind::text) architecture.fit_to(ts::Task::classify);
    settle_classes(architecture);
  }
  if (share_ > 0) hold_out();
}

void TrainingData::settle_classes(const ts::detail::Architecture& model) {
  const auto head = read_once([&] {
    std::vector<Label> all = std::move(training.given_labels);
    all.insert(all.end(), validation.given_labels.begin(), validation.given_labels.end());
    const Classes classes(all, present_head(model));
    for (size_t index = 0; index < all.size(); ++index) {
      Dataset& data = index < training.sequences.size() ? training : validation;
      data.labels.push_back(classes.classes_of(all[index]));
      data.scores.push_back(classes.scores_of(all[index]));
    }
    return nlohmann::ordered_json{classes.is_new, classes.head.kind, classes.head.labels, classes.head.problem};
  });
  labels_ = head[2].get<std::vector<std::string>>();
  if (head[0].get<bool>()) new_head = {head[1].get<ts::HeadKind>(), labels_, head[3].get<ts::NewHead::Problem>()};
  share_dataset(training);
  share_dataset(validation);
}

/// The choice depends on the count alone, so that runs with other seeds can be compared.
void TrainingData::hold_out() {
  const size_t total = training.sequences.size();
  if (total < 2) throw UsageError("--validation: the data has only one sequence, so none can be held out");
  const size_t count = std::clamp<size_t>(std::lround(share_ * static_cast<double>(total)), 1, total - 1);
  std::vector<bool> held(total);
  for (size_t index = 0, left = count; index < total; ++index) {
    held[index] = ts::detail::random_bits(total, index) % (total - index) < left;
    left -= held[index] ? 1 : 0;
  }
  training.for_columns(validation, [&](auto& kept, auto& taken) {
    auto all = std::exchange(kept, {});
    for (size_t index = 0; index < all.size(); ++index) (held[index] ? taken : kept).push_back(std::move(all[index]));
  });
}

void TrainingData::show(size_t row, const std::filesystem::path& folder) const {
  const size_t total = training.sequences.size();
  if (row > total) throw UsageError(ts::detail::concat("--show-row: the data gives only ", total, " sequences"));
  const RowDisplay display(folder);
  for (const size_t index : ts::detail::indices(row == 0 ? ts::Range{0, total} : ts::Range{row - 1, row})) {
    const auto of = [&](const auto& column) {
      return column.empty() ? std::decay_t<decltype(column[0])>() : column[index];
    };
    Ids ids = of(training.sequences), source = of(training.sources);
    const Ids types = of(training.type_ids);
    const std::vector<float> scores = of(training.scores);
    const bool classifies = !labels_.empty();
    Ids labels = classifies || !of(training.labels).empty() ? of(training.labels) : ids;
    if (halves_ && source.empty()) {
      source.assign(ids.begin(), ids.begin() + std::ssize(ids) / 2);
      for (Ids* rest : {&ids, &labels}) rest->erase(rest->begin(), rest->begin() + std::ssize(source));
    }
    if (!classifies && source.empty()) labels[0] = ts::ignored_label;
    if (arguments_.json) {
      Json line{{"input_ids", source.empty() ? ids : source}, {"labels", scores.empty() ? Json(labels) : Json(scores)}};
      if (!types.empty()) line["token_type_ids"] = types;
      print_json(line);
      continue;
    }
    if (index > 0 && row == 0) print("\n");
    const bool by_token = labels.size() == ids.size();
    display.print_runs(source, [](size_t /*token*/) { return std::string("source"); });
    display.print_runs(ids, [&](size_t token) {
      return !by_token || labels[token] == ts::ignored_label ? "context"
             : classifies                                    ? labels_[labels[token]]
                                                             : "learnt";
    });
    if (!by_token) RowDisplay::print_line("learnt", scores.empty() ? labels_[labels[0]] : Json(scores).dump());
  }
}

}  // namespace cli
