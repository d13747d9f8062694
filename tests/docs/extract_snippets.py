"""Write the C++ blocks of Markdown pages as one source file, in which errors point to the pages' lines.

Usage: extract_snippets.py OUTPUT PAGE...

A block's includes move to the top, its types and its main() go into a namespace of its own, and its other lines become
a function. All functions are inline and unused, so templates are instantiated but no code is generated.
"""

import re
import sys
from pathlib import Path

BLOCK = re.compile(r"^( *)```(?:cpp|c\+\+) *\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def translate(page: Path, first_line: int, lines: list[str]) -> tuple[list[str], list[str]]:
    """A block's includes, and the rest of it."""
    includes: list[str] = []
    definitions: list[str] = []
    statements: list[str] = []
    in_definition = False
    for number, line in enumerate(lines, first_line):
        in_definition |= line.startswith(("struct ", "class ", "template ", "int main("))
        destination = includes if line.startswith("#include") else definitions if in_definition else statements
        destination += [f'#line {number} "{page}"', re.sub(r"^int main\(", "inline int main(", line)]
        if re.match(r"\S.*};?$|};?( |$)", line) and not line.endswith("{"):
            in_definition = False

    namespace = "docs::page_" + re.sub(r"\W", "_", page.stem.lower()) + f"::line_{first_line}"
    return includes, [f"namespace {namespace} {{", *definitions, "inline void statements() {", *statements, "}", "}"]


def main() -> None:
    output, *pages = map(Path, sys.argv[1:])
    includes, code = ['#include "docs/context.hpp"'], []
    for page in pages:
        text = page.read_text(encoding="utf-8")
        for block in BLOCK.finditer(text):
            lines = [line.removeprefix(block[1]) for line in block[2].splitlines()]
            own_includes, own_code = translate(page, text.count("\n", 0, block.start(2)) + 1, lines)
            includes += own_includes
            code += own_code
    if not code:
        raise SystemExit("error: the pages have no C++ block")
    output.write_text("\n".join([*includes, *code, ""]), encoding="utf-8")


if __name__ == "__main__":
    main()
