"""Finds the outside libraries that an archive is to carry."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from fnmatch import filter as filter_names
from functools import partial
from pathlib import Path
from shutil import copyfile

from wheelyard.binary.elf import read_elf_file
from wheelyard.binary.source import DamagedBinaryError
from wheelyard.catalog.libraries import known_libraries
from wheelyard.errors import FaultError, listing
from wheelyard.linkage.host import split_path, system_folders
from wheelyard.linkage.installed import Installed
from wheelyard.wheel.archive import Wheel

Fetch = Callable[[Path], object]


def gather(
    names: Iterable[str], installed: Installed, carried: set[str], sources: Sequence[Path], folder: Path
) -> list[Path]:
    """Copies of these libraries and of all that they need or open, from the sources and then from the system."""
    libraries, found, missing = known_libraries(), [], []
    system = [*split_path(os.environ.get("LD_LIBRARY_PATH")), *system_folders(installed.libc, installed.machine)]
    with ExitStack() as cleanup:
        offered: dict[str, list[Fetch]] = {}
        for source in sources:
            for name, fetch in _offers(source, cleanup):
                offered.setdefault(name, []).append(fetch)
        pending, seen = list(names), set(carried)
        while pending:
            name = os.path.basename(pending.pop())  # noqa: PTH119
            if name in seen or installed.always_has(name) or libraries.is_driver(name):
                continue
            seen.add(name)
            on_system = (partial(copyfile, Path(place, name)) for place in system if Path(place, name).is_file())
            for fetch in (*offered.get(name, ()), *on_system):
                fetch(folder / name)
                try:
                    elf = read_elf_file(folder / name, gpu_code=False)
                except DamagedBinaryError:
                    continue
                if installed.can_load(elf):
                    found.append(folder / name)
                    opened = (glob for provider in libraries.providers_of(name).values() for glob in provider.dlopens)
                    pending += [*elf.needed, *(other for glob in opened for other in filter_names(offered, glob))]
                    break
            else:
                missing.append(name)
    if missing:
        raise FaultError(
            f"{listing(sorted(missing), 10)} cannot be found to bundle", "Name wheels or an environment with --from."
        )
    return sorted(found)


def _offers(source: Path, cleanup: ExitStack) -> Iterable[tuple[str, Fetch]]:
    for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
        if path.suffix == ".whl" or path == source:
            wheel = cleanup.enter_context(Wheel(path))
            yield from ((m.rpartition("/")[2], partial(wheel.extract, m)) for m in wheel.members if ".so" in m)
        elif ".so" in path.name and "stubs" not in path.parts and path.is_file():
            yield path.name, partial(copyfile, path)
