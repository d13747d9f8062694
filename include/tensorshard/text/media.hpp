// Finding images, audio and video in messages. A multimodal model's template would put a placeholder for each, or skip
// it, and the model would answer as if it had seen it.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/strings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline constexpr std::string_view only_text = "only text is supported: no images, audio, video or files";

/// As the type of a part, or as a member of a part, a message or a request, in the APIs that clients speak.
inline bool names_media(std::string_view name) {
  return is_listed(name,
                   "image images image_url input_image image_data image_embeds audio audios audio_url input_audio "
                   "audio_data video videos video_url input_video video_data input_file multi_modal_data");
}

/// The first member of `object` that holds any, or nothing.
inline std::string media_member(const nlohmann::ordered_json& object) {
  if (!object.is_object()) return "";
  for (auto member = object.begin(); member != object.end(); ++member) {
    if (names_media(member.key()) && !member->empty() && *member != nlohmann::ordered_json("")) return member.key();
  }
  return "";
}

/// What to say after the name of a message that has any, such as ".content[1] is ...", or nothing.
inline std::string media_fault(const nlohmann::ordered_json& message) {
  if (const std::string key = media_member(message); !key.empty())
    return concat(".", key, " is given, but ", only_text);
  const auto content = message.find("content");
  for (size_t index = 0; content != message.end() && content->is_array() && index < content->size(); ++index) {
    const nlohmann::ordered_json& part = (*content)[index];
    const auto type = part.find("type");
    const bool typed =
        type != part.end() && type->is_string() && (*type == "file" || names_media(type->get<std::string>()));
    if (const std::string kind = typed ? type->get<std::string>() : media_member(part); !kind.empty())
      return concat(".content[", index, "] is of the type \"", kind, "\", but ", only_text);
  }
  return "";
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
