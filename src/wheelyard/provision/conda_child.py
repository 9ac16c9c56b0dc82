"""Installs conda-forge packages, as a script. Usage: SUBDIR GLIBC CACHE PREFIX SPEC..."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(subdir: str, glibc: str, cache: str, prefix: str, *specs: str) -> None:
    system = {"__unix": "0", "__linux": "5.15", "__glibc": glibc}
    records = await rattler.solve(
        [os.environ.get("WHEELYARD_CONDA_CHANNEL") or "conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=Path(cache, "repodata")),
        platforms=[subdir, "noarch"],  # type: ignore[list-item]
        virtual_packages=[
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
            for name, version in system.items()
        ],
    )
    await rattler.install(records, prefix, cache_dir=Path(cache, "packages"), show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
