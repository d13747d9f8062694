// SHA-1 and SHA-256, by which the hub names its files, from OpenSSL's libcrypto.
#pragma once

#include <dlfcn.h>

#include <array>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

/// The EVP digest functions of libcrypto. They are loaded at run time, because programs that use the hub are promised
/// that libcurl is all they need to link. The library stays loaded until the process ends.
struct Libcrypto {
  struct Context;  ///< EVP_MD_CTX
  struct Method;   ///< EVP_MD

  const Method* (*sha1)() = nullptr;
  const Method* (*sha256)() = nullptr;
  Context* (*new_context)() = nullptr;
  void (*free_context)(Context*) = nullptr;
  int (*init)(Context*, const Method*, void* engine) = nullptr;
  int (*update)(Context*, const void* bytes, size_t count) = nullptr;
  int (*finish)(Context*, unsigned char* digest, unsigned* count) = nullptr;

  /// Loads the first of `files` that can be opened.
  explicit Libcrypto(std::span<const char* const> files) {
    void* library = nullptr;
    std::string failures;
    for (const char* file : files) {
      library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
      if (library != nullptr) break;
      const char* reason = dlerror();
      failures += concat(failures.empty() ? "" : "; ", reason != nullptr ? reason : file);
    }
    if (library == nullptr) unavailable(failures);
    const auto bind = [&]<class Function>(Function*& function, const char* name) {
      function = reinterpret_cast<Function*>(dlsym(library, name));
      if (function == nullptr) unavailable(concat("the one found lacks ", name));
    };
    bind(sha1, "EVP_sha1");
    bind(sha256, "EVP_sha256");
    bind(new_context, "EVP_MD_CTX_new");
    bind(free_context, "EVP_MD_CTX_free");
    bind(init, "EVP_DigestInit_ex");
    bind(update, "EVP_DigestUpdate");
    bind(finish, "EVP_DigestFinal_ex");
  }

  static const Libcrypto& get() {
    static const Libcrypto loaded(std::array{"libcrypto.so.3", "libcrypto.so.4", "libcrypto.so.1.1", "libcrypto.so"});
    return loaded;
  }

 private:
  [[noreturn]] static void unavailable(std::string_view reason) {
    fail<Unsupported>("checking a download needs libcrypto: install OpenSSL 1.1 or later (Debian: libssl3); ", reason);
  }
};

/// The hash of bytes that arrive in pieces.
class Digest {
 public:
  enum Algorithm : unsigned char { sha1, sha256 };

  explicit Digest(Algorithm algorithm)
      : algorithm_(algorithm), context_(Libcrypto::get().new_context(), Libcrypto::get().free_context) {
    if (!context_) fail<OutOfMemory>("libcrypto has no memory for a hash");
    const Libcrypto& crypto = Libcrypto::get();
    check(crypto.init(context_.get(), algorithm == sha1 ? crypto.sha1() : crypto.sha256(), nullptr));
  }

  void update(std::string_view bytes) { check(Libcrypto::get().update(context_.get(), bytes.data(), bytes.size())); }

  /// The hash in lower-case hexadecimal. Nothing may be added afterwards.
  std::string finish() {
    std::array<unsigned char, 64> bytes{};  // EVP_MAX_MD_SIZE
    unsigned count = 0;
    check(Libcrypto::get().finish(context_.get(), bytes.data(), &count));
    constexpr std::string_view digits = "0123456789abcdef";
    std::string text;
    for (const unsigned byte : std::span(bytes).first(count)) text += {digits[byte / 16], digits[byte % 16]};
    return text;
  }

 private:
  void check(int status) const {
    if (status == 1) return;
    fail<Unsupported>("libcrypto cannot compute ", algorithm_ == sha1 ? "SHA-1" : "SHA-256",
                      ", which checking a download needs: allow it in OpenSSL's configuration");
  }

  Algorithm algorithm_;
  std::unique_ptr<Libcrypto::Context, void (*)(Libcrypto::Context*)> context_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
