"""`wheelyard cache`"""

import argparse

from wheelyard.build.cache import CacheReport, cache_info
from wheelyard.cli import flags, terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    report = cache_info()
    if options.json:
        terminal.print_json(report)
    else:
        show_parts(report)
        size, limit = terminal.size_text(report.size), terminal.size_text(report.max_size)
        terminal.say(f"{size} in {report.folder}; builds keep it under {limit}")
    return 0


def show_parts(report: CacheReport) -> None:
    if report.parts:
        rows = [(part.name, terminal.size_text(part.size), part.holds) for part in report.parts]
        terminal.print_table(("part", ">size", "holds"), rows)
