"""`wheelyard ci free-disk`"""

import argparse

from wheelyard.ci.disk import free_runner_disk
from wheelyard.cli import terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "On any machine but a GitHub-hosted Linux runner it does nothing."


def run(options: argparse.Namespace) -> int:
    gained = free_runner_disk()
    if gained is None:
        terminal.say("Nothing was deleted: this is not a GitHub-hosted Linux runner.")
    else:
        terminal.say(f"{terminal.size_text(gained)} were freed.")
    return 0
