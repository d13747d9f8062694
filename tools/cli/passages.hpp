// The texts of `embed`, `classify` and `rerank`, from their options or from a file.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "cli/encoding.hpp"
#include "cli/input.hpp"
#include "tensorshard/text/text_encoder.hpp"

namespace cli {

/// Constructed on every rank before the model is fetched, so that a mistyped name fails at once. Rank 0 reads.
class PassageReader {
 public:
  /// `id` is the row's, or null. `place` names it in messages.
  using Visitor =
      ts::detail::FunctionRef<void(ts::Passage passage, const nlohmann::json& id, const std::string& place)>;

  /// If `ranks`, each text is a document, and becomes the pair of the query.
  PassageReader(const EncodingArguments& arguments, bool ranks);

  /// In order, with one row in memory at a time.
  void read(const ts::TextEncoder& encoder, Visitor visit);

  /// From 0 to 1, or always 0 for a pipe.
  [[nodiscard]] double share_read() const;

 private:
  void read_file(TextInput& input, const ts::TextEncoder& encoder, Visitor visit) const;
  [[nodiscard]] ts::Passage from_row(const ts::TextEncoder& encoder, const nlohmann::json& row, bool is_table) const;
  [[nodiscard]] ts::Passage from_text(const ts::TextEncoder& encoder, std::string text,
                                      std::optional<std::string> other) const;
  [[nodiscard]] std::optional<std::string> given_other(size_t index) const;

  const EncodingArguments& arguments_;
  bool ranks_;
  std::vector<std::string> texts_;
  std::optional<TextInput> input_;
  std::uint64_t file_bytes_ = 0;
  std::optional<std::string> prompt_;
};

}  // namespace cli
