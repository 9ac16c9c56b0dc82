"""The facts about a macOS or Windows binary that decide whether it loads."""

from typing import Literal

import msgspec

from wheelyard.binary.gpucode import Fatbin


class OtherBinary(msgspec.Struct, frozen=True, kw_only=True):
    """A PE file, or one architecture of a Mach-O file."""

    system: str
    """`windows`, `macos`, or another of Apple's, like `ios`."""
    machine: str
    """As the system's wheel tags spell it."""
    kind: Literal["library", "program"]
    name: str = ""
    """The install name."""
    needed: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """Linked weakly, or loaded on first use."""
    rpath: tuple[str, ...] = ()
    minimum: tuple[int, int] = (0, 0)
    """The oldest version of Apple's system that it runs on."""
    fatbins: tuple[Fatbin, ...] = ()
