"""The torch wheels that the user has pointed pip or uv at."""

from pathlib import Path

import msgspec

from wheelyard.catalog.accelerator import Accelerator
from wheelyard.catalog.torchbuild import VERSION_FILE, TorchBuild
from wheelyard.config.indexes import Indexes
from wheelyard.errors import InputError
from wheelyard.linkage.othersystems import OtherTag
from wheelyard.linkage.policy import LinuxTag
from wheelyard.matrix.axes import Platform, Python
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.name import WheelName


class LocalTorch(msgspec.Struct, frozen=True):
    path: Path
    build: TorchBuild


def local_torches(python: Python, platform: Platform, indexes: Indexes) -> list[LocalTorch]:
    found = []
    for link in (Path(link) for link in indexes.find_links if "://" not in link):
        for path in sorted(link.glob("torch-*.whl"), reverse=True) if link.is_dir() else [link]:
            try:
                name = WheelName.of(path)
                if name.package == "torch" and _fits(name, python, platform):
                    accelerator = Accelerator.in_label(name.version.local) or _accelerator_inside(path)
                    found.append(LocalTorch(path, TorchBuild(name.version.public, accelerator)))
            except (InputError, KeyError):
                continue
    return found


def _fits(name: WheelName, python: Python, platform: Platform) -> bool:
    served = {Platform("linux", tag.machine) for tag in map(LinuxTag.parse, name.platform_tags) if tag}
    served |= {Platform(tag.system, tag.machine) for tag in OtherTag.all_in(name.platform_tags)}
    return bool({python.tag, "none"} & set(name.abi_tags)) and (platform in served or "any" in name.platform_tags)


def _accelerator_inside(path: Path) -> Accelerator:
    """PyPI's wheels carry no label."""
    with Wheel(path) as wheel:
        return TorchBuild.parse(wheel.contents(VERSION_FILE)).accelerator
