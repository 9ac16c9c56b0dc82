"""How many compilers this machine can run at once."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from wheelyard.build.jobserver import Limits
from wheelyard.matrix.variant import Variant

_GB = 10**9
_HEADROOM = 0.85


class Resources(msgspec.Struct, frozen=True):
    cores: int
    memory: int

    def jobs_for(self, variant: Variant) -> int:
        """Counting each thread of nvcc as a job."""
        return max(1, min(self.cores, int(self.memory * _HEADROOM / _memory_per_job(variant))))

    def limits_for(self, variants: list[Variant], jobs: int | None) -> Limits:
        """A number of `jobs` that the user chose holds whatever the memory."""
        unknown = max(map(_memory_per_job, variants))
        least = int(max(variant.settings.memory_per_job or 0 for variant in variants) * _GB)
        return Limits(jobs or self.cores, float("inf") if jobs else self.memory * _HEADROOM, unknown, least)


def _memory_per_job(variant: Variant) -> int:
    if variant.settings.memory_per_job:
        return int(variant.settings.memory_per_job * _GB)
    if variant.accelerator and variant.accelerator.kind != "cpu":
        return 4 * _GB
    return 2 * _GB if variant.torch else _GB


def measure_resources(root: Path = Path("/"), cpus: set[int] | None = None) -> Resources:
    def text(path: Path) -> str:
        return path.read_text().strip() if path.is_file() else ""

    if sys.platform == "linux":
        cpus = cpus or os.sched_getaffinity(0)
    else:
        import psutil

        return Resources(psutil.cpu_count(logical=False) or 1, psutil.virtual_memory().available)
    # A core's number repeats on each socket; its list of threads does not.
    threads = {text(root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus}
    # A virtual machine with two processors usually calls them one core.
    cores = [max(len(threads), min(len(cpus), 2))]
    available = re.search(r"MemAvailable:\s*(\d+)", text(root / "proc/meminfo"))
    memory = [int(available[1]) * 1024 if available else 4 * _GB]
    for group in _control_groups(root, text(root / "proc/self/cgroup")):
        quota = text(group / "cpu.max").split() or [text(group / "cpu.cfs_quota_us"), text(group / "cpu.cfs_period_us")]
        if all(map(str.isdecimal, quota)):
            cores.append(max(1, -(-int(quota[0]) // int(quota[1]))))
        if (limit := text(group / "memory.max") or text(group / "memory.limit_in_bytes")).isdecimal():
            # The page cache counts as used, and is given up on demand.
            used = re.search(r"^(?:anon|total_rss) (\d+)", text(group / "memory.stat"), re.MULTILINE)
            memory.append(int(limit) - (int(used[1]) if used else 0))
    return Resources(min(cores), min(memory))


def _control_groups(root: Path, membership: str) -> Iterator[Path]:
    """This process's and all above them, in either version of cgroups."""
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        relative = Path(path.lstrip("/"))
        yield from (root / "sys/fs/cgroup" / controllers / part for part in (relative, *relative.parents))


class Budget:
    """Shares the jobs out among a run's variants. Requests are served in order, so a large one never starves."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._free = threading.Semaphore(total)
        self._queue = threading.Lock()

    @contextmanager
    def taking(self, count: int) -> Iterator[None]:
        with self._queue:
            for _ in range(count):
                self._free.acquire()
        try:
            yield
        finally:
            self._free.release(count)
