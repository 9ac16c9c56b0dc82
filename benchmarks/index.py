"""A first index beside index-503 and simple503; one more wheel into a full index and an empty one; and pruning.

Usage: python benchmarks/index.py [first] [more] [prune]
"""

import base64
import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from harness import empty, race, report, workspace


def write_wheels(folder: Path, count: int, projects: int, size: int, first: int = 0) -> Path:
    folder.mkdir(exist_ok=True)
    for number in range(first, first + count):
        name, version = f"demo{number % projects}", f"1.{number}+{('cpu', 'cu126', 'cu130')[number % 3]}.torch2.14"
        info = f"{name}-{version}.dist-info"
        files = {
            f"{name}/data": os.urandom(size),
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
            f"{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        digests = {member: base64.urlsafe_b64encode(hashlib.sha256(data).digest()) for member, data in files.items()}
        rows = (
            f"{member},sha256={digests[member].decode().rstrip('=')},{len(data)}\n" for member, data in files.items()
        )
        files[f"{info}/RECORD"] = f"{''.join(rows)}{info}/RECORD,,\n".encode()
        with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
            for member, data in files.items():
                archive.writestr(member, data)
    return folder


def first_index(folder: Path, count: int, size: int) -> None:
    wheels, out = write_wheels(folder / f"wheels{size}", count, 10, size), folder / "out"
    add = ["wheelyard", "index", "add", out, wheels, "--channel", "release"]

    def clear(_: str) -> None:
        empty(out)
        for leftover in folder.glob(f"{wheels.name}-index*"):
            leftover.unlink() if leftover.is_symlink() else shutil.rmtree(leftover)

    commands = {
        "index-503": ["index-503", wheels],
        "simple503": ["simple503", wheels, out, "--copy", "--extract-metadata"],
        "wheelyard, pages only": [*add, "--force", "--files-url", "https://example.org/"],
        "wheelyard, with copies": [*add, "--force"],
        "wheelyard, with check": add,
    }
    report(f"a first index of {count:,} wheels of {size // 1000} kB", race(commands, 5, clear), "simple503")


def one_more(folder: Path, projects: int) -> None:
    full, wheels = folder / f"full{projects}", write_wheels(folder / f"many{projects}", 5000, projects, 100)
    subprocess.run(
        ["wheelyard", "index", "add", full, wheels, "--channel", "release", "--force"], check=True, capture_output=True
    )
    numbers = iter(range(5000, 6000))

    def next_wheel(_: str) -> None:
        for name in ("one", "none"):
            empty(folder / name)
        write_wheels(folder / "one", 1, projects, 100, next(numbers))

    places = {"into none": folder / "none", "into 5,000": full}
    commands = {
        name: ["wheelyard", "index", "add", place, folder / "one", "--channel", "release"]
        for name, place in places.items()
    }
    report(f"one more wheel; {projects} projects", race(commands, 9, next_wheel), "into none")


def prune(folder: Path, count: int) -> None:
    site, wheels = folder / "pruned", write_wheels(folder / "nightlies", count, 10, 20_000)
    commands = {
        "add": ["wheelyard", "index", "add", site, wheels, "--channel", "nightly"],
        "prune": ["wheelyard", "index", "prune", site, "--keep", "1", "--yes"],
    }
    report(f"{count:,} wheels of 20 kB", race(commands, 1), "add")


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["first", "more", "prune"]
    with workspace() as work:
        if "first" in chosen:
            first_index(work, 3000, 200_000)
            first_index(work, 1000, 20_000)
            first_index(work, 1000, 1_000_000)
        if "more" in chosen:
            for project_count in (1, 50, 5000):
                one_more(work, project_count)
        if "prune" in chosen:
            prune(work, 50_000)
