"""Can every Python that the tags claim import the extension modules?"""

import posixpath
import re
from collections.abc import Iterator

from wheelyard.catalog.datafile import read_data
from wheelyard.catalog.releases import NEWEST_RELEASED_PYTHON
from wheelyard.check.findings import Problem, rule
from wheelyard.check.subject import Subject
from wheelyard.errors import listing
from wheelyard.matrix.axes import Python

_SUFFIX = re.compile(r"\.(?:cpython-3(\d+t?)[md]?(?:-[\w-]+)?|(abi3t?))\.so")


def _minors(subject: Subject) -> list[int]:
    return [int(match[1]) for tag in subject.name.python_tags if (match := re.fullmatch(r"(?:cp|py)3(\d+)", tag))]


def _claimed(subject: Subject) -> list[str]:
    """Like `12` and `14t`."""
    if subject.machine:
        return [subject.machine.python.removeprefix("3.")]
    abis = subject.name.abi_tags
    if exact := [match[1] for abi in abis if (match := re.fullmatch(r"cp3(\d+t?)[md]?", abi))]:
        return exact
    if "none" in abis and subject.name.python_tags[0].startswith("cp"):
        return [str(minor) for minor in _minors(subject)]
    if not subject.name.python_tags[-1].startswith(("cp", "py")):
        return []
    floor = min(_minors(subject), default=9)
    threading = [""] * (abis != ("abi3t",)) + ["t"] * ("abi3t" in abis)
    return [f"{minor}{t}" for minor in range(floor, max(floor + 1, NEWEST_RELEASED_PYTHON) + 1) for t in threading]


def _is_allowed(subject: Subject, python: str) -> bool:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        specifier = SpecifierSet(subject.metadata.get("Requires-Python"))
    except InvalidSpecifier:
        return True
    return bool(subject.machine) or Python(int(python.rstrip("t"))).is_allowed_by(specifier)


@rule("error", "both")
def python_abi(subject: Subject) -> Iterator[Problem]:
    """An extension module has no file that some claimed Python can import: a version-specific module in an abi3
    wheel, or a free-threaded one under the other kind of tag. One copy for each Python is fine."""
    copies: dict[str, dict[str, str]] = {}
    for member in subject.installed.python_modules:
        folder, file = posixpath.split(member)
        stem = file.partition(".")[0]
        match = _SUFFIX.fullmatch(file, len(stem))
        copies.setdefault(f"{folder}/{stem}", {})[match[1] or match[2] if match else "any"] = member
    claimed = _claimed(subject)
    for kinds in copies.values():
        lacking = [
            python
            for python in claimed
            if not kinds.keys() & {"any", python, "abi3t", "" if python.endswith("t") else "abi3"}
            and _is_allowed(subject, python)
        ]
        if lacking:
            yield Problem(
                next(iter(kinds.values())),
                f"cannot be imported by Python {listing((f'3.{python}' for python in lacking), 8)}",
                "Tag the wheel for the Python that it was built with, or build the module for the limited API.",
            )


@rule("error")
def abi3_symbols(subject: Subject) -> Iterator[Problem]:
    """An abi3 wheel's module uses a symbol that is outside the stable ABI, or that joined it after the tag's
    Python. It is a warning if the older Pythons export it anyway, or if a dependency's library may."""
    if not {"abi3", "abi3t"} & set(subject.name.abi_tags) or not subject.installed.binaries:
        return
    import abi3info

    floor = min(_minors(subject), default=2)
    floor = next((minor for minor in range(floor, 99) if _is_allowed(subject, str(minor))), floor)
    tables = (abi3info.FUNCTIONS, abi3info.DATAS)
    since = {symbol.name: entry.added.minor for table in tables for symbol, entry in table.items()}
    libraries = {member: elf for member, elf in subject.installed.binaries.items() if elf.kind == "library"}
    unseen = {name for name in subject.outside_names if not subject.libraries.providers_of(name)}
    for member, elf in libraries.items():
        used = {s.name for s in elf.imports if s.name.startswith(("Py", "_Py")) and not s.weak}
        used = {name for name in used if since.get(name, 99) > floor and ".cpython-" not in member}
        used = {name for name in used if not any(other.defines(name) for other in libraries.values())}
        limit = f"-DPy_LIMITED_API=0x03{floor:02x}0000"
        if outside := sorted(used - since.keys()):
            message = f"uses {listing(outside)}, outside the stable ABI that the tag claims"
            may_be_theirs = any(name in unseen and not subject.libraries.is_driver(name) for name in elf.needed)
            yield Problem(member, message, f"Compile with {limit}, or build a wheel for each Python.", may_be_theirs)
        if newer := sorted(used & since.keys()):
            newest = max(since[name] for name in newer)
            early = read_data("cpython.toml")
            exported = {name for version, names in early.items() if int(version[2:]) <= max(floor, 7) for name in names}
            message = f"uses {listing(newer)}, stable only from Python 3.{newest}, and the tag claims 3.{floor}"
            yield Problem(member, message, f"Tag it cp3{newest}-abi3, or compile with {limit}.", exported >= {*newer})
