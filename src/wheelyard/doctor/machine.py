"""What is really there: the loader, the C library and the GPUs."""

import mmap
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from wheelyard import process
from wheelyard.check.subject import Machine
from wheelyard.interpreter import Interpreter
from wheelyard.linkage.host import HostFiles, split_path, system_folders
from wheelyard.linkage.loader import Loaded, Loader
from wheelyard.linkage.policy import libc_of


def describe_machine(interpreter: Interpreter, host: HostFiles) -> Machine:
    library_path = split_path(os.environ.get("LD_LIBRARY_PATH"))
    program = host.locate(os.path.realpath(interpreter.executable))
    system = system_folders((program and libc_of(program[1])) or "glibc", interpreter.machine)
    # The program's own DT_RPATH serves all that it loads. That is how conda's libstdc++ comes to win.
    if program and not program[1].runpath:
        library_path[:0] = Loader(host.locate).search_folders(Loaded(*program))

    def loader(elsewhere: Callable[[str], list[str]]) -> Loader:
        return Loader(host.locate, library_path, system, elsewhere)

    glibc = tuple(map(int, re.findall(r"\d+", interpreter.glibc)))
    return Machine(
        loader=loader,
        python=interpreter.python,
        glibc=glibc,
        page_size=mmap.PAGESIZE,
        machine=interpreter.machine,
    )


def find_gpus() -> tuple[list[str], str | None]:
    """The architectures that are present, and NVIDIA's driver version."""
    rows: list[tuple[str, str]] = []
    if shutil.which("nvidia-smi"):
        try:
            answer = process.run(["nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"])
        except process.CommandError:
            answer = ""
        rows = re.findall(r"^(\d+\.\d), *(\d{3}[\d.]*)", answer, re.MULTILINE)
    gpus = [capability for capability, _ in rows]
    for properties in Path("/sys/class/kfd/kfd/topology/nodes").glob("*/properties"):
        # As in 90010 for gfx90a. A CPU's node has 0.
        if match := re.search(r"^gfx_target_version ([1-9]\d*)(\d\d)(\d\d)$", properties.read_text(), re.MULTILINE):
            gpus.append(f"gfx{match[1]}{int(match[2]):x}{int(match[3]):x}")
    return list(dict.fromkeys(gpus)), rows[0][1] if rows else None
