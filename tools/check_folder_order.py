"""Check that a folder of the library includes only those above it in the table of docs/architecture.md."""

import re

from include_graph import ROOT, all_headers, lines_of

PAGE = "docs/architecture.md"


def main() -> None:
    section = (ROOT / PAGE).read_text(encoding="utf-8").partition("\n## Folders\n")[2].partition("\n## ")[0]
    # tensorshard.hpp is in no folder. It may include any, and none may include it.
    order = [*re.findall(r"^\| `(\w+)/` \|", section, re.MULTILINE), "tensorshard.hpp"]

    def place_of(header: str) -> int:
        folder = header.split("/")[1]
        if folder not in order:
            raise SystemExit(f"error: {header} is in no folder that {PAGE} lists")
        return order.index(folder)

    faults = []
    for header in all_headers():
        place = place_of(header)
        for line in lines_of(header):
            if line.library_header and place_of(line.library_header) > place:
                faults.append(f"error: {header} includes {line.library_header}, which comes later in {PAGE}")
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
