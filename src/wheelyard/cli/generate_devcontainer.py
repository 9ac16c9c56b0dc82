"""`wheelyard generate devcontainer`"""

import argparse

from wheelyard.cli import generated
from wheelyard.generate.devcontainer import generate_devcontainer

add_arguments = generated.add_arguments


def run(options: argparse.Namespace) -> int:
    result = generate_devcontainer(options.project, config=options.config, check=options.check, force=options.force)
    return generated.report(options, result)
