"""`wheelyard completion`"""

import argparse
import sys
from pathlib import Path
from typing import Any

import shtab

from wheelyard.cli.main import COMMANDS, fill_parser

_PATH_WORDS = ("WHEEL", "DIR", "FILE", "DEST", "EXE", "BASE", "NEW", "ARGUMENT")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS, help="the shell")


def run(options: argparse.Namespace) -> int:
    parser = argparse.ArgumentParser(prog="wheelyard")
    top = parser.add_subparsers(dest="command")
    groups: dict[str, Any] = {}
    for name, text in COMMANDS.items():
        first, _, second = name.partition(" ")
        # A command that takes a folder cannot also have a second word to complete.
        if second and first in COMMANDS:
            continue
        if second and first not in groups:
            groups[first] = top.add_parser(first, help=f"the {first} commands").add_subparsers(dest="action")
        command = (groups[first] if second else top).add_parser(second or first, help=text)
        fill_parser(command, name)
        _complete_paths(command)
    sys.stdout.write(shtab.complete(parser, options.shell))
    return 0


def _complete_paths(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                _complete_paths(inner)
        elif action.type is Path or any(word in str(action.metavar) for word in _PATH_WORDS):
            action.complete = shtab.FILE  # type: ignore[attr-defined]
