"""What the `generate` commands share."""

import argparse
import os

from wheelyard.cli import flags, terminal
from wheelyard.cli.terminal import Styled
from wheelyard.generate.output import Generated


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_project(parser)
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 with a diff if files have drifted")
    parser.add_argument("--force", action="store_true", help="discard edits that were made to generated files")
    flags.add_json(parser)


def report(options: argparse.Namespace, result: Generated) -> int:
    terminal.warn(*result.warnings)
    if options.json:
        terminal.print_json(result)
    elif options.check and result.changed:
        terminal.print_diff(result.diff)
        terminal.tell(Styled("These files are out of date. Run this again without --check.", "red"))
    else:
        for path in sorted({*result.files, *result.changed}):
            verb = "unchanged" if path not in result.changed else "wrote" if path in result.files else "deleted"
            terminal.say(Styled(f"{verb:10}", "cyan"), os.path.relpath(path))
    return int(options.check and bool(result.changed))
