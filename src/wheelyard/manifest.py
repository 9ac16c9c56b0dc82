"""`wheelyard.json`: what a build records in a wheel, so that it can be judged without its project."""

from pathlib import Path

import msgspec

from wheelyard.catalog.libraries import Provider
from wheelyard.config.model import CheckSettings
from wheelyard.errors import InputError
from wheelyard.wheel.archive import Wheel

FILE = "wheelyard.json"
FORMAT = 1


class Manifest(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    format: int = FORMAT
    variant: str = ""
    channel: str = "local"
    accelerator: str | None = None
    torch: str | None = None
    """The exact build, like `2.14.1+cu130`."""
    torch_stable_abi: str | None = None
    """The oldest torch that it claims to serve through the stable ABI."""
    toolchain: dict[str, str] = {}
    gpu_archs: tuple[str, ...] = ()
    reuse_key: str = ""
    """A hash of all that its native part depends on."""
    excluded: tuple[str, ...] = ()
    """Globs of the libraries that the config leaves to the user's system."""
    providers: dict[str, Provider] = {}
    check: CheckSettings = CheckSettings()

    def __bytes__(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"

    @classmethod
    def parse(cls, data: bytes, where: str) -> "Manifest":
        try:
            manifest = msgspec.json.decode(data or b"{}", type=cls)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{where}: {FILE} cannot be read: {error}", "Build the wheel again.") from None
        if manifest.format > FORMAT:
            raise InputError(f"{where}: {FILE} has format {manifest.format}", "Upgrade wheelyard to read it.")
        return manifest


def of_wheel(path: Path) -> Manifest:
    with Wheel(path) as wheel:
        return Manifest.parse(wheel.info(FILE), str(path))
