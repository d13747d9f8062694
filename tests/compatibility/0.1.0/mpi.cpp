// The collectives over MPI. ctest launches this on two processes.
#include "tensorshard/comm/mpi.hpp"

#include "helpers.hpp"
#include "tensorshard/comm/hybrid.hpp"

namespace release_0_1_0 {

template <class World>
void check_processes() {
  World world{MPI_COMM_WORLD};
  check_operations(world);
  CHECK(error_of(ts::Model<OwnLlama, ts::f32, World>{sample_folder("llama"), world, {.threads = 1}}, sample("llama")) <
        f32_error);
}

TEST_CASE("Hybrid and Mpi" * doctest::test_suite("launched") * doctest::skip()) {
  ts::comm::MpiSession session;
  try {
    check_processes<ts::comm::Hybrid>();
    check_processes<ts::comm::Mpi>();
  } catch (...) {
    session.mark_failed();
    throw;
  }
}

}  // namespace release_0_1_0
