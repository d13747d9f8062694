#include "cli/models.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "cli/console.hpp"
#include "cli/job.hpp"
#include "compiled/catalog.hpp"
#include "compiled/engine.hpp"
#include "compiled/families.hpp"
#include "tensorshard/checkpoint/module_list.hpp"
#include "tensorshard/checkpoint/open.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/runtime/cache_dtype.hpp"
#include "tensorshard/runtime/model_folder.hpp"
#include "tensorshard/text/draft_tokenizer.hpp"

namespace cli {
namespace {

ts::Draft choose_draft(const ModelArguments& model, const std::filesystem::path& folder) {
  if (model.draft == "none" || model.draft == "lookup") return {.lookup = model.draft == "lookup"};
  for (const ts::detail::Kernels* kernels : compiled::all_kernels()) {
    if (kernels->dtype == model.draft) return {.kernels = kernels};
  }
  if (model.draft.find('/') == std::string::npos && !ts::detail::gguf::FileName::of(model.draft) &&
      !ts::detail::is_present(model.draft)) {
    throw UsageError("--draft: \"" + model.draft +
                     "\" is not none, lookup, a dtype, a folder, a GGUF file, or OWNER/NAME on the hub");
  }
  ModelArguments smaller;
  smaller.model = model.draft;
  const std::filesystem::path found = find_model(smaller, {.tokenizer = true});
  if (ts::Tokenizer::exists_in(folder)) ts::detail::check_draft_tokenizer(ts::Tokenizer(folder), found);
  if (!ts::detail::is_sharded(found)) smaller.dtype = model.dtype;
  return {.kernels = &compiled::kernels(choose_dtype(smaller, found)), .folder = found};
}

}  // namespace

std::string choose_dtype(const ModelArguments& model, const std::filesystem::path& folder) {
  if (!model.dtype.empty()) return model.dtype;
  const ts::Config config = ts::detail::read_model_config(folder, model.options);
  if (model.options.random_weights || !ts::detail::has_weights(folder)) {
    const auto stated = config.get<std::string>(config.first_of({"dtype", "torch_dtype"}), "float32");
    if (!model.options.random_weights && ts::detail::quantization_of(config)) return "stored";
    return stated == "float32" ? "f32" : stated == "float16" ? "f16" : "bf16";
  }

  if (ts::detail::is_sharded(folder)) {
    const ts::Config manifest = ts::detail::open_manifest(folder);
    if (manifest.get<std::string>("kind") == ts::detail::presharded_kind)
      return manifest.child("details").get<std::string>("dtype");
  }

  using ts::detail::ScalarType;
  std::map<std::string, size_t> elements{{"f32", 0}};
  const auto checkpoint = ts::detail::open_checkpoint(folder, config);
  for (const auto& [name, tensor] : checkpoint->tensors()) {
    if (tensor.shape.size() != 2 && tensor.shape.size() != 3) continue;
    if (checkpoint->packing(name).quantized) return "stored";
    const ScalarType type = tensor.type;
    elements[type == ScalarType::bf16 ? "bf16" : type == ScalarType::f16 ? "f16" : "f32"] += tensor.elements();
  }
  return std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first;
}

ts::Options options_for(const ModelArguments& model, const std::filesystem::path& folder) {
  std::vector<std::string> exceptions;
  if (ts::detail::is_folder(folder) && ts::detail::is_sharded(folder)) {
    const ts::Config details = ts::detail::open_manifest(folder).child("details");
    if (model.dtype.empty() || model.dtype == details.get<std::string>("dtype", "")) {
      exceptions = details.get<std::vector<std::string>>("matrix_dtypes", {});
    }
  }
  exceptions.insert(exceptions.end(), model.matrix_dtypes.begin(), model.matrix_dtypes.end());
  ts::Options options = model.options;
  options.on_warning = warn;
  if (model.int8_cache) options.cache_dtype = ts::cache_dtype<ts::int8>();
  for (const std::string& text : exceptions) {
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos) throw UsageError("--dtype-for: \"" + text + "\" is not NAME=DTYPE");
    options.matrix_dtypes.push_back({text.substr(0, equals), &compiled::kernels(text.substr(equals + 1))});
  }
  return options;
}

ts::Engine open_model(const ModelArguments& model, const std::filesystem::path& folder) {
  ts::Options options = options_for(model, folder);
  options.on_progress = progress_bar();
  options.draft = choose_draft(model, folder);
  return compiled::open_engine(folder, choose_dtype(model, folder), options,
                               launched() ? ts::detail::erase(job()) : nullptr);
}

void warn_of_adapter_templates(const ModelArguments& model, const ConversationArguments& conversation,
                               const std::filesystem::path& folder) {
  const auto template_in = [](const std::filesystem::path& own) {
    return !own.empty() && ts::ChatTemplate::exists_in(own) ? std::string(ts::ChatTemplate(own).source()) : "";
  };
  for (const ts::Adapter& adapter : model.options.adapters) {
    const std::string own = conversation.chat_template.empty() ? template_in(adapter.folder) : "";
    if (own.empty() || own == template_in(folder)) continue;
    warn(ts::detail::concat(adapter.folder,
                            " has another chat template than the model: to use it, give --chat-template"));
  }
}

ts::detail::Architecture check_model(const ModelArguments& model, const std::filesystem::path& folder) {
  auto architecture = ts::detail::recognize(compiled::families(), ts::detail::read_model_config(folder, model.options));
  architecture.fit_to(model.options.task);
  return architecture;
}

ts::Task task_of(const ts::detail::Architecture& model, const std::filesystem::path& folder) {
  const auto modules = ts::detail::sentence::listed_modules(folder);
  const bool pools = std::ranges::any_of(modules, [](const auto& module) { return module.type == "Pooling"; });
  if (pools || model.encoder_parts.head.kind == ts::HeadKind::masked_word) return ts::Task::embed;
  const bool scores =
      model.has_decoder() && model.encoder.empty() && ts::detail::head_kind_of(model.config) == ts::HeadKind::text;
  return scores ? ts::Task::classify : ts::Task::automatic;
}

}  // namespace cli
