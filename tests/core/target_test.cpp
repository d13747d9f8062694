#include <doctest/doctest.h>

#include <string>

#include "support/errors.hpp"
#include "tensorshard/core/error.hpp"

const char* const* baseline_target_name();
void fail_in_baseline();

TEST_CASE("files built for different instruction sets keep their own inline symbols, and share exceptions") {
  CHECK(std::string(*baseline_target_name()) == "baseline");
#ifdef __SSE4_2__
  CHECK(baseline_target_name() != &tensorshard::detail::target_name);
#endif
  support::check_fails<tensorshard::FileError>(fail_in_baseline, {"baseline code"});
}
