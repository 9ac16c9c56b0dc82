"""`wheelyard perf history`"""

import argparse
from pathlib import Path

from wheelyard.cli import flags, terminal
from wheelyard.files import atomic_write
from wheelyard.perf.history import Point, history_svg, perf_history

_BARS = "▁▂▃▄▅▆▇█"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_project(parser)
    add = parser.add_argument
    add("--ref", default="HEAD", metavar="COMMIT", help="the newest to show")
    add("--last", type=flags.positive, default=60, metavar="N", help="how many commits (default: 60)")
    add("-o", "--output", type=Path, metavar="FILE.svg", help="also draw the chart here")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    history = perf_history(options.project, config=options.config, ref=options.ref, last=options.last)
    if options.output:
        with atomic_write(options.output) as file:
            file.write(history_svg(history).encode())
    if options.json:
        terminal.print_json({"workloads": history})
    else:
        rows = (
            (name, terminal.seconds_text(points[0].seconds), _bars(points), terminal.seconds_text(points[-1].seconds))
            for name, points in history.items()
        )
        terminal.print_table(("workload", ">first", "", ">last"), rows)
    return 0


def _bars(points: list[Point]) -> str:
    """Over a range of at least 20%, so that noise looks flat."""
    low = min(point.seconds for point in points)
    span = max(max(point.seconds for point in points) - low, low / 5)
    return "".join(_BARS[round((point.seconds - low) / span * (len(_BARS) - 1))] for point in points)
