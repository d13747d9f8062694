"""Print the units for clang-tidy, and write them and their compile_commands.json to BUILD/tidy.

Nearly all of a unit's time goes to the headers that every unit shares. So the sources are joined into one unit for
the programs and one for the tests, and each is checked once, however often it is compiled.
Usage: tidy_units.py BUILD
"""

import json
import re
import shlex
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# These configure a header or replace a function for their whole unit.
APART = ("tests/support/main.cpp", "tests/comm/mpi_test.cpp", "tests/runtime/meters.cpp", "tools/cli/program.cpp")
# These have nanobind, and replace tools/cli/mpi.cpp.
BINDING = ("tools/python/native/module.cpp", "tools/python/native/mpi_loader.cpp")


def sources_of(unit: Path) -> list[Path]:
    """CMake's unity files only include other sources."""
    if unit.parent.name != "Unity":
        return [unit]
    return [Path(name).resolve() for name in re.findall(r'#include "(.*)"', unit.read_text())]


def group_of(source: Path) -> str:
    name = source.relative_to(ROOT).as_posix()
    if name in BINDING:
        return "binding.cpp"
    return name.replace("/", "_") if name in APART else "tests.cpp" if name.startswith("tests/") else "programs.cpp"


def preprocessor_flags(command: str) -> dict[str, str]:
    """By what they set, so that joining units keeps one value for each macro.

    All is checked as header-only code, which has every definition that tensorshard::compiled has.
    """
    words = shlex.split(command.replace("-isystem ", "-isystem"))
    words = [word for word in words if not word.startswith("-DTENSORSHARD_COMPILED")]
    return {word.partition("=")[0]: word for word in words if word.startswith(("-D", "-I", "-isystem", "-std"))}


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    flags_of: dict[Path, dict[str, str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        for source in sources_of(Path(entry["file"]).resolve()):
            flags_of.setdefault(source, preprocessor_flags(entry["command"]))

    (build / "tidy").mkdir(exist_ok=True)
    commands = []
    for group in dict.fromkeys(map(group_of, flags_of)):
        unit, sources = build / "tidy" / group, [source for source in flags_of if group_of(source) == group]
        parts = (f'#define main main_{index}\n#include "{path}"\n#undef main\n' for index, path in enumerate(sources))
        unit.write_text("".join(parts))
        flags = {key: flag for source in sources for key, flag in flags_of[source].items()}
        # Only a function that is still called main may end without a return.
        arguments = ["c++", "-std=c++20", "-march=native", "-Wno-return-type", *flags.values(), "-c", str(unit)]
        commands.append({"directory": str(build), "file": str(unit), "arguments": arguments})
    (build / "tidy" / "compile_commands.json").write_text(json.dumps(commands))
    print("\n".join(str(command["file"]) for command in commands))


if __name__ == "__main__":
    main()
