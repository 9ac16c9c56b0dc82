"""`wheelyard edit`"""

import argparse
from pathlib import Path

from wheelyard.cli import flags, terminal
from wheelyard.cli.terminal import Styled
from wheelyard.edit.apply import edit_wheels
from wheelyard.edit.edits import Edits

_PLAIN_FIELDS = (
    "name", "version", "local", "match_torch", "build_tag", "python_tag", "abi_tag", "platform_tag",
    "requires_python", "force", "verify",
)  # fmt: skip


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("wheels", nargs="+", type=Path, metavar="WHEEL", help="the wheels to make edited copies of")
    flags.add_wheel_dir(parser)
    add("--name", help="rename the project")
    add("--version", help="set the whole version")
    label = parser.add_mutually_exclusive_group()
    label.add_argument("--local", metavar="LABEL", help="set the label after the +")
    label.add_argument("--no-local", dest="local", action="store_const", const="", help="remove the label")
    add(
        "--match-torch", metavar="WHEEL", help="take this nightly torch's date as the version's, and require exactly it"
    )
    add("--build-tag", metavar="N", help="set the build tag; an empty one removes it")
    for part in ("python", "abi", "platform"):
        add(f"--{part}-tag", metavar="TAG", help=f"set the {part} tags, joined by dots")
    add("--force", action="store_true", help="accept a platform tag that the binaries cannot meet")
    add("--requires-python", metavar="SPECIFIER", help="set the Pythons that it needs")
    for flag, kind, metavar, text in (
        ("--add-requires", str, "REQUIREMENT", "add a requirement"),
        ("--remove-requires", str, "NAME", "remove all requirements on a project, or one given in full"),
        ("--put", _member_and_file, "MEMBER=FILE", "add or replace a member"),
        ("--delete", str, "GLOB", "delete members"),
        ("--set-rpath", _glob_and_path, "GLOB=PATH", "set the search path of binaries; an empty one removes it"),
    ):
        add(flag, action="append", default=[], type=kind, metavar=metavar, help=text)
    add("--verify", action="store_true", help="hash every member, and do not trust the old RECORD")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    edits = Edits(
        **{field: getattr(options, field) for field in _PLAIN_FIELDS},
        add_requires=tuple(options.add_requires),
        remove_requires=tuple(options.remove_requires),
        put=dict(options.put),
        delete=tuple(options.delete),
        set_rpath=dict(options.set_rpath),
    )
    results = edit_wheels(options.wheels, edits, options.wheel_dir)
    for result in results:
        for warning in result.warnings:
            terminal.tell(Styled("warning: ", "yellow"), f"{result.output.name}: {warning}")
        if not options.json:
            terminal.say(str(result.output))
    if options.json:
        terminal.print_json({"wheels": results})
    return 0


def _member_and_file(text: str) -> tuple[str, Path]:
    """Both sides may hold `=`, as vLLM's tuning files do, so the split is where a file follows."""
    splits = [(text[:at], Path(text[at + 1 :]).expanduser()) for at, letter in enumerate(text) if letter == "="]
    if not splits:
        raise argparse.ArgumentTypeError(f"{text!r} is not MEMBER=FILE")
    return next((split for split in splits if split[1].is_file()), splits[-1])


def _glob_and_path(text: str) -> tuple[str, str]:
    glob, _, path = text.rpartition("=")
    if not glob:
        raise argparse.ArgumentTypeError(f"{text!r} is not GLOB=PATH")
    return glob, path
