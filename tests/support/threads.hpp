// Ranks as threads of the test.
#pragma once

#include <exception>
#include <string>
#include <thread>
#include <vector>

#include "tensorshard/comm/shm.hpp"
#include "tensorshard/core/function_ref.hpp"

namespace support {

/// Runs `rank` on a thread for each end of a new group. Returns what each threw, or "".
inline std::vector<std::string> on_shm_ranks(std::size_t ranks,
                                             tensorshard::detail::FunctionRef<void(tensorshard::comm::Shm&)> rank) {
  std::vector<tensorshard::comm::Shm> ends = tensorshard::comm::Shm::create(ranks);
  std::vector<std::string> errors(ranks);
  std::vector<std::thread> threads;
  threads.reserve(ranks);
  for (tensorshard::comm::Shm& end : ends) {
    threads.emplace_back([&] {
      try {
        rank(end);
      } catch (const std::exception& error) {
        errors[end.rank()] = error.what();
      } catch (...) {
        errors[end.rank()] = "not a std::exception";
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return errors;
}

}  // namespace support
