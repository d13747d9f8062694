// The values of `format`, as patterns. Each allows the usual spellings, and only valid ones.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensorshard/core/error.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

/// For the whole string. Empty for a format that restricts no string, and absent for an unknown one.
inline std::optional<std::string> pattern_of_format(std::string_view format) {
  constexpr std::string_view fourth = "(0[48]|[2468][048]|[13579][26])", hex = "[0-9a-fA-F]";
  std::string date = concat(R"(((?!0000)\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))",
                            R"(|(0[13578]|1[02])-31)|(\d\d)", fourth, "|", fourth, "00)-02-29)");
  constexpr std::string_view time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  if (format == "date") return date;
  if (format == "time") return std::string(time);
  if (format == "date-time") return concat(date, "T", time);
  if (format == "duration") {
    constexpr std::string_view clock = R"(T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S))";
    return concat(R"(P((\d{1,4}Y(\d{1,4}M(\d{1,6}D)?)?|\d{1,4}M(\d{1,6}D)?|\d{1,6}D)()", clock, ")?|", clock,
                  R"(|\d{1,4}W))");
  }

  const bool versioned = format.size() == 5 && format.starts_with("uuid") && format[4] >= '1' && format[4] <= '8';
  if (format == "uuid" || versioned) {
    return concat(hex, "{8}-", hex, "{4}-", versioned ? format.substr(4) : hex, hex, "{3}-",
                  versioned ? "[89abAB]" : hex, hex, "{3}-", hex, "{12}");
  }

  constexpr std::string_view label = "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,19}", octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  std::string domain = concat("(", label, R"(\.){1,4}[a-zA-Z]{2,12})"), ipv4 = concat(octet, R"((\.)", octet, "){3}");
  if (format == "hostname" || format == "idn-hostname") return concat(domain, "|", label);
  if (format == "email" || format == "idn-email") return concat(R"([\w+-]+(\.[\w+-]+)*@)", domain);
  if (format == "ipv4" || format == "ipvanyaddress") return ipv4;
  if (format == "ipv6") {
    const std::string group = concat(hex, "{1,4}");
    const auto groups = [&](int least, int most) {
      return concat(group, "(:", group, "){", least - 1, ",", most - 1, "}");
    };
    std::string pattern = concat(groups(8, 8), "|::(", groups(1, 7), ")?|", groups(7, 7), "::");
    for (int before = 1; before < 7; ++before)
      pattern += concat("|", groups(before, before), "::(", groups(1, 7 - before), ")?");
    return pattern;
  }
  const std::string part = concat(R"(([\w.~!$&'()*+,;=:@/?-]|%)", hex, "{2})*");
  if (format == "uri" || format == "url" || format == "iri" || format == "uri-reference" || format == "iri-reference") {
    return concat("(https?|ftp|wss?)://(", domain, "|localhost|", ipv4, R"()(:[1-9]\d{0,3})?([/?])", part, ")?(#", part,
                  ")?");
  }
  if (format == "json-pointer") return "(/([^~/]|~[01])*)*";
  if (format == "byte" || format == "base64") return "([a-zA-Z0-9+/]{4})*([a-zA-Z0-9+/]{2}(==|[a-zA-Z0-9+/]=))?";

  for (const std::string_view hint :
       {"binary", "password", "path", "file-path", "directory-path", "enum", "int32", "int64", "float", "double"})
    if (format == hint) return "";
  return std::nullopt;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
