// Sequences stay with their model, so that closing it frees them. Python holds their keys.
#include <limits>
#include <utility>

#include "python/native/model.hpp"
#include "python/native/options.hpp"

namespace python {
namespace {

Outcome forward(ts::Engine& engine, ts::Sequence& sequence, const Fields& fields) {
  const size_t wanted = read_choice(fields, "rows", {"last", "all", "none"}).value_or(0);
  const auto logits = engine.forward(sequence, fields.ids("ids").value_or(cli::Ids()),
                                     std::array{ts::Rows::last, ts::Rows::all, ts::Rows::none}[wanted]);
  Outcome outcome{dump({logits.rows, engine.info().vocabulary})};
  outcome.values.reserve(logits.rows * logits.columns);
  for (size_t row = 0; row < logits.rows; ++row)
    outcome.values.insert(outcome.values.end(), logits[row].begin(), logits[row].end());
  return outcome;
}

Outcome act(Parts& parts, std::string_view action, const Fields& fields) {
  const auto key = [&](const char* name) { return fields.require(name).get<std::int64_t>(); };
  if (action == "new") {
    parts.sequences[key("key")] =
        parts.engine.new_sequence(fields.ids("source").value_or(cli::Ids()), fields.text("adapter").value_or(""));
  } else if (action == "drop") {
    parts.sequences.erase(key("key"));
  } else {
    // Python says how long it is. A step that Python did not wait for is thus taken back.
    ts::Sequence& sequence = parts.sequences.at(key("key"));
    if (const size_t size = fields.count("size").value_or(0); size != sequence.size()) sequence.truncate(size);
    if (action == "fork") parts.sequences[key("copy")] = sequence.fork();
    if (action == "forward") return forward(parts.engine, sequence, fields);
  }
  return {};
}

}  // namespace

SharedCall on_sequence(Model& model, const std::string& action, const std::string& options) {
  model.check_generates();
  auto call = std::make_shared<Call>();
  auto task = [action, object = parse_options(options)](Parts& parts, Call&) {
    return act(parts, action, Fields(object));
  };
  model.run(call, std::move(task), /*needs_cache=*/action == "forward" || action == "fork");
  return call;
}

}  // namespace python
