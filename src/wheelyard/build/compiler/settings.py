"""What a job tells its launcher.

The launcher starts once for each call of a compiler. So it and the modules that it imports use only the standard
library, and of that only what is quick to import.
"""

import json
from typing import NamedTuple

HOST_HEADERS_LOG = "host-headers"
INSIDE_LAUNCHER = "WHEELYARD_INSIDE_LAUNCHER"
"""Set for the compilers that the launcher starts, which may call a wrapper again."""
NINJA_FAILED = "WHEELYARD_NINJA_FAILED"
"""Names a file that appears once a compile has failed, for a ninja that starts more compilers than may run."""


class LauncherSettings(NamedTuple):
    job: str
    tree: str
    """The copy of the project's tree."""
    original: str
    """The tree that it is a copy of."""
    links: dict[str, str]
    """Folders whose paths name the Python or the checkout, each with a link to it that does not."""
    site: str
    target_site: str
    """The other machine's packages, when cross-compiling."""
    compilers: dict[str, list[str]]
    """The real command behind each wrapper."""
    neutral_names: dict[str, str]
    """What stands for each of the builder's folders in objects and in keys, from the outermost inwards."""
    maps_paths: list[str]
    """The compilers that know `-ffile-prefix-map`."""
    gnu: list[str]
    """The compilers that are gcc."""
    nvcc: str
    nvcc_version: list[int]
    toolchain: str
    ccache: str
    records: str
    """The folder that remembers what the preprocessor saw."""
    host_allowed: list[str] | None
    """The host's folders that a compile may read from. None if it may read from all."""
    toolkits: list[str]
    """The folder of the GPU toolkit, if it is not among the packages."""
    queue: str
    """The socket that hands out the run's jobs. Empty if there is none."""
    probes: bool
    """Whether the matrix has another torch that could share this one's device code."""
    cpp_files: list[str]
    """Those of the project that may be built, by their places in its tree."""
    share: list[str] | None
    """The sources that this shard compiles. None if the build is whole."""
    defers: str
    """A pattern for the sources that a shard may leave to the others."""

    def save(self, path: str) -> None:
        with open(path, "w", encoding="ascii") as file:
            json.dump(self._asdict(), file)

    @classmethod
    def load(cls, path: str) -> "LauncherSettings":
        with open(path, encoding="ascii") as file:
            return cls(**json.load(file))
