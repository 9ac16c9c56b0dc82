"""The interpreter for a variant."""

import sys
from contextlib import suppress
from pathlib import Path

from wheelyard import process
from wheelyard.matrix.axes import Platform, Python
from wheelyard.progress import Progress
from wheelyard.provision.conda import conda_prefix
from wheelyard.provision.uv import uv_command, uv_variables


def find_python(python: Python, progress: Progress) -> Path:
    """This machine's if it has one, or else conda-forge's; outside Linux, uv's."""
    if python == Python.running():
        return Path(sys.executable)
    find = uv_command("python", "find", "--system", "--no-project", str(python))
    with suppress(process.CommandError):
        return Path(process.run(find, env=uv_variables()).strip())
    if Platform.running().system == "linux":
        return fetch_python(python, Platform.running().machine, progress)
    with progress.step("uv", f"Fetching Python {python}"):
        process.run(uv_command("python", "install", "--no-bin", "--no-registry", str(python)), env=uv_variables())
    return Path(process.run(find, env=uv_variables()).strip())


def conda_spec(python: Python) -> str:
    return f"python {python.version}.*" + f" *_{python.tag}" * (python.minor >= 13)


def fetch_python(python: Python, machine: str, progress: Progress, glibc: str = "2.28") -> Path:
    """conda-forge's needs nothing from the host but glibc, and its headers fit any sysroot."""
    prefix = conda_prefix("python", [conda_spec(python)], machine, progress, glibc=glibc)
    return prefix / "bin" / f"python{python.version}"
