"""`wheelyard generate workflows`"""

import argparse

from wheelyard.cli import generated
from wheelyard.generate.workflows import generate_workflows

add_arguments = generated.add_arguments


def run(options: argparse.Namespace) -> int:
    result = generate_workflows(options.project, config=options.config, check=options.check, force=options.force)
    return generated.report(options, result)
