"""`wheelyard smoke`"""

import argparse

from wheelyard.build.retest import smoke_wheels
from wheelyard.cli import flags, terminal
from wheelyard.cli.live import TerminalProgress
from wheelyard.cli.terminal import Styled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_project(parser)
    flags.add_wheel_dir(parser, "where the wheels are")
    flags.add_only(parser)
    parser.add_argument("--need-gpu", action="store_true", help="fail if there is no GPU")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    with TerminalProgress(options.verbose) as progress:
        results = smoke_wheels(
            options.project,
            options.wheel_dir,
            config=options.config,
            only=options.only,
            need_gpu=options.need_gpu,
            progress=progress,
        )
    if options.json:
        terminal.print_json({"wheels": [{"file": path, "smoke": result} for path, result in results.items()]})
        return 0
    for path, result in results.items():
        terminal.say(Styled("passed ", "green"), str(path))
        for what, reason in result.not_run.items():
            terminal.say(Styled("  not run: ", "yellow"), f"{what}: {reason}")
    return 0
