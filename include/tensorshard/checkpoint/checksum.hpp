// XXH64, so that any language's xxHash library can verify what we store. It guards against damage, not forgery.
// It is written out here because the core would otherwise gain libxxhash as a dependency, for one short function.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline std::uint64_t xxh64(std::span<const std::byte> bytes, std::uint64_t seed = 0) {
  using Word = std::uint64_t;
  constexpr Word p1 = 0x9E3779B185EBCA87, p2 = 0xC2B2AE3D27D4EB4F, p3 = 0x165667B19E3779F9, p4 = 0x85EBCA77C2B2AE63,
                 p5 = 0x27D4EB2F165667C5;
  const std::byte* next = bytes.data();
  const auto left = [&] { return static_cast<size_t>(bytes.data() + bytes.size() - next); };
  const auto take = [&](size_t count) {
    Word word = 0;
    std::memcpy(&word, next, count);
    next += count;
    return word;
  };
  const auto mix = [](Word lane, Word word) { return std::rotl(lane + word * p2, 31) * p1; };

  Word hash = seed + p5;
  if (left() >= 32) {
    Word a = seed + p1 + p2, b = seed + p2, c = seed, d = seed - p1;
    while (left() >= 32) {
      a = mix(a, take(8));
      b = mix(b, take(8));
      c = mix(c, take(8));
      d = mix(d, take(8));
    }
    hash = std::rotl(a, 1) + std::rotl(b, 7) + std::rotl(c, 12) + std::rotl(d, 18);
    for (const Word lane : {a, b, c, d}) hash = (hash ^ mix(0, lane)) * p1 + p4;
  }
  hash += bytes.size();
  while (left() >= 8) hash = std::rotl(hash ^ mix(0, take(8)), 27) * p1 + p4;
  if (left() >= 4) hash = std::rotl(hash ^ take(4) * p1, 23) * p2 + p3;
  while (left() > 0) hash = std::rotl(hash ^ take(1) * p5, 11) * p1;

  hash = (hash ^ hash >> 33U) * p2;
  hash = (hash ^ hash >> 29U) * p3;
  return hash ^ hash >> 32U;
}

inline std::uint64_t xxh64(std::string_view text) { return xxh64(std::as_bytes(std::span(text))); }

/// Sixteen lower-case digits.
inline std::string hexadecimal(std::uint64_t number) {
  std::string digits;
  for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[number >> shift & 15U];
  return digits;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
