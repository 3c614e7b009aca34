"""Draws the README's chart: time per decision, beside the peers."""

from collections.abc import Iterator
from html import escape
from statistics import median

import harness
from report import PEERS, Figures, Run

# The work that each panel shows, and its title.
PANELS = {
    "A decorated function": "Python: a decorated function",
    "What a limit adds to FastAPI": "Python: what a limit adds to a FastAPI request",
    "Python `acquire_sync`, 1,000 keys": "Python: one decision",
    "C, 1,000 keys, allowed": "Native: one decision, among 1,000 keys",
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
    bars = {name: min(found.values()) for name in PEERS if (found := figures.medians(name))}
    bars["tidegate"] = max(map(median, figures.cases()["tidegate"]))
    return dict(sorted(bars.items(), key=lambda bar: bar[1]))


def _panel(figures: Figures, x: int, y: int) -> Iterator[str]:
    title, bars = PANELS[figures.work], _bars(figures)
    yield f'<text class="title" x="{x}" y="{y + 15}">{escape(title)}</text>'
    for name, value in bars.items():
        y += LINE
        length = BAR * value / max(bars.values())
        kind = "ours" if name == "tidegate" else "peer"
        yield f'<text x="{x}" y="{y + 15}">{escape(name)}</text>'
        yield f'<rect class="{kind}" x="{x + LABEL}" y="{y + 2}" width="{length:.1f}" height="17"/>'
        end = x + LABEL + length
        yield f'<text x="{end + 6:.1f}" y="{y + 15}">{harness.number(value)} {figures.unit}</text>'


def draw(run: Run) -> str:
    panels = [figures for work in PANELS for figures in run.figures if figures.work == work]
    shapes: list[str] = []
    y = MARGIN
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, figures in enumerate(pair):
            shapes += _panel(figures, MARGIN + column * WIDTH, y)
        y += LINE * (2 + max(len(_bars(figures)) for figures in pair))
    notes = [
        "Shorter is better. Where several were run, this is tidegate's slowest algorithm and each "
        "peer's fastest.",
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
