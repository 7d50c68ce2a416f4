"""Draws docs/performance.svg from the table of speeds in README.md."""

import re
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parent.parent / "docs"
LABELS, UNIT, ROW = 440, 55, 22


def ratios() -> list[tuple[str, float]]:
    """Each kind of work with its peer, and our speed-up."""
    readme = (DOCS.parent / "README.md").read_text()
    rows = re.findall(r"^\| (.+?) \| `?(.+?)`? \| ([\d.]+)x \|$", readme, re.M)
    return [(f"{work}, against {peer}", float(ratio)) for work, peer, ratio in rows]


def bar(number: int, name: str, ratio: float) -> str:
    top, colour = ROW * number + 8, "#3b7a57" if ratio >= 1 else "#b5482f"
    return (
        f'<text x="{LABELS - 8}" y="{top + 12}" text-anchor="end">{escape(name)}</text>'
        f'<rect x="{LABELS}" y="{top}" width="{ratio * UNIT:.0f}" height="16" fill="{colour}"/>'
        f'<text x="{LABELS + max(ratio, 1) * UNIT + 5:.0f}" y="{top + 12}">{ratio:.2f}x</text>'
    )


def chart(rows: list[tuple[str, float]]) -> str:
    width, height = LABELS + UNIT * max(ratio for _, ratio in rows) + 50, ROW * len(rows) + 32
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        *(bar(number, *row) for number, row in enumerate(rows)),
        f'<path d="M{LABELS + UNIT} 4V{height - 22}" stroke="#222"/>',
        f'<text x="{LABELS + UNIT}" y="{height - 8}" text-anchor="middle">the peer\'s speed</text>',
        "</svg>\n",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    (DOCS / "performance.svg").write_text(chart(ratios()))
