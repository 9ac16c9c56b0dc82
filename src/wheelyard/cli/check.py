"""`wheelyard check`"""

import argparse
from pathlib import Path

from wheelyard.check.findings import plural
from wheelyard.check.verdict import validate_settings
from wheelyard.check.wheels import check_wheels
from wheelyard.cli import flags, terminal
from wheelyard.cli.findings import show_details
from wheelyard.cli.terminal import Styled
from wheelyard.config.model import CheckSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="*",
        type=Path,
        default=[Path("wheelhouse")],
        metavar="WHEEL|DIR",
        help="a folder is also checked as a release (default: wheelhouse)",
    )
    flags.add_gpus(parser)
    add(
        "--against",
        action="append",
        default=[],
        metavar="WHEEL|DIR",
        help="wheels or an environment to resolve symbols in; `torch` or `torch==VERSION` fetches that",
    )
    add("--for", dest="destination", type=str.lower, choices=["pypi"], help="also apply this index's upload rules")
    add("--waive", action="append", default=[], metavar="RULE[:GLOB]", help="accept these findings")
    add(
        "--arch-specific",
        action="append",
        default=[],
        metavar="GLOB",
        help="kernels that serve only some GPUs on purpose",
    )
    add("--max-size", default="", metavar="SIZE", help="the largest that a wheel may be, like 850MB")
    add("--config", type=Path, metavar="FILE", help="also apply this config's `check` table")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    settings = CheckSettings(
        waive=tuple(options.waive), arch_specific=tuple(options.arch_specific), max_size=options.max_size
    )
    if options.config:
        from wheelyard.config.project import Project

        configured = Project(options.config.parent, options.config).config.check
        validate_settings(configured, str(options.config))
        settings = configured.extended(settings)
    verdicts = check_wheels(
        options.paths,
        gpus=options.gpu,
        driver=options.driver,
        against=options.against,
        for_pypi=options.destination == "pypi",
        settings=settings,
    )
    if options.json:
        terminal.print_json({"wheels": verdicts})
    for verdict in verdicts:
        errors = len(verdict.errors)
        counts = f"{plural(errors, 'error')}, {plural(len(verdict.findings) - errors, 'warning')}"
        if not options.json:
            terminal.say(
                Styled(verdict.file, "bold"),
                ": ",
                Styled("fails", "red") if errors else Styled("passes", "green"),
                f" ({counts})",
            )
            show_details(verdict, options.verbose)
    rows = [(v.file, f.severity, f.rule, f.member or "", f.message) for v in verdicts for f in v.findings]
    terminal.github_summary("Findings", ("wheel", "severity", "rule", "member", "message"), rows[:500])
    return int(any(verdict.errors for verdict in verdicts))
