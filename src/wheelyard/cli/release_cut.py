"""`wheelyard release cut`"""

import argparse

from wheelyard.cli import flags, terminal
from wheelyard.release.cut import cut_release


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("version", metavar="X.Y", help="the release that the branch is for")
    flags.add_project(parser)
    parser.add_argument("--bump", action="store_true", help="also commit the next version on the current branch")
    parser.add_argument("--dry-run", action="store_true", help="show the diff, and change nothing")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    cut = cut_release(
        options.version, options.project, config=options.config, bump=options.bump, dry_run=options.dry_run
    )
    terminal.warn(*cut.warnings)
    if options.json:
        terminal.print_json(cut)
        return 0
    for where, diff in ((cut.branch, cut.diff), ("the current branch", cut.bump_diff)) if options.dry_run else ():
        if diff:
            terminal.tell(f"On {where}:")
            terminal.print_diff(diff)
    if cut.was_cut:
        terminal.say(f"{cut.branch} was cut already.")
    if cut.commit:
        terminal.say(
            f"{cut.branch} is at {cut.commit[:12]}. Look at it with `git show {cut.branch}`, and then push it."
        )
    if cut.bump_commit:
        terminal.say(f"The current branch has the next version, at {cut.bump_commit[:12]}.")
    return 0
