// The linker's --wrap sends the program's calls here, which works under the sanitizers too.
#include "runtime/meters.hpp"

#include <sys/types.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace {

std::atomic<size_t> allocation_count{0};
std::atomic<size_t> read_count{0};

void* allocate(size_t bytes, size_t alignment) noexcept {
  ++allocation_count;
  void* block = nullptr;
  return posix_memalign(&block, std::max(alignment, alignof(std::max_align_t)), bytes) == 0 ? block : nullptr;
}

void* or_throw(void* block) { return block != nullptr ? block : throw std::bad_alloc(); }

}  // namespace

size_t runtime_test::allocations() { return allocation_count; }
size_t runtime_test::bytes_read() { return read_count; }

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
extern "C" {

void* __real_malloc(size_t bytes);
void* __wrap_malloc(size_t bytes) {
  ++allocation_count;
  return __real_malloc(bytes);
}

void* __real_mmap(void* start, size_t bytes, int protection, int flags, int file, off_t offset);
void* __wrap_mmap(void* start, size_t bytes, int protection, int flags, int file, off_t offset) {
  ++allocation_count;
  return __real_mmap(start, bytes, protection, flags, file, offset);
}

ssize_t __real_pread(int file, void* out, size_t bytes, off_t offset);
ssize_t __wrap_pread(int file, void* out, size_t bytes, off_t offset) {
  read_count += bytes;
  return __real_pread(file, out, bytes, offset);
}
}
// NOLINTEND(bugprone-reserved-identifier)

void* operator new(size_t bytes) { return or_throw(allocate(bytes, 1)); }
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return allocate(bytes, 1); }
void* operator new(size_t bytes, std::align_val_t alignment) {
  return or_throw(allocate(bytes, static_cast<size_t>(alignment)));
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept { std::free(block); }
