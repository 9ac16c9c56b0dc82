"""The compiler cache, set up to hit across Pythons and checkouts."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.build.compiler.launcher import STATS_LOG
from wheelyard.errors import InputError
from wheelyard.files import cache_dir
from wheelyard.matrix.axes import Platform
from wheelyard.progress import Progress
from wheelyard.provision.conda import conda_prefix

_OLDEST = (4, 7)


class CacheStats(msgspec.Struct, frozen=True):
    hits: int = 0
    misses: int = 0

    def __str__(self) -> str:
        total = self.hits + self.misses
        return f"{self.hits / total:.0%} of {total}" if total else "-"


def find_ccache(variant: str, progress: Progress) -> Path | None:
    if found := shutil.which("ccache"):
        version = re.search(r"(\d+)\.(\d+)", process.run([found, "--version"]))
        if version and (int(version[1]), int(version[2])) >= _OLDEST:
            return Path(found).absolute()
    with suppress(InputError):
        if (here := Platform.running()).system == "linux":
            return conda_prefix("ccache", ["ccache >=4.10"], here.machine, progress) / "bin/ccache"
    progress.note(variant, "there is no compiler cache: ccache is not installed, and could not be fetched")
    return None


def cache_variables(folder: Path, remote: str) -> dict[str, str]:
    """The launcher adds its own key to each compile's, so none of these settings can make an object stale."""
    variables = {
        "CCACHE_DIR": str(cache_dir("ccache")),
        "CCACHE_BASEDIR": str(folder),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_DEPEND": "1",
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_STATSLOG": str(folder / STATS_LOG),
        # The files are a private copy, so they are new and yet never change during a compile.
        "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime,locale",
    }
    if remote:
        variables["CCACHE_REMOTE_STORAGE"] = remote
    return variables


def read_stats(folder: Path) -> CacheStats:
    """Without the probes that CMake and Meson compile while they configure."""
    log = folder / STATS_LOG
    entries = log.read_text(errors="replace").split("# ") if log.is_file() else []
    lines = [
        line for entry in entries if not re.search(r"CMake|meson-private|cmTC_", entry) for line in entry.splitlines()
    ]
    return CacheStats(sum(line.endswith("_cache_hit") for line in lines), lines.count("cache_miss"))
