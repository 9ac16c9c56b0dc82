"""`wheelyard diff`"""

import argparse
from pathlib import Path

from wheelyard.cli import flags, terminal
from wheelyard.cli.terminal import Styled, say, size_text
from wheelyard.inspect.diff import Change, diff_wheels

_SHOWN = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="A", help="the earlier wheel")
    parser.add_argument("new", type=Path, metavar="B", help="the later one")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    diff = diff_wheels(options.old, options.new)
    if options.json:
        terminal.print_json(diff)
        return 0
    if not (diff.metadata or diff.added or diff.removed or diff.changed):
        say("The wheels have the same contents.")
        return 0
    say(Styled("size", "bold"), f"  {_growth(diff.old_size, diff.new_size)}")
    for change in diff.metadata:
        _show(change, "")
    most = None if options.verbose else _SHOWN
    for title, members in (("removed", diff.removed), ("added", diff.added)):
        _heading(title, len(members), most)
        for member in sorted(members, key=lambda member: -member.size)[:most]:
            say(f"  {member.name}  ", Styled(size_text(member.size), "dim"))
    _heading("changed", len(diff.changed), most)
    for changed in sorted(diff.changed, key=lambda m: (not m.changes, -abs(m.new_size - m.old_size)))[:most]:
        say(f"  {changed.name}  ", Styled(_growth(changed.old_size, changed.new_size), "dim"))
        for change in changed.changes:
            _show(change, "    ")
    return 0


def _heading(title: str, count: int, most: int | None) -> None:
    if count:
        say(Styled(f"{count:,} {title}", "bold"), f" (the first {most}; -v shows all)" if most and count > most else "")


def _growth(old: int, new: int) -> str:
    return f"{size_text(old)} -> {size_text(new)} ({'+' * (new >= old)}{size_text(new - old)})"


def _show(change: Change, indent: str) -> None:
    say(indent, Styled(change.field, "cyan" if indent else "bold"))
    for value in change.removed:
        say(indent, Styled(f"  - {value[:200]}", "red"))
    for value in change.added:
        say(indent, Styled(f"  + {value[:200]}", "green"))
