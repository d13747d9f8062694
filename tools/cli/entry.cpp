#include "cli/program.hpp"
#include "tensorshard/core/require_cpu.hpp"

int main(int argument_count, char** arguments) { return cli::run_program(argument_count, arguments); }
