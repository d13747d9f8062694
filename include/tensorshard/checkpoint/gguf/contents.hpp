// What a model's GGUF file holds, together with its further parts if it is split.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/gguf/header.hpp"
#include "tensorshard/core/function_ref.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

class Contents {
 public:
  [[gnu::cold]] explicit Contents(const std::filesystem::path& first_part) : first_(first_part) {
    add_later_parts();
    refuse_other_than_model();
  }

  [[nodiscard]] const std::filesystem::path& path() const { return first_.file->path(); }
  [[nodiscard]] size_t part_count() const { return part_count_; }
  [[nodiscard]] const Config& metadata() const { return first_.metadata; }
  [[nodiscard]] const TensorRecords& tensors() const { return first_.tensors; }

  [[nodiscard]] const TensorRecord* find_tensor(std::string_view name) const {
    const auto found = tensors().find(name);
    return found == tensors().end() ? nullptr : &found->second;
  }

  // A list that is missing counts as empty.

  [[nodiscard, gnu::cold]] List list(std::string_view key) const {
    if (const auto found = first_.lists.find(key); found != first_.lists.end()) return found->second;
    if (metadata().has(key)) fail<FileError>(path(), ": \"", key, "\" should be a list");
    return {};
  }

  [[gnu::cold]] void for_each_text(std::string_view key,
                                   FunctionRef<void(size_t index, std::string_view)> visit) const {
    const List texts = list(key);
    if (texts.type != ValueType::text) fail<FileError>(path(), ": \"", key, "\" should be a list of strings");
    Cursor cursor(*first_.file, texts.offset);
    for (size_t index = 0; index < texts.count; ++index) visit(index, cursor.text());
  }

  /// Flags count as 0 and 1.
  [[nodiscard, gnu::cold]] std::vector<double> numbers(std::string_view key) const {
    const List items = list(key);
    Cursor cursor(*first_.file, items.offset);
    std::vector<double> values(items.count);
    for (double& value : values) {
      const Json item = items.type == ValueType::f32 ? Json(cursor.number<float>()) : cursor.value(items.type);
      if (item.is_string()) fail<FileError>(path(), ": \"", key, "\" should be a list of numbers");
      value = item.is_boolean() ? static_cast<double>(item.get<bool>()) : item.get<double>();
    }
    return values;
  }

 private:
  [[gnu::cold]] void add_later_parts() {
    constexpr std::string_view number_key = "split.no", count_key = "split.count", tensors_key = "split.tensors.count";
    part_count_ = std::max<size_t>(metadata().get<size_t>(count_key, 1), 1);  // Joining parts leaves a count of 0.
    if (part_count_ == 1) return;
    require_at_most(part_count_, max_gguf_parts, path(), "parts");
    const size_t own = metadata().get<size_t>(number_key) + 1, total = metadata().get<size_t>(tensors_key);
    const std::optional<FileName> name = FileName::of(path().native());
    if (!name || name->part != own || name->parts != part_count_) {
      fail<FileError>(path(), " is part ", own, " of ", part_count_, " of a model, so its name must end in ",
                      FileName{"", ".gguf", own, part_count_}.of_part(own), ", beside the other parts");
    }
    if (own != 1) fail<FileError>(path(), " is part ", own, " of a model: name the first, ", name->of_part(1));

    for (size_t number = 2; number <= part_count_; ++number) {
      const std::filesystem::path file = name->of_part(number);
      if (!is_present(file)) fail<FileError>(file, " is missing: download or copy every part of the model");
      Header part(file);
      const auto states = [&](std::string_view key, size_t value) { return part.metadata.find<size_t>(key) == value; };
      if (!states(number_key, number - 1) || !states(count_key, part_count_) || !states(tensors_key, total))
        fail<FileError>(file, " is not part ", number, " of ", path(), ": it was renamed, or is of another model");
      first_.tensors.merge(part.tensors);  // It leaves behind those whose name is taken.
      if (!part.tensors.empty()) {
        const std::string& twice = part.tensors.begin()->first;
        fail<FileError>("tensor ", twice, " is in both ", find_tensor(twice)->file->path(), " and ", file);
      }
      require_at_most(tensors().size(), max_tensors, path(), "tensors");
    }
    if (tensors().size() == total) return;
    fail<FileError>("the parts of ", path(), " have ", tensors().size(), " tensors, not ", total,
                    ": they were not split together");
  }

  [[gnu::cold]] void refuse_other_than_model() const {
    const bool sees = metadata().get<std::string>("general.architecture", "") == "clip";
    const auto kind = sees ? "mmproj" : metadata().get<std::string>("general.type", "model");
    if (kind == "adapter")
      fail<Unsupported>(path(), " is a GGUF adapter, not a model: use the PEFT folder that it was made from");
    if (kind == "mmproj")
      fail<Unsupported>(path(), " is a multimodal projector, not a model: name the text model's GGUF file");
    if (kind != "model") metadata().refuse("general.type", "the file is no model");
  }

  Header first_;  ///< With the tensors of all parts.
  size_t part_count_ = 1;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf
