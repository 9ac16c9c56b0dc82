"""`wheelyard images`"""

import argparse

from wheelyard.cli import flags, terminal
from wheelyard.cli.live import TerminalProgress
from wheelyard.elsewhere.images import build_images


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_project(parser)
    add = parser.add_argument
    add("--only", action="append", default=[], metavar="NAME", help="default: all that are for this machine")
    add("--build", action="store_true", help="pull or build those that are not here")
    add("--push", action="store_true", help="build and push those that `ci.registry` lacks")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    with TerminalProgress(options.verbose) as progress:
        states = build_images(
            options.project,
            config=options.config,
            only=options.only,
            push=options.push,
            dry_run=not (options.build or options.push),
            progress=progress,
        )
    if options.json:
        terminal.print_json({"images": states})
    else:
        terminal.print_table(("image", "reference", ""), ((state.name, state.reference, state.how) for state in states))
    return 0
