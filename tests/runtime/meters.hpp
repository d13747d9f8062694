// What all the threads of this program have done so far.
#pragma once

#include <cstddef>

namespace runtime_test {

/// Calls of operator new, malloc and mmap.
std::size_t allocations();
/// Through pread, which is how checkpoints are read.
std::size_t bytes_read();

}  // namespace runtime_test
