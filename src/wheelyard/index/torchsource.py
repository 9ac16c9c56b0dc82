"""Which index supplies a wheel's torch. Pages and install lines both follow this."""

import re
from collections.abc import Iterable

from wheelyard.catalog.releases import Catalog, series_of
from wheelyard.index.state import Setup

FROM_DEPENDENCY_INDEX = ""
PYPI_PLATFORM = "linux-x86_64"
"""The one platform on which PyPI's torch is known to be the GPU build that the catalog names."""


def pinned_torch(own: str, requirements: Iterable[str]) -> str:
    """The version or series that a wheel's label or its requirements fix; empty if they leave it open."""
    pins = (re.match(r"torch===?(\d+\.\d+[\da-z.]*?)(?:\.\*|\+[\w.]+)?(?:,|$)", line) for line in requirements)
    return max([own if own[:1].isdecimal() else "", *(pin[1] for pin in pins if pin)], key=len)


def torch_source(setup: Setup, catalog: Catalog, accelerator: str, platform: str, own: str, asked: list[str]) -> str:
    """An index's URL, or FROM_DEPENDENCY_INDEX. `own` is the wheel's torch, and `asked` are requirements."""
    if setup.torch_index:
        return setup.torch_index.replace("{accelerator}", accelerator).rstrip("/")
    if any("dev" in text for text in (own, *asked)):
        return f"{catalog.torch_index['nightly']}/{accelerator}"
    if platform == PYPI_PLATFORM and is_on_pypi(catalog, series_of(pinned_torch(own, asked)), accelerator):
        return FROM_DEPENDENCY_INDEX
    return f"{catalog.torch_index['release']}/{accelerator}"


def is_on_pypi(catalog: Catalog, series: str, accelerator: str) -> bool:
    return series in catalog.torch and catalog.torch[series].pypi == accelerator
