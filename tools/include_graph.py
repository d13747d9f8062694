"""What the library's headers include. A header is named as in an #include, such as tensorshard/core/error.hpp."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = ROOT / "include"


@dataclass(frozen=True)
class Line:
    text: str
    included: str | None
    conditional: bool  # Inside an #if

    @property
    def library_header(self) -> str | None:
        return self.included if self.included and self.included.startswith("tensorshard/") else None


def all_headers() -> list[str]:
    return sorted(path.relative_to(INCLUDE).as_posix() for path in INCLUDE.rglob("*.hpp"))


@cache
def lines_of(header: str) -> list[Line]:
    lines, depth = [], 0
    for text in (INCLUDE / header).read_text(encoding="utf-8").splitlines():
        depth += bool(re.match(r"\s*#\s*if", text)) - bool(re.match(r"\s*#\s*endif", text))
        include = re.match(r'\s*#\s*include\s*(["<])(.+?)[">]', text)
        line = Line(text, include[2] if include else None, depth > 0)
        if include and (include[1] == '"' or line.library_header):
            if not (line.library_header and (INCLUDE / include[2]).is_file()):
                raise SystemExit(f'error: {header} includes "{include[2]}": give its path from include/')
        lines.append(line)
    return lines


def always_included(header: str) -> set[str]:
    """The header, and all that it includes outside any #if, directly or not. Other libraries' headers are leaves."""
    found, pending = {header}, [header]
    while pending:
        for line in lines_of(pending.pop()):
            if line.included and not line.conditional and line.included not in found:
                found.add(line.included)
                if line.library_header:
                    pending.append(line.library_header)
    return found
