"""`wheelyard generate rpm`"""

import argparse
from pathlib import Path

from wheelyard.cli import flags, generated, terminal
from wheelyard.config.project import Project
from wheelyard.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    generated.add_arguments(parser)
    add = parser.add_argument
    add("--source", action="append", default=[], type=Path, metavar="FILE|DIR", help="where source archives are")
    add("--wheel", nargs="+", type=Path, metavar="WHEEL", help="build a binary RPM of each, and write no spec")
    add("--python", default="", metavar="3.X", help="for --wheel, if that serves several")
    flags.add_wheel_dir(parser, "where that RPM goes")


def run(options: argparse.Namespace) -> int:
    if not options.wheel:
        from wheelyard.rpm.generate import generate_rpm

        result = generate_rpm(
            options.project, config=options.config, archives=options.source, check=options.check, force=options.force
        )
        return generated.report(options, result)
    from wheelyard.rpm.binary import build_rpm

    if options.check:
        raise InputError("--check is for the spec, and --wheel writes none")
    settings = Project(options.project, options.config).config.rpm
    packages = [
        build_rpm(wheel, options.wheel_dir, python=options.python, settings=settings) for wheel in options.wheel
    ]
    if options.json:
        terminal.print_json({"rpms": packages})
    else:
        terminal.say("\n".join(map(str, packages)))
    return 0
