"""`wheelyard perf compare`"""

import argparse

from wheelyard.cli import flags, terminal
from wheelyard.cli.terminal import Style, Styled, Text, seconds_text
from wheelyard.errors import InputError, listing
from wheelyard.perf.compare import Change, Comparison, perf_compare

_STYLES: dict[str, Style] = {"regression": "red", "faster": "green", "noisy": "yellow", "not judged": "yellow"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base", nargs="?", metavar="BASE", help="a file, or a commit (default: the nearest ancestor with timings)")
    add("new", nargs="?", metavar="NEW", help="a file, or a commit (default: the working tree)")
    flags.add_project(parser, "--project")
    add_gate_flags(parser)
    flags.add_json(parser)


def add_gate_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--allow-new", action="store_true", help="pass workloads that only one side has")
    parser.add_argument("--threshold", default="", metavar="PERCENT", help="default: `perf.threshold`, or 5%%")


def run(options: argparse.Namespace) -> int:
    result = perf_compare(
        options.base, options.new, project=options.project, config=options.config, threshold=options.threshold
    )
    return report(result, options.json, options.allow_new)


def report(result: Comparison, as_json: bool, allow_new: bool = False) -> int:
    header, rows = ("workload", ">old", ">new", ">change", "interval", "verdict"), [*map(_row, result.changes)]
    terminal.github_summary("Performance", header, rows)
    if as_json:
        terminal.print_json(result)
    else:
        terminal.say(Styled(f"{result.base} to {result.new}; the threshold is {result.threshold * 100:g}%", "dim"))
        terminal.print_table(header, rows)
    open_ones = [change for change in result.not_judged if not (allow_new and change.one_sided)]
    if not result.regressions and (open_ones or len(result.not_judged) == len(result.changes)):
        names = listing(f"{change.workload} ({change.reason})" for change in open_ones or result.changes)
        raise InputError(
            f"not judged: {names}", "--allow-new needs one workload that both sides have." * (not open_ones)
        )
    return int(bool(result.regressions))


def _row(change: Change) -> list[Text]:
    verdict = Styled(": ".join(filter(None, [change.verdict, change.reason])), _STYLES.get(change.verdict))
    if change.old_seconds is None or change.new_seconds is None:
        return [change.workload, "", "", "", "", verdict]
    times = map(seconds_text, (change.old_seconds, change.new_seconds))
    return [change.workload, *times, f"{change.change:+.1%}", f"{change.low:+.1%} to {change.high:+.1%}", verdict]
