"""Writes a project's spec, its patches and its `sources` file."""

import re
import tarfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import Version

from wheelyard.build.source.patches import find_patches, patch_text
from wheelyard.config.project import Project
from wheelyard.errors import InputError, listing
from wheelyard.generate.output import Changes, Generated, apply_changes, plan_changes
from wheelyard.rpm import sources, text
from wheelyard.rpm.spec import package_name, render_spec
from wheelyard.wheel.facts import ProjectFacts
from wheelyard.wheel.headers import Headers
from wheelyard.wheel.name import parse_version

_ARCHIVE = re.compile(r"\.(tar(\.\w+)?|tgz|zip|crate|whl)$")
_VERSION = re.compile(r"[-_]v?\d[\w.+!~^-]*?(?=\.(tar|tgz|zip|crate|whl))")
_HOW = "`wheelyard build --sdist` makes the project's; --source names a file or folder."


def generate_rpm(
    project: Path | str = ".",
    *,
    config: Path | str | None = None,
    archives: Sequence[Path | str] = (),
    check: bool = False,
    force: bool = False,
) -> Generated:
    """`archives` are source archives, or folders of them, beside `wheelhouse`, `dist` and the spec's own folder."""
    loaded = Project(project, config)
    settings, given = loaded.config.rpm, [Path(place).resolve(strict=True) for place in archives]
    spec = loaded.root / (settings.spec or f"rpm/{package_name(loaded)}.spec")
    places = [*given, spec.parent, Path("wheelhouse"), loaded.root / "wheelhouse", loaded.root / "dist"]
    own, version, archive = _own_archive(loaded, places)
    facts = _facts(loaded, archive)
    if settings.spec:
        from wheelyard.rpm.maintained import updated_spec

        new, names = updated_spec(spec, text.rpm_version(version), settings.packager or facts.author)
        old = spec.read_bytes().decode("utf-8-sig", "surrogateescape")
        new = new.replace("\n", "\r\n") if "\r\n" in old else new
        files = [spec]
        changes: Changes = {} if new == old else {spec: (old, new)}
    else:
        names = [own]
        patches = {
            spec.with_name(
                f"{number:04}-" + re.sub(r"^\d+-|[^\w.+-]", "", patch.stem, flags=re.ASCII) + ".patch"
            ): patch_text(patch)
            for number, patch in enumerate(find_patches(loaded, loaded.config.patches), 1)
        }
        bodies = {path: data.decode(errors="surrogateescape") for path, data in patches.items()}
        bodies[spec] = render_spec(loaded, facts, version, names[0], [path.name for path in patches], spec)
        earlier = [*spec.parent.glob("*.patch"), *spec.parent.glob("*.spec")]
        files, changes = list(bodies), plan_changes("rpm", bodies, earlier, check=check, force=force)
    listed = spec.with_name("sources")
    known = sources.read_sums(listed)
    sums, unseen = _sums(known, names, places)
    sums |= {name: digest for name, digest in known.items() if not _is_outdated(name, sums)}
    if sums and sums != known:
        changes[listed] = (sources.render_sums(known), sources.render_sums(sums))
    if unseen and ((check and sums) or (settings.spec and not sums.keys() >= set(unseen))):
        raise InputError(f"{unseen[0]} is not at hand, so its sum cannot be {'verified' if check else 'taken'}", _HOW)
    result = apply_changes(loaded.root, [*files, *[listed] * bool(sums)], changes, check=check)
    warnings = [f"`sources` lacks {name}. {_HOW}" for name in unseen if name not in sums]
    warnings += ["the licence is not known; set `rpm.license`"] * (
        not (settings.spec or settings.license or facts.license)
    )
    return msgspec.structs.replace(result, warnings=warnings)


def _is_outdated(name: str, current: Iterable[str]) -> bool:
    """Whether it is some version of one of the spec's archives. Any other line of `sources` is someone's own."""
    return _VERSION.sub("", name) in {_VERSION.sub("", other) for other in current}


def _own_archive(project: Project, places: list[Path]) -> tuple[str, Version, Path | None]:
    """The source archive's name and version, and the archive if it is at hand."""
    found: dict[Version, Path] = {}
    for path in (file for place in places for file in (sorted(place.glob("*.tar.gz")) if place.is_dir() else [place])):
        with suppress(InvalidSdistFilename):
            name, version = parse_sdist_filename(path.name)
            if project.stated_name in (None, name) and path.is_file():
                found.setdefault(version, path)
    named = [version for version, path in found.items() if path in places] or list(found)
    if not project.stated_version and len(named) != 1:
        problem = f"there are archives of {listing(map(str, named))}" if named else "only the backend knows the version"
        raise InputError(f"{project.root}: {problem}", _HOW)
    version = parse_version(project.stated_version or str(named[0]), str(project.root))
    archive = found.get(version)
    return archive.name if archive else f"{project.name.replace('-', '_')}-{version}.tar.gz", version, archive


def _facts(project: Project, archive: Path | None) -> ProjectFacts:
    table = project.table("project")
    is_static = table and not {"description", "license", "urls", "authors", "maintainers"} & {*table.get("dynamic", ())}
    if is_static or not archive:
        return ProjectFacts.of_pyproject(project.name, table)
    with tarfile.open(archive) as packed:
        info = next((packed.extractfile(m) for m in packed if m.name.partition("/")[2] == "PKG-INFO"), None)
        return ProjectFacts.of_metadata(Headers(info.read() if info else b""))


def _sums(known: dict[str, str], names: list[str], places: list[Path]) -> tuple[dict[str, str], list[str]]:
    """An archive that is not at hand keeps the sum that it has. Also returns the names of those."""
    sums, unseen = {}, []
    for name in (name for name in names if name in known or _ARCHIVE.search(name)):
        if not (digest := sources.measure(name, places)):
            unseen.append(name)
        if digest := digest or known.get(name):
            sums[name] = digest
    return sums, unseen
