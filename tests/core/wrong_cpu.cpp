// The check of the CPU must come before even this initialiser.
#include "tensorshard/core/require_cpu.hpp"

namespace {
const int never = (__builtin_trap(), 0);
}  // namespace

int main() { return never; }
