"""The prefix with the config's `conda-packages`, made so that pkg-config and CMake can use all that is in it."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from wheelyard.matrix.axes import Platform
from wheelyard.progress import Progress
from wheelyard.provision.conda import conda_prefix


def fetch_libraries(packages: Sequence[str], machine: str, progress: Progress, glibc: str) -> Path:
    specs = list(packages)
    if not shutil.which("pkg-config") and machine == Platform.running().machine:
        specs.append("pkg-config")
    return conda_prefix(
        "libraries", specs, machine, progress, glibc=glibc, finish=_drop_unknown_private_needs, recipe="1"
    )


def _drop_unknown_private_needs(prefix: Path) -> None:
    """conda-forge often brings a library's own dependencies without their .pc files, and pkg-config then refuses it.

    Only static linking would use what those files say.
    """
    files = [*prefix.glob("lib/pkgconfig/*.pc"), *prefix.glob("share/pkgconfig/*.pc")]
    described = {file.stem for file in files}
    for file in files:
        text = file.read_text("utf-8", "surrogateescape")

        def known_only(line: re.Match[str]) -> str:
            needs = re.finditer(r"([^\s,]+)(?:\s*[<>=!]+\s*[^\s,]+)?", line[1])
            return "Requires.private: " + ", ".join(need[0] for need in needs if need[1] in described)

        if (new := re.sub(r"(?m)^Requires\.private:(.*)$", known_only, text)) != text:
            # It may be a hard link into the cache of packages.
            file.unlink()
            file.write_text(new, "utf-8", "surrogateescape")
