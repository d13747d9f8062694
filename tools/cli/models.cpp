#include "cli/models.hpp"

#include <algorithm>
#include <cstdio>
#include <functional>
#include <map>
#include <numeric>

#include "cli/console.hpp"
#include "cli/job.hpp"
#include "compiled/catalog.hpp"
#include "compiled/engine.hpp"
#include "tensorshard/checkpoint/open.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/runtime/model_folder.hpp"

namespace cli {
namespace {

std::string read_text_here(const std::string& file) {
  std::string text;
  if (file == "-") {
    std::array<char, 65536> piece{};
    while (std::feof(stdin) == 0 && std::ferror(stdin) == 0) {
      text.append(piece.data(), std::fread(piece.data(), 1, piece.size(), stdin));
    }
    if (std::ferror(stdin) != 0) ts::detail::fail<ts::FileError>("cannot read standard input");
  } else {
    text = ts::detail::read_file(file);
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    ts::detail::fail<ts::FileError>(file, " is UTF-16: save it as UTF-8");
  }
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

}  // namespace

std::string choose_dtype(const ModelArguments& model, const std::filesystem::path& folder) {
  if (!model.dtype.empty()) return model.dtype;
  const ts::Config config = ts::detail::read_model_config(folder, model.options);
  if (model.options.random_weights || !ts::detail::has_weights(folder)) {
    const auto stated = config.get<std::string>(config.first_of({"dtype", "torch_dtype"}), "float32");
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
  return compiled::open_engine(folder, choose_dtype(model, folder), options,
                               launched() ? ts::detail::erase(job()) : nullptr);
}

std::string read_text(const std::string& file) {
  std::string text = job().rank() == 0 ? read_text_here(file) : "";
  std::array length{text.size()};
  job().broadcast(length, 0);
  text.resize(length[0]);
  job().broadcast(text, 0);
  return text;
}

std::vector<std::string> read_prompts(const PromptArguments& prompts) {
  std::vector<std::string> texts = prompts.texts;
  for (const std::string& file : prompts.files) texts.push_back(read_text(file));
  return texts;
}

}  // namespace cli
