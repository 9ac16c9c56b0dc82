"""The compiler cache, set up to hit across Pythons and checkouts."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from wheelyard import process
from wheelyard.errors import InputError
from wheelyard.files import cache_dir
from wheelyard.matrix.axes import Platform
from wheelyard.progress import Progress
from wheelyard.provision.conda import conda_prefix

_OLDEST = (4, 7)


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
        # The files are a private copy, so they are new and yet never change during a compile.
        "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime,locale",
    }
    if remote:
        variables["CCACHE_REMOTE_STORAGE"] = remote
    return variables
