"""Draws the README's chart: time per decision, beside the peers."""

from collections.abc import Iterator
from html import escape

import harness
from report import PEERS, Figures, Run

# The work that each panel shows, and its title.
PANELS = {
    "C, 1,000 keys, allowed": "Native, 1,000 keys",
    "C, 1,000,000 keys, allowed": "Native, 1,000,000 keys",
    "Python `await acquire`, 1,000 keys": "Python, async",
    "Python `acquire_sync`, 1,000 keys": "Python, sync",
}
WIDTH, LABEL, BAR, LINE, MARGIN = 420, 110, 220, 24, 20
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600; font-size: 15px }
.note { fill: #59636e; font-size: 12px }
.paper { fill: #fff } .ours { fill: #0b7285 } .peer { fill: #adb5bd }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 }
  .paper { fill: #0d1117 } .ours { fill: #3bc9db } .peer { fill: #59636e }
}
"""


def _bars(figures: Figures) -> dict[str, float]:
    """tidegate at its slowest, and each peer at its fastest."""
    bars = {
        name: (max if name == "tidegate" else min)(medians.values())
        for name in ("tidegate", *PEERS)
        if (medians := figures.medians(name))
    }
    return dict(sorted(bars.items(), key=lambda bar: bar[1]))


def _panel(title: str, bars: dict[str, float], x: int, y: int) -> Iterator[str]:
    yield f'<text class="title" x="{x}" y="{y + 15}">{escape(title)}</text>'
    for name, value in bars.items():
        y += LINE
        length = BAR * value / max(bars.values())
        kind = "ours" if name == "tidegate" else "peer"
        yield f'<text x="{x}" y="{y + 15}">{escape(name)}</text>'
        yield f'<rect class="{kind}" x="{x + LABEL}" y="{y + 2}" width="{length:.1f}" height="17"/>'
        end = x + LABEL + length
        yield f'<text x="{end + 6:.1f}" y="{y + 15}">{harness.number(value)} ns</text>'


def draw(run: Run) -> str:
    panels = [(PANELS[f.work], _bars(f)) for f in run.figures if f.work in PANELS]
    shapes: list[str] = []
    y = MARGIN
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, (title, bars) in enumerate(pair):
            shapes += _panel(title, bars, MARGIN + column * WIDTH, y)
        y += LINE * (2 + max(len(bars) for _, bars in pair))
    notes = [
        "Time per decision: shorter is better. tidegate's slowest algorithm, and each peer's "
        "fastest set-up.",
        f"Medians of {run.rounds} interleaved rounds. {run.machine}.",
    ]
    for note in notes:
        shapes.append(f'<text class="note" x="{MARGIN}" y="{y}">{escape(note)}</text>')
        y += 18
    width = MARGIN + 2 * WIDTH
    size = f'width="{width}" height="{y}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {y}">',
            "<title>Time per decision: tidegate and other rate limiters</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="paper" {size} rx="6"/>',
            *shapes,
            "</svg>\n",
        ]
    )
