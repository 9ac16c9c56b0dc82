"""`wheelyard matrix`"""

import argparse

from wheelyard.cli import flags, terminal
from wheelyard.cli.terminal import Styled, Text, say
from wheelyard.config.project import Project
from wheelyard.errors import listing
from wheelyard.matrix.expand import expand
from wheelyard.matrix.views import Row, github_matrices, rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "`wheelyard matrix test-infra` stands in for pytorch/test-infra's matrix generator."
    flags.add_project(parser)
    flags.add_selection(parser)
    parser.add_argument("--explain", action="store_true", help="say why combinations are left out")
    form = parser.add_mutually_exclusive_group()
    flags.add_json(form)
    form.add_argument(
        "--github", action="store_true", help="print GitHub matrices of at most 256 jobs, one on each line"
    )
    form.add_argument("--names", action="store_true", help="print only the names")


def run(options: argparse.Namespace) -> int:
    project = Project(options.project, options.config)
    matrix = expand(project, options.only, pull_request=options.pull_request)
    listed = rows(project, matrix.variants, options.channel)
    terminal.warn(*matrix.warnings)
    if options.json:
        left_out = [{"name": name, "reason": reason} for name, reason in matrix.left_out.items()]
        terminal.print_json({"variants": listed} | ({"left_out": left_out} if options.explain else {}))
    elif options.github:
        for part in github_matrices(listed):
            terminal.print_json(part, one_line=True)
    elif options.names:
        say("\n".join(row.name for row in listed))
    else:
        _print_grid(listed)
        if options.explain:
            _explain(matrix.left_out, options.verbose)
        elif matrix.left_out:
            terminal.tell(
                Styled(f"{len(matrix.left_out):,} more combinations are left out; --explain says why.", "dim")
            )
    return 0


def _print_grid(listed: list[Row]) -> None:
    """A variant's name is its cell, a hyphen, and its row."""
    grid: dict[str, dict[str, Row]] = {}
    for row in listed:
        python, _, rest = row.name.partition("-")
        grid.setdefault(rest, {})[python] = row
    pythons = list(dict.fromkeys(python for cells in grid.values() for python in cells))
    lines: list[list[Text]] = []
    for rest, cells in grid.items():
        first = next(iter(cells.values()))
        marks = (Styled(python, "green") if python in cells else Styled("-", "dim") for python in pythons)
        lines.append([*marks, rest, first.version or (first.label and f"+{first.label}"), " ".join(first.gpu_archs)])
    if len(pythons) == 1:
        terminal.print_table(("variant", "version", "GPUs"), ([f"{pythons[0]}-{line[1]}", *line[2:]] for line in lines))
    else:
        terminal.print_table(("Python", *[""] * (len(pythons) - 1), "variant", "version", "GPUs"), lines)
    say(Styled(f"{len(listed):,} variant{'s' * (len(listed) != 1)}", "bold"))


def _explain(left_out: dict[str, str], verbose: bool) -> None:
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        by_reason.setdefault(reason, []).append(name)
    for reason, names in by_reason.items():
        say(Styled("left out: ", "yellow"), reason)
        say("  ", Styled(listing(names, len(names) if verbose else 4), "dim"))
