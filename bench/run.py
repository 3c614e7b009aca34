"""Runs the benchmarks, and prints one table of what they reached."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import chart
import harness
import install_peers
import native
import report

SCRIPTS = {
    "python": "python_calls.py",
    "decorators": "decorators.py",
    "frameworks": "frameworks.py",
    "web": "web.py",
    "redis": "redis_calls.py",
    "serve": "serve.py",
    "nginx": "nginx.py",
    "envoy": "envoy_service.py",
    "replay": "replay.py",
    "startup": "startup.py",
}
ROWS = [*native.ROWS, *SCRIPTS]
DOCS = harness.ROOT / "docs"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Rows: " + ", ".join(ROWS))
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a row, or how some rows begin")
    parser.add_argument("--peers", action="store_true", help="add governor, folly and Go")
    parser.add_argument(
        "-a",
        "--algorithm",
        action="append",
        choices=native.ALGORITHMS,
        help="only this algorithm in the C rows; may be repeated",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=harness.BIN.parent / "bench-results",
        help="the directory for results.json and performance.svg (default: %(default)s)",
    )
    parser.add_argument(
        "--write-docs", action="store_true", help="put a whole run's figures and chart in docs/"
    )
    arguments = parser.parse_args()
    for start in arguments.rows:
        if not any(row.startswith(start) for row in ROWS):
            parser.error(f"no row begins with {start!r}. The rows are: {', '.join(ROWS)}")
    if arguments.write_docs and (arguments.rows or arguments.algorithm or not arguments.peers):
        parser.error("--write-docs needs --peers, every row and every algorithm")
    if (5 if arguments.write_docs else 1) > harness.ROUNDS:
        parser.error("TIDEGATE_BENCH_ROUNDS is too low")
    return arguments


def installed_peers() -> dict[str, Path]:
    programs = {}
    for peer in install_peers.BUILDERS:
        try:
            programs[peer] = install_peers.install(peer)
        except install_peers.MissingPeerError as error:
            harness.missing(peer, str(error))
    return programs


def run_row(row: str, field: native.Field) -> bool:
    """Says whether the row ran to its end. One that did not costs the others nothing."""
    try:
        if row in SCRIPTS:
            subprocess.run([sys.executable, Path(__file__).with_name(SCRIPTS[row])], check=True)
        else:
            native.ROWS[row](field)
    except (SystemExit, OSError, subprocess.CalledProcessError) as error:
        print(f"{row} failed: {error}", file=sys.stderr)
        return False
    return True


def main() -> None:
    arguments = parse_arguments()
    if arguments.rows:
        rows = [row for row in ROWS if row.startswith(tuple(arguments.rows))]
    else:
        rows = [row for row in ROWS if arguments.peers or row not in native.COMPARISONS]
    failed = []
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as records:
        os.environ[harness.RECORDS] = records.name
        peers = installed_peers() if arguments.peers else {}
        field = native.Field(arguments.algorithm or native.ALGORITHMS, peers)
        for row in rows:
            print(f"== {row}", flush=True)
            started = time.monotonic()
            if not run_row(row, field):
                failed.append(row)
            print(f"   {time.monotonic() - started:.0f} s")
        run = report.Run.of([json.loads(line) for line in records], failed)

    print("\n" + report.targets_table(run, unmeasured=not arguments.rows))
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "results.json").write_text(report.as_json(run), encoding="utf-8")
    (arguments.output / "performance.svg").write_text(chart.draw(run), encoding="utf-8")
    print(f"\nThe figures and the chart are in {arguments.output}")
    if arguments.write_docs:
        report.rewrite(DOCS / "performance.md", run)
        Path(__file__).with_name("results.json").write_text(report.as_json(run), encoding="utf-8")
        (DOCS / "performance.svg").write_text(chart.draw(run), encoding="utf-8")
    if failed:
        sys.exit(f"These rows failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
