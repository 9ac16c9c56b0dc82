"""`wheelyard ci pins`"""

import argparse
from pathlib import Path

from wheelyard.ci.pins import Pin, list_pins, update_pins, verify_pins
from wheelyard.cli import flags, terminal
from wheelyard.cli.terminal import Styled
from wheelyard.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=("show", "verify", "update", "build"), default="show", help="default: show")
    add("names", nargs="*", metavar="NAME", help="default: all")
    flags.add_project(parser, "--project")
    add("--to", default="", metavar="REF", help="for update: a commit, branch or tag (default: the branch's tip)")
    flags.add_wheel_dir(parser, "for build: where the wheels go")
    flags.add_selection(parser)
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    project: Path = options.project
    if options.action == "build":
        return _build(options)
    if options.action == "update":
        pins = update_pins(project, options.names, config=options.config, to=options.to)
    else:
        pins = (verify_pins if options.action == "verify" else list_pins)(project, options.names, config=options.config)
    if options.json:
        terminal.print_json({"pins": pins})
    else:
        terminal.print_table(("pin", "at", "of", ""), ((p.name, p.value, p.repository, _state(p)) for p in pins))
    return int(any(pin.fault for pin in pins))


def _state(pin: Pin) -> Styled:
    if pin.fault:
        return Styled(pin.fault, "red")
    if pin.earlier:
        return Styled("unchanged" if pin.earlier == pin.value else f"was {pin.earlier[:12]}", "cyan")
    return Styled("verified" + f" as {pin.commit[:12]}" * (not pin.is_commit) if pin.commit else "", "green")


def _build(options: argparse.Namespace) -> int:
    from wheelyard.build.schedule import BuildOptions
    from wheelyard.ci.companion import build_pin
    from wheelyard.cli.build import report_wheels
    from wheelyard.cli.live import TerminalProgress

    if not options.names:
        raise InputError("which pin is to be built?", "Name it: wheelyard ci pins build NAME")
    settings = BuildOptions(
        config=options.config, only=options.only, pull_request=options.pull_request, channel=options.channel
    )
    with TerminalProgress(options.verbose) as progress:
        built = [
            b
            for name in options.names
            for b in build_pin(options.project, name, options.wheel_dir, settings, progress=progress)
        ]
    if options.json:
        terminal.print_json({"wheels": built})
    else:
        report_wheels(built, options.verbose)
    return 0
