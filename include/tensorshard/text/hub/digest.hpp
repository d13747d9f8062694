// SHA-1 and SHA-256 (FIPS 180-4), by which the hub names its files. libcurl exports neither.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

class Digest {
 public:
  enum Algorithm : unsigned char { sha1, sha256 };

  explicit Digest(Algorithm algorithm) : algorithm_(algorithm) {
    for (size_t i = 0; algorithm == sha256 && i < state_.size(); ++i) state_[i] = fraction(std::sqrt(primes[i]));
    for (size_t i = 0; i < round_constants_.size(); ++i) round_constants_[i] = fraction(std::cbrt(primes[i]));
  }

  void update(std::string_view bytes) {
    while (!bytes.empty()) {
      const size_t filled = length_ % block_.size();
      const size_t count = bytes.copy(&block_[filled], block_.size() - filled);
      bytes.remove_prefix(count);
      length_ += count;
      if (filled + count == block_.size()) algorithm_ == sha1 ? compress_sha1() : compress_sha256();
    }
  }

  /// In lower-case hexadecimal. Nothing may be added afterwards.
  std::string finish() {
    std::string padding = '\x80' + std::string((119 - length_ % 64) % 64, '\0');
    for (unsigned shift = 64; shift > 0;) padding += static_cast<char>((length_ * 8) >> (shift -= 8));
    update(padding);
    std::string text;
    for (size_t digit = 0; digit < (algorithm_ == sha1 ? 40U : 64U); ++digit) {
      text += "0123456789abcdef"[(state_[digit / 8] >> (28 - 4 * (digit % 8))) % 16];
    }
    return text;
  }

 private:
  using Word = std::uint32_t;

  static constexpr std::array<int, 64> primes = [] {
    std::array<int, 64> found{};
    for (int number = 2, *end = found.data(); found.back() == 0; ++number) {
      if (std::none_of(found.data(), end, [&](int prime) { return number % prime == 0; })) *end++ = number;
    }
    return found;
  }();

  /// SHA-256's constants are the first 32 bits after the point of the roots of primes.
  static Word fraction(double root) { return static_cast<Word>((root - std::floor(root)) * 0x1p32); }

  template <size_t rounds>
  [[nodiscard]] std::array<Word, rounds> start_schedule() const {
    std::array<Word, rounds> words;
    const auto native = std::bit_cast<std::array<Word, 16>>(block_);
    for (size_t i = 0; i < native.size(); ++i) {
      words[i] = std::endian::native == std::endian::little ? __builtin_bswap32(native[i]) : native[i];
    }
    return words;
  }

  void add_to_state(const std::array<Word, 8>& words) {
    for (size_t i = 0; i < words.size(); ++i) state_[i] += words[i];
  }

  void compress_sha1() {
    auto w = start_schedule<80>();
    auto [a, b, c, d, e, f, g, h] = state_;
    for (size_t i = 0; i < w.size(); ++i) {
      if (i >= 16) w[i] = std::rotl(w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16], 1);
      const Word mixed = i < 20   ? ((b & c) | (~b & d)) + 0x5A82'7999U
                         : i < 40 ? (b ^ c ^ d) + 0x6ED9'EBA1U
                         : i < 60 ? ((b & c) | (b & d) | (c & d)) + 0x8F1B'BCDCU
                                  : (b ^ c ^ d) + 0xCA62'C1D6U;
      const Word next = std::rotl(a, 5) + mixed + e + w[i];
      e = d, d = c, c = std::rotl(b, 30), b = a, a = next;
    }
    add_to_state({a, b, c, d, e});
  }

  void compress_sha256() {
    using std::rotr;
    auto w = start_schedule<64>();
    auto [a, b, c, d, e, f, g, h] = state_;
#pragma GCC unroll 64  // The eight variables then change names instead of places.
    for (size_t i = 0; i < 64; ++i) {
      if (i >= 16) {
        w[i] = w[i - 16] + (rotr(w[i - 15], 7) ^ rotr(w[i - 15], 18) ^ (w[i - 15] >> 3U)) + w[i - 7] +
               (rotr(w[i - 2], 17) ^ rotr(w[i - 2], 19) ^ (w[i - 2] >> 10U));
      }
      const Word first =
          h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) + round_constants_[i] + w[i];
      const Word second = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) | (c & (a | b)));
      h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
    }
    add_to_state({a, b, c, d, e, f, g, h});
  }

  Algorithm algorithm_;
  std::array<Word, 8> state_{0x6745'2301, 0xEFCD'AB89, 0x98BA'DCFE, 0x1032'5476, 0xC3D2'E1F0};  // SHA-1's.
  std::array<Word, 64> round_constants_{};
  std::array<char, 64> block_{};
  std::uint64_t length_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
