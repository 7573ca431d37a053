"""Draws the README's chart."""

from html import escape
from pathlib import Path

from timing import Cost

LABELS, BARS, FIGURES, ROW = 190, 400, 150, 34


def draw(path: Path, title: str, costs: dict[str, Cost]) -> None:
    """A bar for each time. The first is set off, and the others are compared with it."""
    first, longest = next(iter(costs.values())).seconds, max(cost.seconds for cost in costs.values())
    width, height = LABELS + BARS + FIGURES, ROW * (len(costs) + 1) + 20
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif"',
        f' font-size="14" fill="#222" role="img"><title>{escape(title)}</title>',
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="16" y="28" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (name, cost) in enumerate(costs.items()):
        top, length = ROW * (row + 1) + 12, round(BARS * cost.seconds / longest)
        figure = f"{cost.seconds:.2f} s" + (f", {cost.seconds / first:.1f} times" if row else "")
        parts += [
            f'<text x="{LABELS - 10}" y="{top + 17}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length}" height="24" fill="{"#a9b1ba" if row else "#0b6e8a"}"/>',
            f'<text x="{LABELS + length + 8}" y="{top + 17}">{figure}</text>',
        ]
    path.write_text("\n".join([*parts, "</svg>\n"]))
