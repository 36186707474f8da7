#!/usr/bin/env python3
"""Prints docs/speed.svg, from the first table in docs/performance.md."""

import itertools
from html import escape
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs/performance.md"
LEFT, TOP, ROW, BAR, WIDTH = 100, 44, 24, 16, 640


def first_table() -> list[dict[str, str]]:
    lines = itertools.dropwhile(lambda line: not line.startswith("|"), PAGE.read_text().splitlines())
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in itertools.takewhile(bool, lines))
    return [dict(zip(header, row, strict=True)) for row in rows]


def main() -> None:
    *rows, means = first_table()
    gains = sorted(((float(row["times faster"]), row["µs"]) for row in rows), reverse=True)
    scale, bottom = (WIDTH - LEFT - 60) / gains[0][0], TOP + ROW * len(gains)
    title = f"Times faster than futhark cuda (geometric mean {float(means['syncut']):.1f}×)"
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 28}" role="img"')
    print(f'     font-family="sans-serif" font-size="13" fill="#1f2328"><title>{title}</title>')
    print('<rect width="100%" height="100%" fill="white"/>')
    print(f'<text x="{LEFT}" y="24" font-size="15" font-weight="bold">{title}</text>')
    for y, (gain, name) in zip(range(TOP, bottom, ROW), gains, strict=True):
        print(f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>')
        print(f'<rect x="{LEFT}" y="{y}" width="{gain * scale:.0f}" height="{BAR}" fill="#3b7dd8"/>')
        print(f'<text x="{LEFT + gain * scale + 6:.0f}" y="{y + 13}">{gain:.1f}×</text>')
    print(f'<path d="M{LEFT + scale:.0f} {TOP - 6}V{bottom}" stroke="#1f2328" stroke-dasharray="3"/>')
    print(f'<text x="{LEFT + scale:.0f}" y="{bottom + 16}" text-anchor="middle">Futhark</text>\n</svg>')


if __name__ == "__main__":
    main()
