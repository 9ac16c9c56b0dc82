"""`wheelyard build`"""

import argparse
import datetime
import re
from pathlib import Path

from wheelyard.build.pipeline import Built
from wheelyard.build.schedule import TIME_LIMIT, BuildFailed, BuildOptions, build_wheels
from wheelyard.check.findings import plural
from wheelyard.ci.github import run_build_tag
from wheelyard.cli import flags, terminal
from wheelyard.cli.findings import show_details
from wheelyard.cli.live import TerminalProgress
from wheelyard.cli.terminal import Styled
from wheelyard.errors import InputError, WheelyardError, listing
from wheelyard.files import atomic_write

_MOST_FILES_NAMED = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_project(parser)
    flags.add_wheel_dir(parser)
    flags.add_selection(parser)
    add = parser.add_argument
    add("--build-tag", default="", metavar="N", help="tells reruns of one version apart; `auto` counts GitHub's runs")
    add("--date", type=datetime.date.fromisoformat, metavar="YYYY-MM-DD", help="of a nightly (default: today, in UTC)")
    add(
        "-j",
        "--jobs",
        type=flags.positive,
        metavar="N",
        help="compilers at once (default: what cores and memory allow)",
    )
    add("-k", "--keep-going", action="store_true", help="build the other variants after one has failed")
    add("--sdist", action="store_true", help="also make a source archive, and build the wheels from that")
    add(
        "--reuse",
        action=argparse.BooleanOptionalAction,
        help="let an earlier wheel serve if only Python files or docs changed (default: the config's `reuse`, or no)",
    )
    add("--reuse-from", action="append", default=[], metavar="DIR|URL", help="reuse, also from this folder or index")
    add("--time-limit", type=_seconds, metavar="TIME", help="stop after this long, like 90m; the next run resumes")
    add("--shard", default="", metavar="I/N", help="only compile this share of the files into the compiler cache")
    add("--unfinished", default="", metavar="FILE", help="at the time limit, list the variants left here, and exit 0")
    add("--log-dir", type=Path, metavar="DIR", help="for the logs of failed builds (default: in the cache)")
    add(
        "--container",
        nargs="?",
        const="",
        metavar="IMAGE",
        help="build in a container (default: each variant's `image`; `configured` builds those with none here)",
    )
    add("--on", default="", metavar="ssh://HOST", help="build on another machine")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    settings = BuildOptions(
        config=options.config,
        only=options.only,
        pull_request=options.pull_request,
        channel=options.channel,
        build_tag=run_build_tag() if options.build_tag == "auto" else options.build_tag,
        date=options.date,
        log_dir=options.log_dir,
        jobs=options.jobs,
        keep_going=options.keep_going,
        reuse=options.reuse,
        reuse_from=options.reuse_from,
        time_limit=options.time_limit,
        shard=options.shard,
    )
    failures: dict[str, WheelyardError] = {}
    unfinished: list[str] = []
    sdist = None
    try:
        with TerminalProgress(options.verbose) as progress:
            sdist, results = _build(options, settings, progress)
    except BuildFailed as failed:
        if options.debug:
            raise
        results, failures, unfinished = failed.built, failed.failures, failed.unfinished
    if options.unfinished and failures.keys() == {TIME_LIMIT}:
        with atomic_write(Path(options.unfinished)) as file:
            file.write("".join(f"{name}\n" for name in unfinished).encode())
        terminal.tell(f"The time limit was reached, with {plural(len(unfinished), 'variant')} left.")
        failures = {}
    if options.json:
        failed_texts = {name: str(error) for name, error in failures.items()}
        terminal.print_json({"wheels": results, "failed": failed_texts, "unfinished": unfinished, "sdist": sdist})
    elif results:
        report_wheels(results, options.verbose)
        if sdist:
            terminal.say(f"These were built from {sdist}")
    for error in failures.values():
        terminal.report_error(error)
    return max((error.exit_status for error in failures.values()), default=0)


def _build(
    options: argparse.Namespace, settings: BuildOptions, progress: TerminalProgress
) -> tuple[Path | None, list[Built]]:
    what, is_here = (options.project, options.wheel_dir, settings), options.container is None and not options.on
    if options.sdist and not is_here:
        raise InputError("--sdist cannot go with --container or --on")
    if options.sdist:
        from wheelyard.build.sdist import build_sdist

        return build_sdist(*what, progress=progress)
    if is_here:
        return None, build_wheels(*what, progress=progress)
    from wheelyard.elsewhere.dispatch import build_elsewhere

    return None, build_elsewhere(*what, container=options.container, on=options.on, progress=progress)


def report_wheels(results: list[Built], verbose: bool) -> None:
    for built in results:
        if built.check.findings or built.check.not_verified:
            terminal.say(Styled(built.variant, "bold"))
            show_details(built.check, verbose)
    header = ("wheel", ">size", ">time", "how", ">cache hits", "findings")
    rows = [
        (
            str(built.wheel),
            terminal.size_text(built.size),
            f"{built.seconds:.1f} s",
            built.how,
            str(built.cache),
            plural(len(built.check.findings), "warning") if built.check.findings else "none",
        )
        for built in results
    ]
    terminal.print_table(header, rows)
    terminal.github_summary("Wheels", header, rows)
    _report_time(results, verbose)
    for what, reason in dict.fromkeys(item for built in results for item in built.smoke.not_run.items()):
        terminal.say(Styled("not run: ", "yellow"), f"{what}: {reason}")


def _report_time(results: list[Built], verbose: bool) -> None:
    rows = []
    for built in results:
        lines = {"steps": _timings(built.step_seconds), "in all jobs": _timings(built.compile_seconds)}
        lines["slowest"] = _timings(dict(list(built.source_seconds.items())[:_MOST_FILES_NAMED]))
        sources: dict[str, list[str]] = {}
        for source, reason in built.miss_reasons.items():
            sources.setdefault(reason, []).append(source)
        for reason, names in sources.items():
            lines[f"missed: {reason}"] = listing(names, len(names) if verbose else _MOST_FILES_NAMED)
        shown = [f"{label}: {text}" for label, text in lines.items() if text]
        rows += [("" if place else built.variant, line) for place, line in enumerate(shown)]
    if any(built.compile_seconds for built in results):
        terminal.say()
        terminal.print_table(header := ("variant", "where the time went"), rows)
        terminal.github_summary("Time", header, rows)


def _timings(seconds: dict[str, float]) -> str:
    return ", ".join(f"{what} {spent:.1f} s" for what, spent in seconds.items() if spent)


def _seconds(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([smh])", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time like 30s, 90m or 5.5h")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2]]
