"""Times whole commands side by side, in turns, so that all of them meet the same machine."""

import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import wheelyard
from wheelyard.files import cache_dir

Command = Sequence[str | Path]


@dataclass
class Timing:
    runs: list[float] = field(default_factory=list)
    peak_mb: float = 0

    @property
    def seconds(self) -> float:
        return statistics.median(self.runs)


def download(requirement: str) -> Path:
    """A published wheel for this machine, or the path itself if it is one."""
    if requirement.endswith(".whl"):
        return Path(requirement)
    folder = cache_dir("benchmarks", requirement)
    if not any(folder.glob("*.whl")):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, "--dest", folder, requirement], check=True)
    return next(folder.glob("*.whl"))


@contextmanager
def workspace() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=cache_dir("benchmarks")) as folder:
        yield Path(folder)


def api(statement: str) -> Command:
    return [sys.executable, "-c", f"import wheelyard; {statement}"]


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def empty_caches() -> None:
    for name in ("ccache", "headers", "history", "wheels"):
        shutil.rmtree(cache_dir(name))


def measure(command: Command, timing: Timing, statuses: Sequence[int] = (0,)) -> None:
    with tempfile.TemporaryFile() as output, tempfile.NamedTemporaryFile("r") as memory:
        # A child of this process would start with this process's peak; one of GNU time's does not.
        started = time.perf_counter()
        status = subprocess.call(["time", "-q", "-f%M", "-o", memory.name, *command], stdout=output, stderr=output)
        timing.runs.append(time.perf_counter() - started)
        if status not in statuses:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read().decode()[-3000:]}")
        timing.peak_mb = max(timing.peak_mb, int(memory.read()) * 1024 / 1e6)


def race(
    commands: dict[str, Command],
    rounds: int,
    before: Callable[[str], None] = lambda name: None,
    statuses: Sequence[int] = (0,),
) -> dict[str, Timing]:
    # pip does this on installing, and has done it for the peers; an editable install may lack it.
    compileall.compile_dir(Path(wheelyard.__file__).parent, quiet=1)
    timings = {name: Timing() for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            before(name)
            os.sync()
            measure(command, timings[name], statuses)
    return timings


def report(title: str, timings: dict[str, Timing], peer: str, notes: dict[str, str] | None = None) -> None:
    print(f"\n{title}")
    for name, timing in timings.items():
        ratio = timings[peer].seconds / timing.seconds
        print(
            f"  {name:22}{timing.seconds:9.3f} s{ratio:8.1f}x{timing.peak_mb:7.0f} MB  {(notes or {}).get(name, '')}",
            flush=True,
        )
