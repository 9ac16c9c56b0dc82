"""Fetches the torch that a wheel is to be checked against."""

from pathlib import Path

from wheelyard.catalog.accelerator import CPU, Accelerator
from wheelyard.catalog.releases import series_of
from wheelyard.catalog.torchbuild import TorchBuild
from wheelyard.check.rules.torch import admitted_releases
from wheelyard.check.subject import Subject
from wheelyard.config.indexes import read_indexes
from wheelyard.errors import InputError
from wheelyard.matrix.axes import Platform, Python
from wheelyard.provision.torch import TorchRequest, cached_torch


def fetch_torch(subject: Subject, version: str) -> Path:
    """With no version: the one that it was built against, or else the newest that it admits."""
    catalog = subject.catalog
    version = version or subject.manifest.torch or "".join(admitted_releases(subject)[-1:])
    if not version:
        raise InputError(
            f"{subject.name}: no known torch meets its requirement", "Name one, as in --against torch==2.14.1."
        )
    version, _, label = version.partition("+")
    release = catalog.release_of(version)
    if release and version == series_of(version):
        version = release.versions[-1]
    default = Accelerator.parse(release.pypi) if release else None
    accelerator = Accelerator.parse(label) or subject.accelerator or default or CPU
    python = Python.parse(subject.name.only_python or "") or Python.running()
    platform = Platform("linux", subject.installed.machine)
    return cached_torch(
        TorchRequest(TorchBuild(version, accelerator), python, platform, catalog, read_indexes(Path.cwd()))
    )
