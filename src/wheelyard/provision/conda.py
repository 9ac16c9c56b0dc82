"""Installs conda-forge packages into the cache, once for each set of them."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.errors import InputError
from wheelyard.files import cache_dir, command_cache_dir, locked
from wheelyard.progress import Progress

_SUBDIRS = {"x86_64": "linux-64"}
_COMPLETE = ".wheelyard-complete"
# Change this with what is done to every prefix, so that cached ones are made anew.
_LAYOUT = 2


def subdir_of(machine: str) -> str:
    return _SUBDIRS.get(machine, f"linux-{machine}")


def conda_prefix(
    name: str,
    specs: Sequence[str],
    machine: str,
    progress: Progress,
    *,
    glibc: str = "2.28",
    finish: Callable[[Path], None] | None = None,
    recipe: str = "",
) -> Path:
    """`finish` adapts a new prefix, and `recipe` names what it does. Runs that share a cache take turns."""
    request = {"specs": sorted(specs), "subdir": subdir_of(machine), "glibc": glibc}
    digest = hashlib.sha256(msgspec.json.encode([request, recipe, _LAYOUT])).hexdigest()[:12]
    prefix = command_cache_dir("toolchains") / f"{name}-{digest}"
    with locked(prefix):
        # Files in a prefix hold its path, so one that was restored elsewhere is no use.
        if not (prefix / _COMPLETE).is_file() or (prefix / _COMPLETE).read_text() != str(prefix):
            with progress.step("conda-forge", f"Fetching {', '.join(specs)}"):
                shutil.rmtree(prefix, ignore_errors=True)
                _install(specs, subdir_of(machine), glibc, prefix)
                _keep_licences(prefix)
                if finish:
                    finish(prefix)
                (prefix / _COMPLETE).write_text(str(prefix))
        # For `cache prune`.
        os.utime(prefix / _COMPLETE)
    return prefix


def installed_builds(prefix: Path) -> list[str]:
    """Each package's name, version and build."""
    return sorted(file.stem for file in prefix.glob("conda-meta/*.json"))


def _keep_licences(prefix: Path) -> None:
    """They lie only in the cache of packages, which may be pruned before the prefix is."""
    for build in installed_builds(prefix):
        if (licences := cache_dir("conda") / "packages" / build / "info/licenses").is_dir():
            shutil.copytree(licences, prefix / "conda-meta/licenses" / build)


def _install(specs: Sequence[str], subdir: str, glibc: str, prefix: Path) -> None:
    arguments: process.Command = [subdir, glibc, cache_dir("conda"), prefix, *specs]
    try:
        # In a process of its own: rattler sometimes aborts the interpreter as it exits.
        process.run([sys.executable, "-P", Path(__file__).with_name("conda_child.py"), *arguments])
    except process.CommandError as error:
        cause = " ".join(error.output.split())[-400:]
        raise InputError(
            f"{', '.join(specs)} for {subdir} could not be had from conda-forge: {cause}",
            "Check the names and the network. WHEELYARD_CONDA_CHANNEL can name a mirror.",
        ) from None
