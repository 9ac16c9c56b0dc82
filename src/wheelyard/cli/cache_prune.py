"""`wheelyard cache prune`"""

import argparse

from wheelyard.build.cache import DEFAULT_DAYS, DEFAULT_MAX_SIZE, cache_prune
from wheelyard.cli import flags, terminal
from wheelyard.cli.cache import show_parts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--max-size", metavar="SIZE", help=f"keep this much (default: WHEELYARD_CACHE_MAX_SIZE, or {DEFAULT_MAX_SIZE})")
    add(
        "--older-than",
        type=flags.days,
        default=DEFAULT_DAYS,
        metavar="DAYS",
        help="remove what has not been used for this long (default: %(default)s)",
    )
    add("--all", dest="max_size", action="store_const", const="0", help="remove everything")
    add("--dry-run", action="store_true", help="only say what would be removed")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    removed = cache_prune(max_size=options.max_size, older_than_days=options.older_than, dry_run=options.dry_run)
    if options.json:
        terminal.print_json(removed)
    else:
        show_parts(removed)
        terminal.say(f"{terminal.size_text(removed.size)} {'would be' if options.dry_run else 'was'} removed")
    return 0
