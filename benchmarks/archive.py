"""`wheelyard archive` beside unzip and zip, which neither read nor patch a library.

Usage: python benchmarks/archive.py [REQUIREMENT | WHEEL]...
"""

import sys
from pathlib import Path

from harness import Command, api, download, empty, race, report, workspace


def unzip_and_zip(wheel: Path, package: str, out: Path) -> Command:
    parts = '"$1/lib/*" "$1/include/*" "$1/share/cmake/*"'
    return ["sh", "-c", f'cd "$2" && unzip -q "$0" {parts} -x "*_python.so" && zip -qr a.zip "$1"', wheel, package, out]


if __name__ == "__main__":
    for wheel in map(download, sys.argv[1:] or ["torch==2.13.0"]):
        with workspace() as folder:
            out = folder / "out"
            commands = {
                "unzip and zip": unzip_and_zip(wheel.absolute(), "torch", out),
                "wheelyard": ["wheelyard", "archive", wheel, "--name", "libtorch", "-w", out],
                "API": api(f"wheelyard.archive_wheels([{str(wheel)!r}], 'libtorch', {str(out)!r})"),
            }
            report(wheel.name, race(commands, 3, lambda _, out=out: empty(out)), "unzip and zip")
