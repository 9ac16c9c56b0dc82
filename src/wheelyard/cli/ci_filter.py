"""`wheelyard ci filter`"""

import argparse
import json

from wheelyard.ci.filter import FilterRequest, filter_matrix
from wheelyard.cli import flags, terminal
from wheelyard.cli.terminal import Styled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_project(parser)
    add = parser.add_argument_group("as in filter_test_configs.py").add_argument
    add("--test-matrix", required=True, metavar="YAML", help="rows under `include`, each with a `config`")
    add("--branch", help="default: GitHub's, or else main")
    for flag, text in {
        "selected-test-configs": "keep only these, parted by commas",
        "workflow": "its name, for the lists of jobs",
        "job-name": "like `linux-jammy / build`",
        "pr-number": "the pull request",
        "tag": "like ciflow/trunk/123",
        "event-name": "like schedule",
        "schedule": "the cron line that started the run",
    }.items():
        add(f"--{flag}", default="", metavar="TEXT", help=text)
    add = parser.add_argument
    flags.add_labels(parser)
    add("--body", default="", metavar="TEXT", help="the pull request's description")
    add("--ciflow", default="", metavar="NAME", help="on a pull request, the rows need the label ciflow/NAME")
    add("--disabled-jobs", default="", metavar="FILE|URL", help="default: `ci.disabled-jobs`")
    add("--unstable-jobs", default="", metavar="FILE|URL", help="default: `ci.unstable-jobs`")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    request = FilterRequest(**{name: getattr(options, name) for name in FilterRequest.__struct_fields__})
    result = filter_matrix(request, options.project, config=options.config)
    outputs: dict[str, object] = {
        "test-matrix": json.dumps({"include": result.rows}, default=str),
        "is-test-matrix-empty": not result.rows,
        "is-unstable": result.is_unstable,
        "reenabled-issues": ",".join(result.reenabled_issues),
        "ciflow": json.dumps(result.flows),
        **result.switches,
    }
    terminal.github_outputs(outputs)
    terminal.warn(*result.warnings)
    dropped = [(", ".join(f"{key}: {value}" for key, value in one.row.items()), one.reason) for one in result.dropped]
    for row, reason in dropped:
        terminal.tell(Styled("dropped ", "yellow"), f"{{{row}}}, because {reason}")
    if dropped:
        terminal.github_summary("Tests that do not run", ("row", "because"), dropped)
    if options.json:
        terminal.print_json(result)
    else:
        terminal.say("\n".join(f"{name}={value}" for name, value in outputs.items()))
    return 0
