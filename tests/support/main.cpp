#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include "support/skip.hpp"

int main(int argc, char** argv) {
  const int status = doctest::Context(argc, argv).run();
  return status == 0 && support::skipped ? support::skip_status : status;
}
