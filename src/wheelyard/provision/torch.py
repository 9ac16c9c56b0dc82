"""Installs exactly one build of torch, from the first source that has it."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.catalog.releases import NIGHTLY, Catalog
from wheelyard.catalog.torchbuild import TorchBuild
from wheelyard.config.indexes import Indexes
from wheelyard.errors import InputError
from wheelyard.files import cache_dir
from wheelyard.matrix.axes import Platform, Python
from wheelyard.matrix.findlinks import local_torches
from wheelyard.provision.uv import uv_pip_install, uv_variables

Installer = Callable[[Sequence[str], Mapping[str, str]], TorchBuild | None]
"""Runs `uv pip install` with these arguments and variables, and says which torch is then there."""


class TorchRequest(msgspec.Struct, frozen=True):
    build: TorchBuild
    python: Python
    platform: Platform
    catalog: Catalog
    indexes: Indexes
    index: str = ""


class _Source(msgspec.Struct, frozen=True):
    description: str
    arguments: tuple[str, ...]
    index: str = ""
    """The only index to ask, if not the user's."""


def install_torch(request: TorchRequest, install: Installer) -> None:
    refusals = []
    found = None
    for source in _sources(request):
        variables = uv_variables(request.indexes.only(source.index) if source.index else request.indexes)
        try:
            # Reinstalling also downloads again, so it is only for replacing a wrong torch.
            found = install((*["--reinstall-package", "torch"] * bool(found), *source.arguments), variables)
        except process.CommandError as error:
            refusals.append(f"\n  {source.description}: {_reason(error.output)}")
            continue
        if found and request.build.accepts(found):
            return
        refusals.append(f"\n  {source.description}: it has torch {found}")
    raise InputError(
        process.without_credentials(
            f"torch {request.build} for Python {request.python} could not be had{''.join(refusals)}"
        ),
        "Put its wheel in a folder that PIP_FIND_LINKS names, or set `torch-index` to an index that has it.",
    )


def cached_torch(request: TorchRequest) -> Path:
    """A site-packages folder that holds this torch alone."""
    site = cache_dir("torch") / f"{request.build}-{request.python.tag}-{request.platform}"
    if TorchBuild.installed_in(site):
        # For `cache prune`.
        with suppress(OSError):
            os.utime(site)
    else:
        staged = Path(tempfile.mkdtemp(dir=site.parent))
        target = ["--target", str(staged), "--python", sys.executable, "--python-version", request.python.version]
        target += ["--python-platform", f"{request.platform.machine}-manylinux_2_39"]

        def install(arguments: Sequence[str], variables: Mapping[str, str]) -> TorchBuild | None:
            alone = [] if "--no-deps" in arguments else ["--no-deps"]
            process.run(uv_pip_install(request.indexes, *target, *alone, *arguments), cwd=staged, env=variables)
            return TorchBuild.installed_in(staged)

        try:
            install_torch(request, install)
            # If another run got there first, its copy serves.
            with suppress(OSError):
                staged.rename(site)
        finally:
            shutil.rmtree(staged, ignore_errors=True)
    return site


def _sources(request: TorchRequest) -> Iterator[_Source]:
    wanted, indexes = request.build, request.indexes
    for local in local_torches(request.python, request.platform, indexes):
        if wanted.accepts(local.build):
            yield _Source(str(local.path), ("--no-deps", "--no-index", str(local.path)))
    release = request.catalog.release_of(wanted.version)
    on_pypi = release is not None and release.pypi == str(wanted.accelerator)
    # `===`, because `==2.13.0` would also take 2.13.0+cpu. PyPI's builds have no label.
    labelled, plain = f"torch==={wanted}", f"torch==={wanted.version}"
    if wanted.is_any_nightly:
        labelled = f"torch>={wanted.version}"
    if request.platform.system != "linux":
        # PyPI has the CPU build for these, and on macOS no index labels it.
        on_pypi = wanted.accelerator.kind == "cpu" and "dev" not in wanted.version
    spellings = [labelled, plain] if on_pypi else [labelled]
    if any("://" in link for link in indexes.find_links):
        yield from (_Source("the find-links pages", ("--no-deps", "--no-index", line)) for line in spellings)
    if indexes.are_off:
        return
    if index := request.index.replace("{accelerator}", str(wanted.accelerator)):
        yield from (_Source(index, (line,), index) for line in spellings)
        return
    if (indexes.default or indexes.extra) and not wanted.is_any_nightly:
        yield _Source("your index", (labelled,))
    if on_pypi:
        yield _Source("the default index", (plain,))
    index = f"{request.catalog.torch_index[NIGHTLY if 'dev' in wanted.version else 'release']}/{wanted.accelerator}"
    yield _Source(index, (labelled,), index)


def _reason(output: str) -> str:
    """uv's last cause, on one line."""
    cause = output.replace("╰─▶", "cause:").replace("Caused by:", "cause:").rpartition("cause:")[2]
    return " ".join(cause.partition("hint:")[0].split())[:200]
