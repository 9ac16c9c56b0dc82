"""`wheelyard perf run`"""

import argparse
from pathlib import Path

import msgspec

from wheelyard.cli import flags, perf_compare, terminal
from wheelyard.cli.live import TerminalProgress
from wheelyard.config.project import Project
from wheelyard.errors import FaultError, listing
from wheelyard.files import atomic_write
from wheelyard.perf.compare import compare_timings, parse_threshold
from wheelyard.perf.estimate import typical
from wheelyard.perf.measure import perf_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_project(parser)
    add = parser.add_argument
    add("--base", default="", metavar="COMMIT", help="time that too, in turns with the working tree, and compare")
    add("--only", action="append", default=[], metavar="NAME", help="default: all workloads")
    add("--runs", type=flags.positive, metavar="N", help="default: `perf.runs`")
    add("-o", "--output", type=Path, metavar="FILE", help="also write the working tree's timings here")
    perf_compare.add_gate_flags(parser)
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    threshold = parse_threshold(options.threshold or Project(options.project, options.config).config.perf.threshold)
    with TerminalProgress(options.verbose) as progress:
        *base, new = perf_run(
            options.project,
            config=options.config,
            base=options.base,
            only=options.only,
            runs=options.runs,
            progress=progress,
        )
    if options.output:
        with atomic_write(options.output) as file:
            file.write(msgspec.json.encode(new))
    if failed := [name for name, workload in new.workloads.items() if workload.failed]:
        raise FaultError(f"{listing(failed)} failed; the timings of the others are stored")
    if base:
        return perf_compare.report(compare_timings(base[0], new, threshold), options.json, options.allow_new)
    if options.json:
        terminal.print_json(new)
    else:
        rows = (
            (name, *map(terminal.seconds_text, (typical(w.seconds), min(w.seconds), max(w.seconds))))
            for name, w in new.workloads.items()
        )
        terminal.print_table(("workload", ">typical", ">fastest", ">slowest"), rows)
    return 0
