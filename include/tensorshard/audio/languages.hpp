// The names of Whisper's languages.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct SpokenLanguage {
  std::string_view code, name;
};

/// Second names come last.
// clang-format off
inline constexpr std::array<SpokenLanguage, 112> spoken_languages{{
    {"af", "afrikaans"}, {"am", "amharic"}, {"ar", "arabic"}, {"as", "assamese"}, {"az", "azerbaijani"},
    {"ba", "bashkir"}, {"be", "belarusian"}, {"bg", "bulgarian"}, {"bn", "bengali"}, {"bo", "tibetan"},
    {"br", "breton"}, {"bs", "bosnian"}, {"ca", "catalan"}, {"cs", "czech"}, {"cy", "welsh"}, {"da", "danish"},
    {"de", "german"}, {"el", "greek"}, {"en", "english"}, {"es", "spanish"}, {"et", "estonian"}, {"eu", "basque"},
    {"fa", "persian"}, {"fi", "finnish"}, {"fo", "faroese"}, {"fr", "french"}, {"gl", "galician"}, {"gu", "gujarati"},
    {"ha", "hausa"}, {"haw", "hawaiian"}, {"he", "hebrew"}, {"hi", "hindi"}, {"hr", "croatian"},
    {"ht", "haitian creole"}, {"hu", "hungarian"}, {"hy", "armenian"}, {"id", "indonesian"}, {"is", "icelandic"},
    {"it", "italian"}, {"ja", "japanese"}, {"jw", "javanese"}, {"ka", "georgian"}, {"kk", "kazakh"}, {"km", "khmer"},
    {"kn", "kannada"}, {"ko", "korean"}, {"la", "latin"}, {"lb", "luxembourgish"}, {"ln", "lingala"}, {"lo", "lao"},
    {"lt", "lithuanian"}, {"lv", "latvian"}, {"mg", "malagasy"}, {"mi", "maori"}, {"mk", "macedonian"},
    {"ml", "malayalam"}, {"mn", "mongolian"}, {"mr", "marathi"}, {"ms", "malay"}, {"mt", "maltese"}, {"my", "myanmar"},
    {"ne", "nepali"}, {"nl", "dutch"}, {"nn", "nynorsk"}, {"no", "norwegian"}, {"oc", "occitan"}, {"pa", "punjabi"},
    {"pl", "polish"}, {"ps", "pashto"}, {"pt", "portuguese"}, {"ro", "romanian"}, {"ru", "russian"}, {"sa", "sanskrit"},
    {"sd", "sindhi"}, {"si", "sinhala"}, {"sk", "slovak"}, {"sl", "slovenian"}, {"sn", "shona"}, {"so", "somali"},
    {"sq", "albanian"}, {"sr", "serbian"}, {"su", "sundanese"}, {"sv", "swedish"}, {"sw", "swahili"}, {"ta", "tamil"},
    {"te", "telugu"}, {"tg", "tajik"}, {"th", "thai"}, {"tk", "turkmen"}, {"tl", "tagalog"}, {"tr", "turkish"},
    {"tt", "tatar"}, {"uk", "ukrainian"}, {"ur", "urdu"}, {"uz", "uzbek"}, {"vi", "vietnamese"}, {"yi", "yiddish"},
    {"yo", "yoruba"}, {"yue", "cantonese"}, {"zh", "chinese"}, {"ca", "valencian"}, {"es", "castilian"},
    {"ht", "haitian"}, {"lb", "letzeburgesch"}, {"my", "burmese"}, {"nl", "flemish"}, {"pa", "panjabi"},
    {"ps", "pushto"}, {"ro", "moldavian"}, {"ro", "moldovan"}, {"si", "sinhalese"}, {"zh", "mandarin"},
}};
// clang-format on

/// Takes a code or a name in any case. What is no name is returned as if it were a code.
inline std::string spoken_language_code(std::string language) {
  for (char& letter : language)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  const auto found = std::ranges::find(spoken_languages, language, &SpokenLanguage::name);
  return found == spoken_languages.end() ? language : std::string(found->code);
}

inline std::string_view spoken_language_name(std::string_view code) {
  const auto found = std::ranges::find(spoken_languages, code, &SpokenLanguage::code);
  return found == spoken_languages.end() ? code : found->name;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
