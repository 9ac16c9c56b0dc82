"""`wheelyard generate images`"""

import argparse

from wheelyard.cli import generated
from wheelyard.generate.images import generate_images

add_arguments = generated.add_arguments


def run(options: argparse.Namespace) -> int:
    result = generate_images(options.project, config=options.config, check=options.check, force=options.force)
    return generated.report(options, result)
