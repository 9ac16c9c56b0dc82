"""The one-line files that pin companion repositories."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.ci.repository import commit_of
from wheelyard.config.model import PinSettings
from wheelyard.config.project import Project
from wheelyard.errors import InputError, suggest
from wheelyard.files import cache_dir, locked, rewrite_file
from wheelyard.parallel import map_all
from wheelyard.support.git import git

_FOLDERS = (".github/ci_commit_pins", ".ci/docker/ci_commit_pins", "ci_commit_pins")
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class Pin(msgspec.Struct, frozen=True):
    name: str
    file: Path
    value: str
    """A commit, or the name of a branch or tag."""
    repository: str
    """Without credentials."""
    commit: str = ""
    """Once verified."""
    fault: str = ""
    earlier: str = ""
    """The value that an update replaced."""

    @property
    def is_commit(self) -> bool:
        return bool(_COMMIT.fullmatch(self.value))


def read_pins(project: Project, names: Sequence[str] = ()) -> list[Pin]:
    """Also those files that the config says nothing about."""
    tops = (project.root, project.repository)
    files = {
        file.stem: file
        for top in tops[::-1]
        for folder in _FOLDERS[::-1]
        for file in sorted((top / folder).glob("*.txt"))
    }
    for name, settings in project.config.pins.items():
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise project.mistake("pins", f"{name!r} is not a name", "Use letters, digits and hyphens.")
        usual = files.get(name, project.repository / _FOLDERS[0] / f"{name}.txt")
        files[name] = project.root / settings.file if settings.file else usual
    for name in (name for name in names if name not in files):
        raise InputError(f"there is no pin {name!r}", suggest(name, files))
    return [_read(project, name, files[name]) for name in names or sorted(files)]


def _read(project: Project, name: str, file: Path) -> Pin:
    words = file.read_text(encoding="utf-8-sig", errors="replace").split() if file.is_file() else []
    value = words[0].lower() if words and _COMMIT.fullmatch(words[0].lower()) else " ".join(words)
    settings, fault = project.config.pins.get(name), ""
    if len(words) != 1 or not re.fullmatch(r"\w[\w./+-]*", value, re.ASCII) or ".." in value:
        fault = "its file must hold one commit, branch or tag, in UTF-8" if file.is_file() else "its file is missing"
    return Pin(name, file, value, process.without_credentials(settings.repository) if settings else "", fault=fault)


def list_pins(project: Path | str = ".", names: Sequence[str] = (), *, config: Path | str | None = None) -> list[Pin]:
    return _required_pins(Project(project, config), names)


def _required_pins(project: Project, names: Sequence[str]) -> list[Pin]:
    if not (pins := read_pins(project, names)):
        raise InputError("the project has no pins", "Add `pins.NAME.repository` to the config.")
    return pins


def verify_pins(project: Path | str = ".", names: Sequence[str] = (), *, config: Path | str | None = None) -> list[Pin]:
    loaded = Project(project, config)
    return map_all(lambda pin: verified(loaded, pin), _required_pins(loaded, names))


def update_pins(
    project: Path | str = ".", names: Sequence[str] = (), *, config: Path | str | None = None, to: str = ""
) -> list[Pin]:
    """To the tip of each one's branch, or `to` a commit, branch or tag. One that holds a name is left unless named."""
    loaded = Project(project, config)
    if to and len(names) != 1:
        raise InputError("--to needs the name of one pin")

    def updated(pin: Pin) -> Pin:
        if not names and (not pin.repository or not (pin.is_commit or pin.fault)):
            return pin
        target = to or settings_of(loaded, pin).branch or "HEAD"
        found = verified(loaded, msgspec.structs.replace(pin, value=target, fault=""), may_be_short=True)
        if found.fault:
            raise InputError(f"{pin.name}: {target}: {found.fault}")
        return msgspec.structs.replace(found, value=found.commit, earlier=pin.value or "nothing")

    pins = map_all(updated, _required_pins(loaded, names))
    for pin in (pin for pin in pins if pin.earlier and pin.earlier != pin.value):
        write_pin(pin.file, pin.value)
    return pins


def write_pin(path: Path, value: str) -> None:
    rewrite_file(path, f"{value}\n".encode())


def settings_of(project: Project, pin: Pin) -> PinSettings:
    if pin.name not in project.config.pins:
        raise project.mistake(f"pins.{pin.name}.repository", "it is missing", f"Say where {pin.file.name} points.")
    return project.config.pins[pin.name]


def location_of(project: Project, pin: Pin) -> str:
    place = settings_of(project, pin).repository
    return place if ":" in place else str(project.root / place)


def verified(project: Project, pin: Pin, *, may_be_short: bool = False) -> Pin:
    """A host may serve any fork's commit under a repository's name, so a branch or tag of its own must hold it."""
    if pin.fault or not pin.repository:
        return msgspec.structs.replace(pin, fault=pin.fault or f"the config has no `pins.{pin.name}.repository`")
    location = location_of(project, pin)
    try:
        listed = git(project.root, "ls-remote", "--", location, "HEAD", "refs/heads/*", "refs/tags/*")
        tips = {name: commit for commit, _, name in (line.partition("\t") for line in listed.splitlines())}
        value = pin.value
        names = (f"refs/tags/{value}^{{}}", f"refs/tags/{value}", f"refs/heads/{value}", value)
        commit = next((tips[name] for name in names if name in tips), value if value in tips.values() else None)
        if not commit and (pin.is_commit or (may_be_short and re.fullmatch(r"[0-9a-f]{7,}", value))):
            commit = _in_history(location, value)
    except process.CommandError as error:
        raise InputError(f"{pin.name}: {pin.repository} cannot be read: {error.output.strip()}") from None
    lack = "no branch or tag holds that commit" if pin.is_commit else "there is no such branch or tag"
    return msgspec.structs.replace(pin, commit=commit or "", fault="" if commit else lack)


def _in_history(location: str, commit: str) -> str | None:
    mirror = cache_dir("pins", hashlib.sha256(location.encode()).hexdigest()[:16])
    # The address goes in variables, because git would write it and its credentials into the mirror's config.
    settings = {"url": location, "promisor": "true", "partialclonefilter": "tree:0"}
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": f"remote.origin.{key}", f"GIT_CONFIG_VALUE_{number}": value}
    with locked(mirror):
        git(mirror, "init", "--quiet", "--bare", ".")
        specs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        git(mirror, "fetch", "--quiet", "--prune", "--no-write-fetch-head", "origin", *specs, more=variables)
        found = commit_of(mirror, commit)
        return found if found and git(mirror, "for-each-ref", "--count=1", "--contains", found) else None
