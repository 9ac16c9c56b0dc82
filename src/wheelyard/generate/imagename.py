"""Reads the names that PyTorch gives its images."""

import re

from wheelyard.catalog.components import known_components
from wheelyard.catalog.releases import Catalog, numbers
from wheelyard.config.model import ImageSettings
from wheelyard.errors import InputError

_BUILDER = re.compile(r"manylinux(?:2_28)?_?(aarch64|s390x)?-builder:(\w[\w.]*?)(?:-(aarch64|s390x))?")
_CI_WORD = re.compile(r"(cuda|cudnn|rocm|xpu|py|gcc|clang|glibc|cmake|ninja)-?(\d[\d.]*t?|n(?:-1)?\b)|[^-]+")
_PYTHON_PACKAGES = ("onnx", "triton")


def is_pytorch_name(name: str) -> bool:
    return name.startswith("pytorch-linux-") or bool(_BUILDER.fullmatch(name))


def parse_image_name(name: str, catalog: Catalog) -> ImageSettings:
    if builder := _BUILDER.fullmatch(name):
        machine = builder[1] or builder[3] or ""
        return ImageSettings(kind="builder", machine=machine, accelerator=builder[2], components=("pytorch",))
    return _parse_ci_name(name, catalog) if is_pytorch_name(name) else ImageSettings()


def _parse_ci_name(name: str, catalog: Catalog) -> ImageSettings:
    known = known_components()
    system = machine = accelerator = glibc = ""
    named: set[str] = set()
    pythons, components, requires = [], [], []
    for match in _CI_WORD.finditer(name.removeprefix("pytorch-linux-")):
        word, version = match[1] or match[0], match[2] or ""
        axis = "accelerator" if word in ("cuda", "rocm", "xpu") else "system" if word in known.systems else word
        if axis in named and word != "py":
            raise InputError(f"{name} names two {axis}s")
        named.add(axis)
        if word in ("cuda", "rocm"):
            accelerator = word + (_rocm(version, catalog) if word == "rocm" else version)
        elif word == "xpu":
            accelerator = word
            components += [f"oneapi {version}"] * bool(version)
        elif word == "py":
            pythons += [version] * (version != "3")
        elif word == "glibc":
            glibc = version
        elif word in known.systems:
            system = word
        elif word in ("aarch64", "s390x"):
            machine = word
        elif word in known.components:
            components.append(f"{word} {version}")
        elif word in _PYTHON_PACKAGES:
            requires.append(word)
        # Both compilers bring their sanitizers.
        elif word != "asan":
            options = ", ".join([*known.systems, *known.components, *_PYTHON_PACKAGES, "asan"])
            raise InputError(f"{name}: `{word}` is not known", f"A name may hold: {options}.")
    if not system:
        raise InputError(f"{name} names no system", f"Add one of {', '.join(known.systems)}.")
    if glibc not in ("", known.systems[system].glibc):
        raise InputError(f"{name}: {system} has glibc {known.systems[system].glibc}, not {glibc}")
    return ImageSettings(
        kind="ci",
        os=system,
        machine=machine,
        accelerator=accelerator,
        python=tuple(pythons),
        components=tuple(components),
        requires=tuple(requires),
    )


def _rocm(version: str, catalog: Catalog) -> str:
    """`n` is the newest, and `n-1` the one before."""
    names = {name for release in catalog.torch.values() for name in release.accelerators if name.startswith("rocm")}
    known = sorted((name.removeprefix("rocm") for name in names), key=numbers)
    return {"n": known[-1], "n-1": known[-2]}.get(version, version)
