"""Is the wheel a sound archive that agrees with itself?"""

import stat
from collections.abc import Iterable, Iterator

from packaging.version import InvalidVersion, Version

from wheelyard.check.findings import Problem, rule
from wheelyard.check.subject import Subject, per_subject
from wheelyard.check.ziplayout import LayoutFault, directory_faults, layout_faults
from wheelyard.errors import listing
from wheelyard.wheel import record
from wheelyard.wheel.headers import Headers
from wheelyard.wheel.name import normalize

_REWRITE = "Rewrite the wheel with `wheelyard edit --verify`."
_STRONG_HASHES = ("sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s")


@per_subject
def _layout(subject: Subject) -> list[LayoutFault]:
    return list(layout_faults(subject.wheel))


def _grouped(faults: Iterable[tuple[str | None, str]], fix: str, lesser: bool = False) -> Iterator[Problem]:
    """One problem for each cause, however many members have it."""
    by_cause: dict[str, list[str | None]] = {}
    for member, cause in faults:
        by_cause.setdefault(cause, []).append(member)
    for cause, [first, *rest] in by_cause.items():
        yield Problem(first, cause + (f" (likewise {listing(map(str, rest), 3)})" if rest else ""), fix, lesser)


@rule("error")
def corrupt_archive(subject: Subject) -> Iterator[Problem]:
    """A member cannot be read, a path leaves the wheel, or the zip layout is one that uv refuses."""
    for member, error in subject.contents.unreadable.items():
        yield Problem(member, f"cannot be read: {error.cause}", error.fix)
    yield from _grouped(((fault.member, fault.cause) for fault in _layout(subject) if not fault.only_pypi), _REWRITE)


@rule("error")
def record_mismatch(subject: Subject) -> Iterator[Problem]:
    """RECORD has a wrong hash or size for a member, or leaves one out. A right hash in hexadecimal, or a row for a
    file that is not there, is a warning."""
    wheel = subject.wheel
    if not wheel.record:
        yield Problem(f"{wheel.dist_info}/RECORD", "is missing or unreadable", _REWRITE)
        return
    exempt = {f"{wheel.dist_info}/{file}" for file in ("RECORD", *record.SIGNATURES)}
    faults, in_hex = [], []
    for name, digest in sorted(subject.contents.digests.items()):
        listed, size = wheel.record.get(name, (None, ""))
        if listed and listed != digest and (algorithm := listed.partition("=")[0]) in _STRONG_HASHES:
            digest = record.digest(wheel.chunks(name), algorithm)
        if listed and len(listed) == len("sha256=") + 64 and listed == record.in_hex(digest):
            in_hex.append((name, "has its hash in RECORD in hexadecimal, not in base64"))
        elif name not in exempt and (
            (listed or "").rstrip("=") != digest or size not in ("", str(wheel.members[name].size))
        ):
            faults.append((name, "is not in RECORD" if listed is None else "does not match its hash or size in RECORD"))
    yield from _grouped(faults, _REWRITE)
    yield from _grouped(in_hex, _REWRITE, lesser=True)
    absent = sorted(wheel.record.keys() - wheel.members.keys())
    yield from _grouped(
        ((name, "is in RECORD, but is not a file in the wheel") for name in absent), _REWRITE, lesser=True
    )


@rule("error")
def identity_mismatch(subject: Subject) -> Iterator[Problem]:
    """The file name, METADATA and the .dist-info folder do not all have the same project and version. pip
    discards such a wheel when it comes from an index."""
    wheel, name = subject.wheel, subject.name
    folder_project, _, folder_version = wheel.dist_info.removesuffix(".dist-info").rpartition("-")
    places = {
        "METADATA": (wheel.metadata.get("Name"), wheel.metadata.get("Version")),
        wheel.dist_info: (folder_project, folder_version),
    }
    for place, (project, version) in places.items():
        if normalize(project) != normalize(name.project):
            yield Problem(
                None,
                f"the file name has the project {name.project}, but {place} has {project!r}",
                "Run `wheelyard edit --name`.",
            )
        if not _is_version(version, name.version):
            yield Problem(
                None,
                f"the file name has version {name.version}, but {place} has {version!r}",
                "Run `wheelyard edit --version`.",
            )
            return
    if others := sorted(top for top in wheel.top_folders if top.endswith(".dist-info") and top != wheel.dist_info):
        yield Problem(
            None, f"it has another .dist-info folder, {others[0]}, which pip refuses", "Run `wheelyard edit --delete`."
        )


def _is_version(text: str, version: Version) -> bool:
    try:
        return text == str(version) or Version(text) == version
    except InvalidVersion:
        return False


@rule("warning")
def tag_mismatch(subject: Subject) -> Iterator[Problem]:
    """The tags in WHEEL differ from the file name's. uv then installs the wheel again on every run."""
    stated = Headers(subject.wheel.info("WHEEL")).all("Tag")
    if set(stated) != set(subject.name.tags):
        message = f"has {listing(stated) or 'no tag'}, but the file name has {listing(subject.name.tags)}"
        yield Problem(f"{subject.wheel.dist_info}/WHEEL", message, _REWRITE)


@rule("warning")
def duplicate_library(subject: Subject) -> Iterator[Problem]:
    """One library is in the wheel under several names, as happens to a chain of links; or a member is a link,
    which installers write out as text. Two copies that both load keep separate state."""
    copies: dict[str, list[str]] = {}
    for member, _ in subject.carried():
        copies.setdefault(subject.contents.digests[member], []).append(member)
    fix = "Keep one copy, under the name that is loaded."
    yield from (Problem(first, f"is also there as {listing(rest)}", fix) for first, *rest in copies.values() if rest)
    links = (member.name for member in subject.wheel.members.values() if stat.S_ISLNK(member.mode))
    yield from _grouped(((name, "is a symbolic link") for name in links), fix)


@rule("error")
def lfs_pointer(subject: Subject) -> Iterator[Problem]:
    """A member is a Git LFS pointer, and not the file that it stands for."""
    pointers = ((name, "is a Git LFS pointer, not the file itself") for name in subject.contents.lfs_pointers)
    yield from _grouped(pointers, "Run `git lfs pull`, and build again.")


@rule("error")
def pypi(subject: Subject) -> Iterator[Problem]:
    """With `--for pypi`: PyPI would refuse the upload, for its zip layout, name, version, tags, metadata, entry
    points or size."""
    if subject.target.pypi:
        from wheelyard.check.pypi import refusals

        faults = [fault for fault in (*_layout(subject), *directory_faults(subject.wheel)) if fault.only_pypi]
        yield from _grouped(((fault.member, f"{fault.cause}, which PyPI refuses") for fault in faults), _REWRITE)
        yield from refusals(subject.wheel, bool(subject.settings.max_size))
        subject.cannot_verify(
            "what only PyPI knows: the project's quota, classifiers, and whether the release is under 14 days old"
        )
