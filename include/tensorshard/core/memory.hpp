// Large blocks of memory straight from the kernel.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline constexpr size_t cache_line_bytes = 64;
inline constexpr size_t huge_page_bytes = size_t{2} << 20U;

/// Zeroed, page-aligned memory, in huge pages where it is large enough.
/// A page costs nothing until it is touched, and then lies on the NUMA node of the thread that touched it.
class Buffer {
 public:
  Buffer() = default;

  /// A `sparse` buffer, of which little may ever be touched, does not count towards the system's commit limit.
  explicit Buffer(size_t bytes, bool sparse = false) : size_(bytes) {
    if (bytes == 0) return;
    const size_t alignment = bytes >= huge_page_bytes ? huge_page_bytes : 1;
    const size_t mapped = bytes + alignment - 1;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (sparse ? MAP_NORESERVE : 0);
    void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED) refuse(bytes);
    mapping_ = {static_cast<std::byte*>(start), Unmap{mapped}};
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    offset_ = round_up(address, alignment) - address;
#ifdef MADV_HUGEPAGE
    if (alignment > 1) madvise(data(), round_down(bytes, alignment), MADV_HUGEPAGE);  // Only advice: it may fail.
#endif
  }

  [[nodiscard]] std::byte* data() const { return mapping_ ? mapping_.get() + offset_ : nullptr; }
  [[nodiscard]] size_t size() const { return mapping_ ? size_ : 0; }

  template <class T>
  [[nodiscard]] T* as() const {
    return reinterpret_cast<T*>(data());
  }

 private:
  [[noreturn, gnu::cold]] static void refuse(size_t bytes) {
    rlimit limit{};
    const bool limited = getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    fail<OutOfMemory>("the system refused ", bytes, " bytes of memory",
                      limited ? " under this process's limit on address space (ulimit -v)" : "");
  }

  struct Unmap {
    size_t bytes;
    void operator()(std::byte* start) const { munmap(start, bytes); }
  };

  std::unique_ptr<std::byte, Unmap> mapping_{nullptr, Unmap{0}};
  size_t offset_ = 0;
  size_t size_ = 0;
};

/// A row pitch of an odd number of cache lines, so that the rows of a tile fall in different cache sets.
constexpr size_t spread_pitch(size_t row_bytes) {
  return (divide_up(row_bytes, cache_line_bytes) | 1U) * cache_line_bytes;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
