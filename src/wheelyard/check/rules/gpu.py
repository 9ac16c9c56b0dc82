"""Is there code for each GPU, and can the driver run it?"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import msgspec

from wheelyard.binary.demangle import demangled
from wheelyard.binary.gpucode import Fatbin, Image
from wheelyard.binary.kernels import kernel_names
from wheelyard.catalog.accelerator import CudaArch
from wheelyard.catalog.libraries import matches, original_name
from wheelyard.check.coverage import cuda_major_shown, usable_images
from wheelyard.check.findings import Problem, plural, rule
from wheelyard.check.subject import Subject, per_subject
from wheelyard.errors import listing

_LOOSE_GPU_CODE = (".cubin", ".fatbin", ".ptx", ".hsaco", ".co")


class _Unit(msgspec.Struct, frozen=True):
    code: Fatbin
    kernels: list[str] | None


class _Shortfall(msgspec.Struct, frozen=True):
    """The units of one binary that have no machine code for one GPU."""

    member: str
    gpu: str
    total: int
    uncovered: list[_Unit]
    by_ptx: list[tuple[_Unit, Image]]


def _gpus(subject: Subject) -> list[str]:
    wanted = subject.target.gpus or (() if subject.machine else subject.manifest.gpu_archs)
    archs = ((text, CudaArch.parse(text)) for text in wanted)
    return list(dict.fromkeys(f"{arch.major}.{arch.minor}" if arch else text for text, arch in archs))


@per_subject
def _shortfalls(subject: Subject) -> list[_Shortfall]:
    gpus, holders = _gpus(subject), list(subject.fatbins)
    if holders and not gpus:
        subject.cannot_verify("that its GPU code covers your GPUs; pass --gpu")
    found = [shortfall for member in holders if gpus for shortfall in _judge_binary(subject, member, gpus)]
    for gpu in gpus if holders else ():
        own = [shortfall for shortfall in found if shortfall.gpu == gpu]
        subject.gpu_coverage[gpu] = "not covered" if any(s.uncovered for s in own) else "PTX" if own else "native"
    return found


def _judge_binary(subject: Subject, member: str, gpus: list[str]) -> Iterator[_Shortfall]:
    units = subject.fatbins[member]
    file = original_name(posixpath.basename(member))
    if subject.libraries.is_gpu_library(file) or matches(file.lower(), subject.libraries.other_systems.with_torch):
        # NVIDIA's own libraries choose among their kernels at run time, so only the whole counts.
        units = (Fatbin("cuda", tuple(image for unit in units for image in unit.images)),)
    label = subject.accelerator
    toolkit = tuple(map(int, label.version.split("."))) if label and label.kind == "cuda" else ()
    best = {gpu: [next(iter(usable_images(unit, gpu, toolkit)), None) for unit in units] for gpu in gpus}
    doubtful = sorted(
        {i for images in best.values() for i, image in enumerate(images) if not image or image.kind == "ptx"}
    )
    if not doubtful:
        return
    with subject.files.open(member) as source:
        named = {index: _Unit(units[index], kernel_names(source, units[index])) for index in doubtful}
    # Linking adds a unit with no kernels, for whatever architectures were on that command line.
    judged = {index: unit for index, unit in named.items() if unit.kernels != [] and unit.code.images}
    for gpu, images in best.items():
        uncovered = [unit for index, unit in judged.items() if not images[index] and not _is_declared(subject, unit)]
        by_ptx = [(unit, image) for index, unit in judged.items() if (image := images[index]) and image.kind == "ptx"]
        if uncovered or by_ptx:
            yield _Shortfall(member, gpu, len(units), uncovered, by_ptx)


def _is_declared(subject: Subject, unit: _Unit) -> bool:
    globs = subject.settings.arch_specific
    names = [unit.code.source_name, *(unit.kernels or ())] if globs else []
    spellings = (
        text for name in filter(None, names) for text in (name, demangled(name), demangled(name).partition("(")[0])
    )
    return any(fnmatchcase(text, glob) for text in spellings for glob in globs)


def _named(units: Iterable[_Unit]) -> str:
    names = [name for unit in units for name in [unit.code.source_name, *(unit.kernels or ())] if name]
    # A template's arguments can fill a screen.
    short = (
        re.sub(r"([<(]).{60,}", r"\1...", demangled(name).replace("(anonymous namespace)::", "")) for name in names[:4]
    )
    shown = ", ".join(dict.fromkeys(short)) + f" and {len(names) - 4} more" * (len(names) > 4)
    return f": {shown}" if names else ""


@rule("error", "both")
def gpu_not_covered(subject: Subject) -> Iterator[Problem]:
    """A unit of GPU code has neither machine code nor PTX that a requested GPU can use, so its kernels fail with
    `no kernel image is available`. Each fatbin is judged alone. The GPUs are `--gpu`, or else the architectures
    that the wheel was built for."""
    for found in _shortfalls(subject):
        if found.uncovered:
            labels = dict.fromkeys(image.label for unit in found.uncovered for image in unit.code.images)
            yield Problem(
                found.member,
                f"has no code for GPU {found.gpu} in {len(found.uncovered)} of {plural(found.total, 'fatbin')} "
                f"(only {listing(labels, 12)}){_named(found.uncovered)}",
                f"Build with {found.gpu} in `gpu-archs`. If these kernels are never launched there, name them in "
                "`check.arch-specific`.",
                brief=f"it has no kernel image for GPU {found.gpu}",
            )


@rule("warning", "both")
def gpu_ptx_only(subject: Subject) -> Iterator[Problem]:
    """A requested GPU is served only by PTX, which the driver compiles at first use. That is slow, and needs a
    driver at least as new as the toolkit: it is an error if `--driver` is older."""
    driver = subject.target.driver
    for found in _shortfalls(subject):
        if not found.by_ptx:
            continue
        drivers = subject.catalog.drivers
        version = max((image.version for _, image in found.by_ptx), key=lambda text: [*map(int, text.split("."))])
        floor, newest = drivers.for_ptx(version), max(drivers.ptx.values())
        needs = f"driver {floor} or newer" if floor is not None else f"a driver newer than {newest}"
        too_old = driver is not None and driver < (newest + 1 if floor is None else floor)
        if driver and floor is None and not too_old:
            subject.cannot_verify(f"that driver {driver} can compile PTX {version}, which the catalog does not know")
        subject.gpu_coverage[found.gpu] = "not covered" if too_old else subject.gpu_coverage[found.gpu]
        yield Problem(
            found.member,
            f"serves GPU {found.gpu} only by PTX {version} in {len(found.by_ptx)} of {plural(found.total, 'fatbin')}, "
            f"which needs {needs}" + f", not {driver}" * too_old + _named(unit for unit, _ in found.by_ptx),
            f"Build with {found.gpu} in `gpu-archs`" + (", or upgrade the driver." if too_old else "."),
            brief=f"on GPU {found.gpu} it needs {needs}",
            severity="error" if too_old else None,
        )


@rule("error", "both")
def driver_too_old(subject: Subject) -> Iterator[Problem]:
    """The CUDA major version, or the compression of the GPU code, needs a newer driver than `--driver`."""
    if (driver := subject.target.driver) is None:
        return
    drivers = subject.catalog.drivers
    images = [i for units in subject.fatbins.values() for u in units if u.vendor == "cuda" for i in u.images]
    carried = subject.libraries.cuda_majors(name for _, name in subject.carried())
    majors = {
        *subject.cuda_majors,
        *carried,
        cuda_major_shown(images),
        subject.accelerator and subject.accelerator.cuda_major,
    }
    floors = [(drivers.cuda.get(str(major), 0), f"CUDA {major}") for major in majors if major]
    if images and not floors:
        subject.cannot_verify(f"that driver {driver} is new enough: nothing shows which CUDA built its GPU code")
    floors += [(drivers.zstd, "zstd-compressed GPU code")] * any(image.compression == "zstd" for image in images)
    if floors and driver < (floor := max(floors))[0]:
        message = f"it uses {floor[1]}, which needs driver {floor[0]} or newer, not {driver}"
        yield Problem(None, message, "Upgrade the driver, or use a build for an older CUDA.")


@rule("error", "both")
def no_gpu_code(subject: Subject) -> Iterator[Problem]:
    """The wheel has native code and a CUDA or ROCm label, and no code for such a GPU: the build probably looked
    for a GPU and found none."""
    label = subject.accelerator
    has_code = subject.installed.binaries or subject.others.binaries
    if not label or label.kind == "cpu" or not has_code or subject.settings.links_gpu_only:
        return
    if label.kind == "xpu":
        subject.cannot_verify("its XPU code")
        return
    vendor = "cuda" if label.kind == "cuda" else "hip"
    embedded = any(unit.vendor == vendor for units in subject.fatbins.values() for unit in units)
    if not embedded and not any(name.endswith(_LOOSE_GPU_CODE) for name in subject.files.names):
        fix = "Build it with FORCE_CUDA=1. If it only calls GPU libraries, set `check.links-gpu-only = true`."
        yield Problem(None, f"it is labelled {label}, and holds no GPU code", fix)
