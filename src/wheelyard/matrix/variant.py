"""One cell of the build matrix."""

import datetime
import re
from functools import cache
from typing import Literal

import msgspec
from packaging.version import Version

from wheelyard.catalog.accelerator import Accelerator
from wheelyard.catalog.releases import series_of
from wheelyard.config.model import Settings
from wheelyard.matrix.axes import Platform, Python

Channel = Literal["local", "nightly", "test", "release"]

LABEL_FIELDS = ("accelerator", "torch")


class Cell(msgspec.Struct, frozen=True):
    """One value of each axis."""

    python: Python
    torch: str | None
    """An exact version like `2.14.1`; or one that ends in `.dev0`, for the newest nightly."""
    accelerator: Accelerator | None
    platform: Platform

    def name_with(self, python: str, torch: str | None) -> str:
        torch = f"-torch{series_of(torch)}" if torch else ""
        accelerator = f"-{self.accelerator}" if self.accelerator else ""
        return f"{python}{torch}{accelerator}-{self.platform.system}_{self.platform.machine}"


class Variant(Cell, frozen=True, kw_only=True):
    """A cell to build, with its settings. `python` and `torch` are what it is built with."""

    name: str
    abi3: Python | None = None
    """The oldest Python that it serves, if it serves the later ones too."""
    stable_torch: str | None = None
    """Likewise for torch, like `2.13`."""
    torch_environment: str | None = None
    """The interpreter whose installed torch it is built against."""
    needs_own_python_tag: bool = False
    """Another variant differs only in its Python, so this wheel must not claim that one's."""
    gpu_archs: tuple[str, ...] = ()
    settings: Settings = Settings()

    @property
    def family(self) -> str:
        """Its name without the Python. The variants of one family share compiled objects."""
        return self.name.partition("-")[2]

    @property
    def manylinux(self) -> str:
        return self.settings.manylinux if self.platform.system == "linux" else ""

    @property
    def label_parts(self) -> tuple[str, ...]:
        torch = "" if self.stable_torch else series_of(self.torch or "")
        return _label_parts(self.settings.version_label, str(self.accelerator or ""), torch)

    @property
    def label(self) -> str:
        return ".".join(self.label_parts)

    def torch_specifier(self, built_against: str) -> str:
        if self.stable_torch:
            return f">={self.stable_torch}"
        return {"exact": "==", "minor": "~=", "floor": ">="}[self.settings.torch_pin] + built_against

    def version(self, own: Version, channel: Channel, today: datetime.date) -> Version:
        """The wheel's version, given the project's. Applying this twice changes nothing."""
        rest = own.local or ""
        for ours in filter(None, (self.label, *self.label_parts) if rest else ()):
            rest = re.sub(rf"(^|\.){re.escape(re.sub('[-_]', '.', ours))}(?=\.|$)", "", rest).strip(".")
        local = ".".join(filter(None, (self.label, rest)))
        return Version(_public_version(own, channel, today) + (f"+{local}" if local else ""))


@cache
def _label_parts(template: str, accelerator: str, torch: str) -> tuple[str, ...]:
    values = dict(zip(LABEL_FIELDS, (accelerator, torch), strict=True))
    parts = (part for part in template.split(".") if all(values[field] for field in re.findall(r"\{(\w+)\}", part)))
    return tuple(part.format_map(values).lower() for part in parts if part)


def _public_version(own: Version, channel: Channel, today: datetime.date) -> str:
    if channel == "nightly":
        return f"{own.base_version}.dev{today:%Y%m%d}"
    # `a0` is PyTorch's mark for "not released yet". A real alpha or beta stays one.
    is_placeholder = own.pre == ("a", 0) or (
        own.pre[0] == "rc" if own.pre else own.dev is not None and own.post is None
    )
    return own.base_version if channel != "local" and is_placeholder else own.public
