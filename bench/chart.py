"""Draw the ratios that compare.py measured, as SVG on standard output.

Usage: chart.py RESULTS.json
"""

import json
import math
import sys
from pathlib import Path

LEFT, TOP, ROW, BARS_WIDTH = 150, 44, 24, 480


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def chart(ratios: dict[str, float]) -> str:
    unit = BARS_WIDTH / math.ceil(2 * max(1, *ratios.values())) * 2
    bottom = TOP + ROW * len(ratios)
    parts = [text(LEFT, 22, "Tokens per second, tensorshard over the peer")]
    for row, (name, ratio) in enumerate(ratios.items()):
        y = TOP + ROW * row
        parts += [
            text(LEFT - 8, y + 14, name, "end"),
            f'<rect x="{LEFT}" y="{y}" width="{ratio * unit:.0f}" height="{ROW - 6}" fill="#3b6ea5"/>',
            text(LEFT + max(ratio, 1) * unit + 6, y + 14, f"{ratio:.2f}"),
        ]
    parts += [
        f'<path d="M{LEFT + unit:.0f} {TOP - 6}V{bottom}" stroke="#d1495b" stroke-width="2"/>',
        text(LEFT + unit, bottom + 16, "peer", "middle"),
    ]
    size = f'width="{LEFT + BARS_WIDTH + 50}" height="{bottom + 28}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    print(chart({name: result["ratio"] for name, result in json.loads(Path(sys.argv[1]).read_text()).items()}))
