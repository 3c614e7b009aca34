"""Draws the pictures of docs/algorithms.md from the library's own decisions.

Usage: draw_algorithms.py DIRECTORY
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import tidegate

LIMIT, WINDOW, SPAN = 5, 10, 40
# Two bursts on either side of a window's edge, a lull, then a steady stream at twice the rate.
ARRIVALS = [7 + i * 0.4 for i in range(7)] + [10.2 + i * 0.4 for i in range(5)] + [*range(23, 34)]
ALGORITHMS = {
    "token_bucket": tidegate.TokenBucketAlgorithm,
    "rolling_window": tidegate.RollingWindowAlgorithm,
    "sliding_window": tidegate.SlidingWindowAlgorithm,
    "fixed_window": tidegate.FixedWindowAlgorithm,
    "gcra": tidegate.GCRAAlgorithm,
    "leaky_bucket": tidegate.LeakyBucketAlgorithm,
}
STYLE = (
    "text{font:12px sans-serif;fill:#444}.grid{stroke:#ccc}.level{fill:#cfe3f7;stroke:#2b6cb0}"
    ".allowed{fill:#1a7f4b}.denied{stroke:#c62828;stroke-width:1.5}.wait{stroke:#9cc9ae}"
)
ARRIVES, STARTS, FLOOR = 20, 48, 130


def x(seconds: float) -> str:
    return f"{84 + seconds * 16:.1f}"


def marks(name: str) -> Iterator[str]:
    now = 0.0
    storage = tidegate.MemoryStorage(clock=lambda: now)
    limiter = ALGORITHMS[name](storage, limit=LIMIT, window=WINDOW)
    arrivals = {round(arrival * 20) for arrival in ARRIVALS}
    outline, level = f"M{x(0)} {FLOOR}", 0
    for tick in range(SPAN * 20):
        now = tick / 20
        if tick in arrivals and (result := limiter.acquire_sync("client")):
            start = x(now + result.delay)
            yield f'<path class="wait" d="M{x(now)} {ARRIVES}L{start} {STARTS}"/>'
            yield f'<circle class="allowed" cx="{x(now)}" cy="{ARRIVES}" r="2.8"/>'
            yield f'<circle class="allowed" cx="{start}" cy="{STARTS}" r="2.8"/>'
        elif tick in arrivals:
            yield f'<path class="denied" d="M{x(now)} {ARRIVES}m-2.4-2.4l4.8 4.8m0-4.8l-4.8 4.8"/>'
        if (remaining := limiter.peek_sync("client").remaining) != level:
            level = remaining
            outline += f"H{x(now)}V{FLOOR - 12 * level}"
    yield f'<path class="level" d="{outline}H{x(SPAN)}V{FLOOR}Z"/>'


def picture(name: str) -> str:
    lines = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="750" height="156" role="img">',
        f"<title>{LIMIT}/{WINDOW}s {name}</title><style>{STYLE}</style>",
        '<rect width="750" height="156" fill="#fff"/>',
    ]
    for label, y in (("arrives", ARRIVES), ("starts", STARTS), ("remaining", FLOOR - 8)):
        lines.append(f'<text x="76" y="{y + 4}" text-anchor="end">{label}</text>')
    for edge in range(0, SPAN + 1, WINDOW):
        lines.append(f'<path class="grid" d="M{x(edge)} 8V{FLOOR + 4}"/>')
        lines.append(f'<text x="{x(edge)}" y="{FLOOR + 18}" text-anchor="middle">{edge} s</text>')
    return "\n".join([*lines, *marks(name), "</svg>\n"])


if __name__ == "__main__":
    for algorithm in ALGORITHMS:
        Path(sys.argv[1], f"{algorithm}.svg").write_text(picture(algorithm))
