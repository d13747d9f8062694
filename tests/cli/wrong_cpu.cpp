// With the command line's check of the CPU, which must come before even this initialiser.
namespace {
const int never = (__builtin_trap(), 0);
}  // namespace

int main() { return never; }
