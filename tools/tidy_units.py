"""Print the units for clang-tidy, and write BUILD/tidy/compile_commands.json with one command for each.

Some sources are compiled several times, for each dtype or MPI. Checking them once keeps CI short.
Usage: tidy_units.py BUILD
"""

import json
import sys
from pathlib import Path


def main() -> None:
    build = Path(sys.argv[1])
    commands = {command["file"]: command for command in json.loads((build / "compile_commands.json").read_text())}
    (build / "tidy").mkdir(exist_ok=True)
    (build / "tidy" / "compile_commands.json").write_text(json.dumps(list(commands.values())))
    print("\n".join(commands))


if __name__ == "__main__":
    main()
