"""Records what each wheel was made from, and tries earlier wheels before building."""

import posixpath
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from wheelyard import manifest
from wheelyard.build.finish import give_version
from wheelyard.build.job import Job, Run
from wheelyard.build.reuse import earlier
from wheelyard.build.reuse.conditions import (
    conditions,
    git_state,
    neighbours_state,
    project_identity,
    reads_build_version,
)
from wheelyard.build.reuse.record import ReuseRecord, SourceFile, short_hash
from wheelyard.build.reuse.roles import assign_roles
from wheelyard.build.reuse.swap import NeedsBackend, Swap, plan_swap, rest_hash
from wheelyard.build.reuse.watch import Watch
from wheelyard.errors import InputError
from wheelyard.linkage.scan import Contents
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.draft import REUSE_FILE, Draft

Files = dict[str, SourceFile]

TRUST = "that nothing changed but the project's files, config and toolchain: no variable, download, tool or date"
_CHANNELS = ("local", "nightly")


class Snapshot(msgspec.Struct, frozen=True):
    files: Files
    git_state: list[object]
    neighbours: str


class Reuser:
    def __init__(self, run: Run, choice: bool | None, places: Sequence[str]) -> None:
        """`choice` is the command line's, which wins over the config's."""
        self._run, self._places = run, places
        self._choice = True if choice is None and places else choice
        self._is_possible = run.channel in _CHANNELS and sys.platform == "linux"
        self._lock = threading.Lock()
        self._files: Files | None = None
        if self._choice and run.channel not in _CHANNELS:
            run.progress.note("reuse", f"the {run.channel} channel always runs the backend")
        for place in places:
            if "://" not in place and not Path(place).exists():
                run.progress.note("reuse", f"{place} does not exist, so it holds no earlier wheel")

    def _current_files(self) -> Files:
        with self._lock:
            if self._files is None:
                self._files = _measure(self._run.sources.root, self._run.sources.listing.files)
            return self._files

    def _can_be_reused(self, job: Job) -> bool:
        # Which nightly is the newest shows only on installing it.
        is_newest_nightly = (job.variant.torch or "").endswith(".dev0")
        return self._is_possible and not is_newest_nightly and job.settings.debug_info != "split"

    def snapshot(self, job: Job) -> Snapshot | None:
        """From the job's copy, before it builds: the user may go on editing the originals."""
        # What the build reached for unforeseen is not known to the next run before it builds.
        if not self._can_be_reused(job) or self._run.neighbours.grew:
            return None
        files = _measure(job.source_copy, self._run.sources.listing.files)
        return Snapshot(files, git_state(job), neighbours_state(job))

    def attempt(self, job: Job) -> tuple[Path | None, str]:
        """The finished wheel and how it was made, if an earlier one serves."""
        is_asked = job.settings.reuse if self._choice is None else self._choice
        if not is_asked or not self._can_be_reused(job):
            return None, "built"
        reasons = []
        for path in earlier.earlier_wheels(job, self._places):
            try:
                with Wheel(path) as wheel:
                    recorded = manifest.Manifest.parse(wheel.info(manifest.FILE), str(path))
                    record = msgspec.json.decode(wheel.info(REUSE_FILE), type=ReuseRecord)
                    if (recorded.variant, record.project) == (job.variant.name, project_identity(job)):
                        return self._edit(job, wheel, recorded, record)
            except NeedsBackend as reason:
                reasons.append(str(reason))
            except (InputError, FileNotFoundError, msgspec.DecodeError):
                continue
        if reasons:
            job.note(f"building, because {reasons[0]}")
        return None, "built"

    def _edit(self, job: Job, wheel: Wheel, recorded: manifest.Manifest, record: ReuseRecord) -> tuple[Path, str]:
        files, root = self._current_files(), self._run.sources.root
        git_read = git_state(job) if record.uses_git else None
        now = conditions(job, neighbours_state(job), git_read, embeds_version=record.embeds_version)
        if changed := [name for name in {**now, **record.conditions} if now.get(name) != record.conditions.get(name)]:
            raise NeedsBackend(f"{changed[0]} changed")
        swap = plan_swap(job, files, record, wheel)
        draft = Draft(wheel)
        draft.trusts_record = True
        for member in swap.delete:
            draft.delete(member)
        for member, name in swap.put.items():
            draft.put(member, (root / name).read_bytes())
        is_edited = bool(swap.put or swap.delete) | _swap_readme(draft, swap, root)
        give_version(job, draft, Version(record.own_version), record.own_build_tag)
        draft.put_info(
            REUSE_FILE, msgspec.json.encode(replace(record, shipped=swap.shipped, unread=swap.unread), order="sorted")
        )
        draft.put_info(manifest.FILE, bytes(replace(recorded, channel=job.run.channel)))
        count = len(swap.put) + len(swap.delete)
        done = f"edited the earlier wheel ({count} Python file{'s' * (count != 1)})" if is_edited else "reused a wheel"
        job.note(f"{done}, taking on trust {TRUST}")
        return draft.write(job.folder / "finished"), "edited" if is_edited else "reused"

    def record(self, job: Job, draft: Draft, contents: Contents, before: Snapshot, watch: Watch) -> str:
        """Add the record to a wheel that the backend has just made, and return its key."""
        files, reads = before.files, watch.reads()
        roles = assign_roles(job, files, reads, draft.source, contents.digests)
        opened = reads.by_others | reads.by_python
        uses_git = any(".git" in name.split("/") for name in opened)
        embeds_version = reads_build_version(job, roles.inputs)
        git_read = before.git_state if uses_git else None
        record = ReuseRecord(
            project=project_identity(job),
            conditions=conditions(job, before.neighbours, git_read, embeds_version=embeds_version),
            embeds_version=embeds_version,
            uses_git=uses_git,
            own_version=str(draft.name.version),
            own_build_tag=draft.name.build,
            inputs={short_hash(name): files[name].state for name in roles.inputs},
            shipped={short_hash(name): member for name, member in roles.shipped.items()},
            unread={short_hash(name): short_hash(posixpath.dirname(name)) for name in roles.unread},
            rest=rest_hash(files, roles.rest),
            readme=short_hash(roles.readme) if roles.readme else "",
            listed=sorted(short_hash(folder) for folder in self._run.sources.listing.folders if folder in opened),
        )
        draft.put_info(REUSE_FILE, msgspec.json.encode(record, order="sorted"))
        return short_hash(sorted(record.conditions.items()), sorted(record.inputs.items()), record.rest)

    def keep(self, job: Job, finished: Path) -> None:
        if key := manifest.of_wheel(finished).reuse_key:
            earlier.keep(job, finished, key)


def _measure(root: Path, names: list[str]) -> Files:
    # Threads only slow this down: most files are small, and each takes the GIL several times.
    return {name: SourceFile.of(root / name) for name in names}


def _swap_readme(draft: Draft, swap: Swap, root: Path) -> bool:
    text = b"\n" + (root / swap.readme).read_bytes() if swap.readme else draft.metadata.body
    if text == draft.metadata.body:
        return False
    # Backends differ in what they do to line endings, and to a text that has none at its end.
    if b"\r" in text or not text.endswith(b"\n") or not text.strip() or not draft.metadata.body.endswith(b"\n"):
        raise NeedsBackend(f"{swap.readme} changed")
    draft.metadata.body = text
    return True
