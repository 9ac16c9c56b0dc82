"""Does the wheel fit the torch that it asks for, and the one that is there?"""

import re
from collections.abc import Iterator
from typing import Literal

from wheelyard.binary.demangle import demangled
from wheelyard.catalog.libraries import original_name
from wheelyard.catalog.releases import series_of
from wheelyard.check.findings import Problem, rule
from wheelyard.check.subject import Subject, per_subject
from wheelyard.errors import InputError, listing
from wheelyard.wheel import requirements

Abi = Literal["stable", "cxx11", "pre-cxx11", "libc++", "c++"]

TORCH_SYMBOL = re.compile(r"_Z[A-Z]{0,5}(3c10|2at|5torch|6caffe2|4c10d)|aoti_torch_|torch_|THP|_Z\d+THP")

_REBUILD = "Build it again with `wheelyard build`."
_LENGTH = re.compile(r"\d+")


@per_subject
def torch_imports(subject: Subject) -> dict[str, dict[Abi, list[str]]]:
    """For each binary that links torch, the symbols that it takes from there, by the ABI that they show."""
    found: dict[str, dict[Abi, list[str]]] = {}
    for member, elf in subject.installed.binaries.items() if subject.links_torch else ():
        for symbol in elf.imports:
            if not symbol.weak and TORCH_SYMBOL.match(symbol.name):
                found.setdefault(member, {}).setdefault(_abi_of(symbol.name), []).append(symbol.name)
    return found


def torch_abi(subject: Subject) -> Abi | None:
    """The most demanding that any binary shows; `c++` if they use no standard string."""
    shown = {abi for by_abi in torch_imports(subject).values() for abi in by_abi}
    order: tuple[Abi, ...] = ("libc++", "pre-cxx11", "cxx11", "c++", "stable")
    return next((abi for abi in order if abi in shown), None)


def _abi_of(symbol: str) -> Abi:
    if symbol.startswith(("aoti_torch_", "torch_")):
        return "stable"
    if "St3__1" in symbol:
        return "libc++"
    if "St7__cxx11" in symbol or "B5cxx11" in symbol:
        return "cxx11"
    return "pre-cxx11" if "Ss" in symbol and "Ss" in _without_identifiers(symbol) else "c++"


def _without_identifiers(symbol: str) -> str:
    """`Ss` means the old std::string only outside the length-prefixed names."""
    rest, position = "", 0
    while match := _LENGTH.search(symbol, position):
        is_reference = symbol[match.end() : match.end() + 1] == "_" and symbol[match.start() - 1] in "ST"
        rest += symbol[position : match.start()] + " "
        position = match.end() + (0 if is_reference else int(match[0][:6]))
    return rest + symbol[position:]


def _admits(subject: Subject, version: str) -> bool:
    try:
        specifiers = [requirements.parse(line).specifier for line in subject.requirements_on("torch")]
    except InputError:
        return True
    spellings = (version, version.partition("+")[0])
    return all(any(specifier.contains(text, prereleases=True) for text in spellings) for specifier in specifiers)


def _built_for(subject: Subject) -> str | None:
    """The version, or the series, that the manifest or the label states."""
    label = re.search(r"(?:torch|pt)\.?(\d)\.?(\d\d?)", subject.name.version.local or "")
    return subject.manifest.torch or (label and f"{label[1]}.{label[2]}") or None


def admitted_releases(subject: Subject) -> list[str]:
    """The known versions of torch that fit its label and its requirement, oldest first."""
    built = _built_for(subject)
    return [
        v for v in subject.catalog.released if _admits(subject, v) and (not built or series_of(built) == series_of(v))
    ]


@rule("error", "both")
def torch_mismatch(subject: Subject) -> Iterator[Problem]:
    """The torch at hand is another version or accelerator than the wheel was built for. With `check --against`
    a version alone is a warning, because the symbols say more."""
    torch = subject.surroundings.torch
    if not subject.has_torch or not torch:
        if subject.machine and subject.links_torch:
            yield Problem(None, "torch is not installed", "Install the torch that it was built against.")
        return
    there = "is installed" if subject.machine else "is what it is checked against"
    built = _built_for(subject) if torch_abi(subject) != "stable" else None
    if not _admits(subject, str(torch)) or (built and series_of(built) != series_of(torch.version)):
        wanted = listing(subject.requirements_on("torch"))
        exact = re.search(r"==\s*(\d+\.\d+)", wanted)
        built = series_of(built) if built else exact and exact[1]
        is_other_series = built and built != series_of(torch.version)
        claim = f"built for torch {built}" if is_other_series else f"requires {wanted}"
        fitting = f"torch {built}" if is_other_series else wanted
        fix = f"Install {fitting}, or a build of this package for torch {torch.version}."
        yield Problem(None, f"{claim}, but {torch.version} {there}", fix, not subject.machine)
    ours, theirs = subject.accelerator, torch.accelerator
    if (
        subject.links_torch
        and ours
        and ours.kind != "cpu"
        and (ours.kind, ours.cuda_major) != (theirs.kind, theirs.cuda_major)
    ):
        yield Problem(None, f"built for {ours}, but torch's {theirs} build {there}", f"Install torch's {ours} build.")


@rule("warning")
def torch_pin(subject: Subject) -> Iterator[Problem]:
    """The wheel links torch, and its requirement on torch is missing or admits versions with another ABI. On
    the stable ABI a floor is enough. It is an error if the requirement excludes the torch that it was built for."""
    if not subject.links_torch:
        return
    lines, built = subject.requirements_on("torch"), _built_for(subject)
    fix = "Pin it with `wheelyard repair --torch VERSION`, or build with `wheelyard build`."
    # Without the symbols, only a floor that is missing is surely wrong.
    is_unknown = bool(subject.others.binaries) and not (
        subject.manifest.torch and not subject.manifest.torch_stable_abi
    )
    is_stable = torch_abi(subject) == "stable" or is_unknown
    if not lines:
        yield Problem(None, "it links torch, and does not require it", fix)
    elif built and not any(
        _admits(subject, version) for version in [built, *(f"{built}.{n}" for n in range(9) if built.count(".") == 1)]
    ):
        yield Problem(None, f"it was built for torch {built}, and requires {listing(lines)}", fix, severity="error")
    elif not any(
        re.search(r"[>=~]=|>" if is_stable else r"==\s*\d+\.\d+(?!\.?\*)", line.partition(";")[0]) for line in lines
    ):
        needs = "a floor" if is_stable else "an exact pin"
        yield Problem(
            None,
            f"it requires `{lines[0]}`, and its use of torch's {'stable' if is_stable else 'C++'} ABI needs {needs}",
            fix,
        )


@rule("error", "both")
def torch_abi_mismatch(subject: Subject) -> Iterator[Problem]:
    """A binary calls torch with libc++'s types, or with the C++ string ABI that its torch does not use, or that
    its label denies; or it claims torch's stable ABI and calls the C++ one."""
    label = re.search(r"abi\.?(true|false)", subject.name.version.local or "")
    for member, by_abi in torch_imports(subject).items():
        if "libc++" in by_abi:
            message = f"was built with libc++, and torch with libstdc++: {demangled(by_abi['libc++'][0])}"
            yield Problem(
                member, message, "Build with g++, or pass -stdlib=libstdc++.", brief="it was built with libc++"
            )
        for abi, name in _STRING_ABIS.items():
            if abi in by_abi and (clash := _string_abi_clash(subject, abi == "pre-cxx11", label and label[1])):
                yield Problem(member, f"uses the {name} C++ string ABI, but {clash}", _REBUILD)
        unstable = [name for abi, names in by_abi.items() if abi != "stable" for name in names]
        if subject.manifest.torch_stable_abi and unstable:
            message = f"claims torch's stable ABI, and uses {listing(unstable, 3, demangled)}"
            yield Problem(
                member, message, "Use only torch/csrc/stable and torch/headeronly, or drop `torch-stable-abi`."
            )


_STRING_ABIS: dict[Abi, str] = {
    "pre-cxx11": "old (_GLIBCXX_USE_CXX11_ABI=0)",
    "cxx11": "new (_GLIBCXX_USE_CXX11_ABI=1)",
}


def _string_abi_clash(subject: Subject, is_old: bool, label: str | None) -> str | None:
    if label and is_old != (label == "false"):
        return "its label says otherwise"
    if subject.surroundings.torch_libraries:
        return None
    versions = admitted_releases(subject)
    # Installers take the newest that they may.
    release = subject.catalog.release_of(versions[-1]) if versions else None
    if release and is_old != (str(subject.accelerator or release.pypi) in release.old_string_abi):
        return f"torch {versions[-1]}, which it admits, uses the other"
    return None


@rule("error", "both")
def cuda_major(subject: Subject) -> Iterator[Problem]:
    """The CUDA libraries that the wheel links belong to another major version than its label, or it links any
    under a CPU label."""
    label = subject.accelerator
    for member, elf in subject.installed.binaries.items() if label else ():
        for name in elf.needed:
            majors = subject.libraries.cuda_majors([original_name(name)]) if name.startswith(("libcu", "libn")) else ()
            if label and majors and label.cuda_major not in majors:
                message = f"links {name} of CUDA {min(majors)}, but the label is {label}"
                yield Problem(member, message, "Build with the toolkit that the label names, or correct the label.")
                break
