"""Draw the ratios that compare.py measured, as SVG on standard output.

Usage: chart.py RESULTS.json...    (one for each machine, named after it)
"""

import json
import math
import sys
from itertools import cycle
from pathlib import Path

LEFT, TOP, BAR, BARS_WIDTH = 150, 60, 14, 480
COLORS = ("#3b6ea5", "#e0a030", "#4c9f70")


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def bar(x: float, y: float, width: float, color: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 1}" fill="{color}"/>'


def read_ratios(path: Path) -> dict[str, float]:
    return {job: result["ratio"] for job, result in json.loads(path.read_text()).items()}


def chart(machines: dict[str, dict[str, float]]) -> str:
    jobs = list(dict.fromkeys(job for ratios in machines.values() for job in ratios))
    unit = BARS_WIDTH / math.ceil(2 * max(max(1, *ratios.values()) for ratios in machines.values())) * 2
    row_height = BAR * len(machines) + 8
    bottom = TOP + row_height * len(jobs)
    parts = [text(LEFT, 22, "Tokens per second, tensorshard over the peer")]
    parts += [text(LEFT - 8, TOP + row_height * (row + 0.5), job, "end") for row, job in enumerate(jobs)]
    for index, ((machine, ratios), color) in enumerate(zip(machines.items(), cycle(COLORS))):
        parts += [bar(LEFT + 100 * index, 32, BAR, color), text(LEFT + 100 * index + BAR + 6, 43, machine)]
        for job, ratio in ratios.items():
            y = TOP + row_height * jobs.index(job) + BAR * index
            parts += [bar(LEFT, y, ratio * unit, color), text(LEFT + max(ratio, 1) * unit + 6, y + 11, f"{ratio:.2f}")]
    parts += [
        f'<path d="M{LEFT + unit:.0f} {TOP - 6}V{bottom}" stroke="#d1495b" stroke-width="2"/>',
        text(LEFT + unit, bottom + 16, "peer", "middle"),
    ]
    size = f'width="{LEFT + BARS_WIDTH + 50}" height="{bottom + 28}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    print(chart({path.stem.replace("-", " ").title(): read_ratios(path) for path in map(Path, sys.argv[1:])}))
