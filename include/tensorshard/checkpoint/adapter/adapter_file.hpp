// A PEFT adapter's folder, as changes to the tensors of a model. It knows no family.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tensorshard/checkpoint/adapter/settings.hpp"
#include "tensorshard/checkpoint/model_path.hpp"
#include "tensorshard/checkpoint/safetensors.hpp"
#include "tensorshard/checkpoint/torch/torch_file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A module's weight, as [outputs, inputs], becomes W + scale * BA. An embedding's inputs are its ids.
struct Lora {
  std::string a;           ///< The names of tensors: [rank, inputs],
  std::string b;           ///< [outputs, rank],
  std::string magnitudes;  ///< and with DoRA, the length that each row then gets.
  size_t rank = 0, inputs = 0, outputs = 0;
  float scale = 1;
  bool of_embedding = false;
};

/// What an adapter does to one tensor of the model. The `saved` tensor, if any, takes its place before LoRA applies.
struct TensorChange {
  std::string saved;
  bool saved_in_place = false;  ///< It overwrites the model's tensor, and so whatever is tied to that, not a copy.
  std::optional<Lora> lora;

  [[nodiscard]] bool any() const { return !saved.empty() || lora; }
  /// One of its tensors, for messages.
  [[nodiscard]] const std::string& example() const { return lora ? lora->a : saved; }
};

/// Opening it checks the config and the headers against each other, and reads no weight.
class AdapterFile {
 public:
  [[gnu::cold]] explicit AdapterFile(const std::filesystem::path& adapter_folder)
      : folder(adapter_folder), settings(config_file()), weights(open_tensors()) {
    if (weights->tensors().empty()) fail<FileError>(folder, " holds an adapter without any tensor");
    for (const auto& entry : weights->tensors()) {
      if (!is_spare(entry.first)) add(entry.first);
    }
    for (auto& [name, change] : changes) {
      if (change.lora) complete(name.substr(0, name.rfind('.')), *change.lora);
    }
  }

  std::filesystem::path folder;
  AdapterSettings settings;
  std::unique_ptr<Checkpoint> weights;
  std::map<std::string, TensorChange, std::less<>> changes;  ///< By the model's name for the tensor.

 private:
  [[nodiscard, gnu::cold]] std::filesystem::path config_file() const {
    if (!is_present(folder)) fail<FileError>("the adapter folder ", folder, " does not exist");
    if (!has_adapter(folder))
      fail<FileError>(folder, " is no PEFT adapter: name the folder that holds ", adapter_config_name);
    return folder / adapter_config_name;
  }

  [[nodiscard, gnu::cold]] std::unique_ptr<Checkpoint> open_tensors() const {
    const std::filesystem::path safe = folder / "adapter_model.safetensors", pickled = folder / "adapter_model.bin";
    if (!is_present(safe) && !is_present(pickled))
      fail<FileError>(folder, " has an ", adapter_config_name, ", but no ", safe.filename(), " or ",
                      pickled.filename());
    return std::make_unique<TensorTable>(
        is_present(safe) ? read_safetensors(safe).tensors : read_torch_weights(pickled), 1);
  }

  /// When it saves all biases, PEFT writes that of a saved module twice more: the original, and the copy in use.
  [[nodiscard, gnu::cold]] bool is_spare(const std::string& stored) const {
    for (const std::string_view holder : {".original_module.", ".modules_to_save."}) {
      const size_t at = stored.find(holder);
      if (at != std::string::npos) return weights->has(std::string(stored).replace(at, holder.size(), "."));
    }
    return false;
  }

  [[gnu::cold]] void add(const std::string& stored) {
    const ScalarType type = weights->info(stored).type;
    if (!is_plain_float(type)) fail<Unsupported>(folder, ": tensor ", stored, " is not float32, float16 or bfloat16");
    constexpr std::string_view wrapper = "base_model.model.";
    std::string name = stored.substr(stored.starts_with(wrapper) ? wrapper.size() : 0);
    const auto is_lora = [&](std::string_view end, std::string Lora::* role) {
      if (!name.ends_with(end)) return false;
      std::optional<Lora>& lora = changes[name.replace(name.size() - end.size(), end.size(), ".weight")].lora;
      if (!lora) lora.emplace();
      claim((*lora).*role, stored);
      lora->of_embedding = lora->of_embedding || end.starts_with(".lora_embedding");
      return true;
    };
    if (is_lora(".lora_A.weight", &Lora::a) || is_lora(".lora_embedding_A", &Lora::a) ||
        is_lora(".lora_B.weight", &Lora::b) || is_lora(".lora_embedding_B", &Lora::b) ||
        is_lora(".lora_magnitude_vector", &Lora::magnitudes) ||
        is_lora(".lora_magnitude_vector.weight", &Lora::magnitudes))
      return;
    constexpr std::string_view wrapped = ".base_layer";
    const size_t at = name.find(concat(wrapped, "."));
    TensorChange& change = changes[at == std::string::npos ? name : name.erase(at, wrapped.size())];
    claim(change.saved, stored);
    change.saved_in_place = at != std::string::npos;
  }

  void claim(std::string& role, const std::string& stored) const {
    if (!role.empty()) fail<FileError>(folder, " has both ", role, " and ", stored, ", which mean the same");
    role = stored;
  }

  [[gnu::cold]] void complete(const std::string& module, Lora& lora) const {
    if (lora.a.empty() || lora.b.empty())
      fail<FileError>(folder, " lacks LoRA's matrix ", lora.a.empty() ? "A" : "B", " for ", module);
    if (lora.magnitudes.empty() == settings.uses_dora()) {
      fail<FileError>(folder, settings.uses_dora() ? " sets use_dora, but lacks" : " does not set use_dora, but has",
                      " a lora_magnitude_vector for ", module);
    }
    lora.rank = settings.rank_of(module);
    lora.scale = settings.scale_of(module);
    lora.inputs = weights->info(lora.a).columns();
    lora.outputs = weights->info(lora.b).rows();
    const auto require_shape = [&](const std::string& name, const std::vector<size_t>& shape) {
      if (weights->info(name).shape == shape) return;
      fail<FileError>(folder, ": tensor ", name, " has the shape ", shape_text(weights->info(name).shape), ", not ",
                      shape_text(shape), " (the config gives this module the rank ", lora.rank, ")");
    };
    require_shape(lora.a, {lora.rank, lora.inputs});
    require_shape(lora.b, {lora.outputs, lora.rank});
    if (settings.uses_dora()) require_shape(lora.magnitudes, {lora.outputs});
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
