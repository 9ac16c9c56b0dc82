"""Flags that several commands share."""

import argparse
from pathlib import Path


def add_json(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_wheel_dir(parser: argparse.ArgumentParser, text: str = "where results go") -> None:
    parser.add_argument(
        "-w",
        "--wheel-dir",
        type=Path,
        default="wheelhouse",
        metavar="DIR",
        help=f"{text} (default: wheelhouse)",
    )


def add_project(parser: argparse.ArgumentParser, name: str = "project") -> None:
    parser.add_argument(
        name,
        nargs=None if name.startswith("-") else "?",
        type=Path,
        default=".",
        metavar="PROJECT",
        help="the project's folder",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="a config to use in place of the project's own")


def add_only(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="GLOB",
        help="only variants with such a name; commas part several",
    )


def add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--label", dest="labels", action="append", default=[], help="one of the pull request's labels")


def add_selection(parser: argparse.ArgumentParser) -> None:
    add_only(parser)
    parser.add_argument("--pull-request", action="store_true", help="only the reduced matrix for pull requests")
    parser.add_argument(
        "--channel",
        choices=("local", "nightly", "test", "release"),
        default="local",
        help="decides the version (default: local, the project's own)",
    )


def add_gpus(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpu", action="append", default=[], metavar="CC", help="a GPU to run on, like 9.0 or gfx90a")
    parser.add_argument("--driver", metavar="V", help="the branch of NVIDIA's driver to run on, like 580")


def add_common(parser: argparse.ArgumentParser, default: object) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", default=default, help="show more of what happens")
    parser.add_argument("--debug", action="store_true", default=default, help="show a traceback on errors")


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)


def days(text: str) -> int:
    if not text.removesuffix("d").isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of days")
    return int(text.removesuffix("d"))
