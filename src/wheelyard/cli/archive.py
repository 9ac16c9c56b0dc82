"""`wheelyard archive`"""

import argparse
from pathlib import Path

from wheelyard.archive.cut import ArchiveOptions, archive_wheels
from wheelyard.cli import flags, terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("wheels", nargs="+", type=Path, metavar="WHEEL", help="several, to join Apple's architectures")
    add("--name", required=True, help="of the archive and its top folder, like libtorch")
    flags.add_wheel_dir(parser)
    add("--package", default="", metavar="FOLDER", help="the one in the wheel that holds lib/ and include/")
    add("--bundle", action="store_true", help="also carry the libraries that it needs")
    add("--from", dest="bundle_from", action="append", default=[], metavar="WHEEL|DIR", help="bundle them from here")
    add("--split-debug", action="store_true", help="strip it, and write the debug data beside it")
    add("--podspec", default="", metavar="URL", help="also write a podspec, for an archive in this folder")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    settings = ArchiveOptions(**{name: getattr(options, name) for name in ArchiveOptions.__struct_fields__})
    result = archive_wheels(options.wheels, options.name, options.wheel_dir, settings)
    if options.json:
        terminal.print_json(result)
        return 0
    if result.outside:
        terminal.tell(f"Its users must have: {' '.join(result.outside)}")
    terminal.say("\n".join(map(str, (result.archive, *result.others))))
    return 0
