"""Installs conda-forge packages, as a script. Usage: SUBDIR GLIBC CACHE PREFIX SPEC..."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(subdir: str, glibc: str, cache: str, prefix: str, *specs: str) -> None:
    system = {"__unix": "0", "__linux": "5.15", "__glibc": glibc}
    records = await solve(subdir, system, cache, specs)
    # Libraries bring zlib without its header, which their own headers and CMake's find modules need.
    names = {record.name.normalized for record in records}
    if "libzlib" in names and "zlib" not in names and Path(prefix).name.startswith("libraries-"):
        records = await solve(subdir, system, cache, (*specs, "zlib"))
    await rattler.install(records, prefix, cache_dir=Path(cache, "packages"), show_progress=False)


async def solve(
    subdir: str, system: dict[str, str], cache: str, specs: tuple[str, ...]
) -> list[rattler.RepoDataRecord]:
    return await rattler.solve(
        [os.environ.get("WHEELYARD_CONDA_CHANNEL") or "conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=Path(cache, "repodata")),
        platforms=[subdir, "noarch"],  # type: ignore[list-item]
        virtual_packages=[
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
            for name, version in system.items()
        ],
    )


if __name__ == "__main__":
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
