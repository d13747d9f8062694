"""Plot KL divergence against size from the table in a page of the manual, as SVG on standard output.

Usage: accuracy_chart.py docs/calibration.md > docs/calibration.svg
"""

import math
import re
import sys
from pathlib import Path
from typing import NamedTuple

from chart import text

LEFT, TOP, WIDTH, HEIGHT = 60, 60, 560, 300
SIZES = range(75, 111, 5)
DIVERGENCES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.25)
COLORS = {"tensorshard": "#3b6ea5", "llama.cpp": "#d98a00"}
ROW = re.compile(r"^\| (tensorshard|llama\.cpp) \| (.+?) \| (.+?) \| ([\d.]+) \| ([\d.]+) \|", re.MULTILINE)


class Point(NamedTuple):
    engine: str
    form: str
    data: str
    megabytes: float
    divergence: float


def x_of(megabytes: float) -> float:
    return LEFT + WIDTH * (megabytes - SIZES[0]) / (SIZES[-1] - SIZES[0])


def y_of(divergence: float) -> float:
    return TOP + HEIGHT * math.log(DIVERGENCES[-1] / divergence) / math.log(DIVERGENCES[-1] / DIVERGENCES[0])


def dot(x: float, y: float, color: str, filled: bool) -> str:
    fill = color if filled else "white"
    return f'<circle cx="{x:.0f}" cy="{y:.0f}" r="5" fill="{fill}" stroke="{color}" stroke-width="2"/>'


def frame() -> list[str]:
    parts = [text(LEFT, 22, "KL divergence from float32. Filled points were made with data.")]
    for index, (engine, color) in enumerate(COLORS.items()):
        parts += [dot(LEFT + 6 + 120 * index, 39, color, True), text(LEFT + 18 + 120 * index, 43, engine)]
    for divergence in DIVERGENCES:
        y = y_of(divergence)
        parts += [f'<path d="M{LEFT} {y:.0f}h{WIDTH}" stroke="#ddd"/>', text(LEFT - 8, y + 4, str(divergence), "end")]
    return parts + [text(x_of(size), TOP + HEIGHT + 20, f"{size} MB", "middle") for size in SIZES]


def plot(points: list[Point]) -> str:
    curve = [point for point in points if (point.engine, point.data) == ("tensorshard", "text")]
    corners = " ".join(f"{x_of(point.megabytes):.0f},{y_of(point.divergence):.0f}" for point in curve)
    parts = [*frame(), f'<polyline points="{corners}" fill="none" stroke="{COLORS["tensorshard"]}"/>']
    for point in points:
        x, y = x_of(point.megabytes), y_of(point.divergence)
        parts.append(dot(x, y, COLORS[point.engine], point.data != "none"))
        label = point.data if point.data == "own samples" else point.form.replace("`", "")
        parts.append(text(x - 9, y + 14, label, "end") if point in curve else text(x + 9, y + 4, label))
    size = f'width="{LEFT + WIDTH + 40}" height="{TOP + HEIGHT + 32}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    rows = ROW.findall(Path(sys.argv[1]).read_text("utf-8"))
    print(plot([Point(engine, form, data, float(size), float(loss)) for engine, form, data, size, loss in rows]))
