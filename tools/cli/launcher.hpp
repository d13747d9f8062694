// Whether a launcher started this process as one of a job's ranks, as far as the environment tells.
#pragma once

#include <cstddef>

namespace cli {

struct Launch {
  std::size_t processes = 0;  ///< 0 if there is no launcher.
  bool exact = true;          ///< Some launchers tell only the rank, which gives a lower bound.
};

const Launch& find_launcher();

}  // namespace cli
