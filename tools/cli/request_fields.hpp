// The fields of a JSON request, which is a row of a file or the body of an HTTP request.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/chat.hpp"

namespace cli {

namespace ts = tensorshard;
using OrderedJson = nlohmann::ordered_json;

/// The message names the field too.
class FieldError : public ts::InvalidArgument {
 public:
  FieldError(std::string field, const std::string& message) : InvalidArgument(message), field_(std::move(field)) {}

  /// Such as "stream_options.include_usage"; empty for the request as a whole.
  [[nodiscard]] const std::string& field() const { return field_; }

 private:
  std::string field_;
};

/// The members of an object, which must outlive this. Null counts as absent, and a wrong value throws `FieldError`.
class Fields {
 public:
  /// `path` is the name of the object, if it lies within another.
  explicit Fields(const OrderedJson& object, std::string path = "");

  [[nodiscard]] const OrderedJson* find(std::string_view name) const;
  [[nodiscard]] const OrderedJson& require(std::string_view name) const;

  [[nodiscard]] std::optional<bool> flag(std::string_view name) const;
  [[nodiscard]] std::optional<std::string> text(std::string_view name) const;
  [[nodiscard]] std::optional<float> number(std::string_view name, float least, float most) const;
  [[nodiscard]] std::optional<std::int64_t> integer(std::string_view name, std::int64_t least, std::int64_t most) const;
  [[nodiscard]] std::optional<std::size_t> count(std::string_view name, std::size_t least = 0,
                                                 std::size_t most = std::numeric_limits<std::int32_t>::max()) const;
  /// An array of strings, or one string.
  [[nodiscard]] std::optional<std::vector<std::string>> texts(std::string_view name) const;
  [[nodiscard]] std::optional<std::vector<ts::TokenId>> ids(std::string_view name) const;
  [[nodiscard]] std::optional<Fields> object(std::string_view name) const;

  /// Throws "NAME PROBLEM".
  [[noreturn]] void refuse(std::string_view name, std::string_view problem) const;

  /// Throws if a member holds images, audio or video, which must not be ignored as other members are.
  void refuse_media() const;

  /// The members that nobody has asked for.
  [[nodiscard]] std::vector<std::string> unread() const;

 private:
  const OrderedJson* object_;
  std::string path_;
  mutable std::set<std::string, std::less<>> asked_;
};

/// Nothing unless `value` is an array of whole numbers that could be token ids.
std::optional<std::vector<ts::TokenId>> as_ids(const OrderedJson& value);

inline constexpr std::size_t most_choices = 128;
inline constexpr std::size_t most_logprobs = 20;

/// max_completion_tokens, max_tokens or max_new_tokens.
std::optional<std::size_t> read_max_tokens(const Fields& fields);

/// Overrides `options` with temperature, top_k, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty,
/// logit_bias, seed, n, num_beams, length_penalty, stop, stop_token_ids and ignore_eos. The APIs disagree on logprobs,
/// so the caller reads those.
void read_sampling(const Fields& fields, const ts::ModelInfo& model, ts::GenerateOptions& options);

/// Overrides `schema`, `json` and `choices` with response_format, or with guided_json or guided_choice, which may also
/// be the members json and choice of structured_outputs.
void read_response_format(const Fields& fields, ts::ChatOptions& options);

/// All of the above, and tools, tool_choice, parallel_tool_calls, chat_template_kwargs and reasoning_effort.
void read_chat_options(const Fields& fields, const ts::ModelInfo& model, ts::ChatOptions& options);

}  // namespace cli
