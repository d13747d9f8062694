// A learnt adapter as the two files that PEFT reads.
#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/safetensors_writer.hpp"
#include "tensorshard/convert/model_files.hpp"
#include "tensorshard/train/lora/adapter.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class PeftFiles {
 public:
  PeftFiles(const TrainingJob& job, const Student& student, const Roster& roster, const LearntAdapter& adapter)
      : job_(job), student_(student), roster_(roster), adapter_(adapter) {}

  /// `saved` has the learnt parameters under `names`, which are by `ParameterId`.
  [[gnu::cold]] void write(const Checkpoint& saved, const std::vector<std::string>& names,
                           const std::filesystem::path& folder) const {
    const std::vector<ParameterId> learnt = roster_.learnt();
    std::vector<SafetensorsWriter::Entry> entries;
    entries.reserve(learnt.size());
    for (const ParameterId id : learnt)
      entries.push_back({"base_model.model." + student_.full_name(roster_.parameters[id]), saved.info(names[id])});
    SafetensorsWriter writer(folder / "adapter_model.safetensors", entries);
    for (const ParameterId id : learnt) {
      std::vector<std::byte> bytes(saved.info(names[id]).bytes());
      saved.read_stored(names[id], {0, saved.info(names[id]).rows()}, bytes.data());
      writer.write(bytes);
    }
    writer.finish();
    write_json(folder / adapter_config_name, config());
  }

 private:
  [[nodiscard]] nlohmann::json config() const {
    const LoraOptions& lora = job_.options.lora;
    const Architecture& model = student_.model;
    const ParameterId first = adapter_.targets.front();
    nlohmann::json json{
        {"peft_type", "LORA"},
        {"task_type", model.has_decoder()
                          ? (model.encoder.empty() ? "CAUSAL_LM" : "SEQ_2_SEQ_LM")
                          : (model.encoder_parts.head.kind == HeadKind::text ? "SEQ_CLS" : "TOKEN_CLS")},
        {"base_model_name_or_path",
         lora.base_name.empty() ? std::filesystem::absolute(job_.model).lexically_normal().string() : lora.base_name},
        {"r", rank_of(first)},
        {"lora_alpha", alpha_of(first)},
        {"lora_dropout", 0.0},
        {"bias", "none"},
        {"fan_in_fan_out", roster_.parameters[first].transposed},
        {"inference_mode", true},
        {"target_modules", target_modules()}};
    if (!lora.base_revision.empty()) json["revision"] = lora.base_revision;
    for (const ParameterId id : adapter_.targets) {
      if (rank_of(id) != rank_of(first)) json["rank_pattern"][adapter_.modules[id]] = rank_of(id);
      if (alpha_of(id) != alpha_of(first)) json["alpha_pattern"][adapter_.modules[id]] = alpha_of(id);
    }
    std::vector<std::string> saved;
    for (ParameterId id = 0; id < adapter_.modules.size(); ++id) {
      if (!roster_.entries[id].frozen) intern(saved, adapter_.modules[id].substr(0, adapter_.modules[id].find('.')));
    }
    if (!saved.empty()) json["modules_to_save"] = saved;
    return json;
  }

  [[nodiscard]] size_t rank_of(ParameterId id) const { return roster_.parameters[roster_.entries[id].term.a].rows(); }

  /// An integer wherever that gives the same scale, since some readers take no other.
  [[nodiscard]] nlohmann::json alpha_of(ParameterId id) const {
    const float scale = roster_.entries[id].term.scale;
    const auto rank = static_cast<double>(rank_of(id));
    const double whole = std::round(scale * rank);
    return static_cast<float>(whole / rank) == scale ? nlohmann::json(std::llround(whole))
                                                     : nlohmann::json(scale * rank);
  }

  /// Only the last words of the names, as is usual, if they can stand for no other module.
  [[nodiscard]] std::vector<std::string> target_modules() const {
    const auto last_word = [&](ParameterId id) {
      return adapter_.modules[id].substr(adapter_.modules[id].rfind('.') + 1);
    };
    std::vector<std::string> whole, words;
    for (const ParameterId id : adapter_.targets) {
      whole.push_back(adapter_.modules[id]);
      intern(words, last_word(id));
    }
    if (student_.is_multimodal() || !student_.model.has_decoder()) return whole;
    for (ParameterId id = 0; id < adapter_.modules.size(); ++id) {
      if (std::ranges::count(words, last_word(id)) > 0 && std::ranges::count(whole, adapter_.modules[id]) == 0)
        return whole;
    }
    return words;
  }

  const TrainingJob& job_;
  const Student& student_;
  const Roster& roster_;
  const LearntAdapter& adapter_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
