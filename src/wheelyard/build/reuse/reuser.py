"""Records what each wheel was made from, and tries earlier wheels before building."""

import posixpath
import threading
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from wheelyard import manifest, process
from wheelyard.build.backend import Backend
from wheelyard.build.finish import give_version
from wheelyard.build.job import Job, Run
from wheelyard.build.reuse import earlier
from wheelyard.build.reuse.conditions import conditions, git_state, outside_inputs
from wheelyard.build.reuse.record import ReuseRecord, SourceFile, short_hash
from wheelyard.build.reuse.roles import assign_roles
from wheelyard.build.reuse.swap import NeedsBackend, Swap, plan_swap, rest_hash
from wheelyard.build.reuse.watch import Reads
from wheelyard.errors import InputError
from wheelyard.linkage.scan import Contents
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.draft import REUSE_FILE, Draft

Files = dict[str, SourceFile]


class Snapshot(msgspec.Struct, frozen=True):
    files: Files
    git_state: list[object]


class Reuser:
    def __init__(self, run: Run, is_on: bool, places: Sequence[str]) -> None:
        for place in places:
            if "://" not in place and not Path(place).exists():
                run.progress.note("reuse", f"{place} does not exist, so it holds no earlier wheel")
        self._run, self._is_on, self._places = run, is_on, places
        self._lock = threading.Lock()
        self._files: Files | None = None

    def _current_files(self) -> Files:
        with self._lock:
            if self._files is None:
                self._files = _measure(self._run.sources.root, self._run.sources.files)
            return self._files

    def snapshot(self, job: Job) -> Snapshot:
        """From the job's copy, before it builds: the user may go on editing the originals."""
        return Snapshot(_measure(job.source_copy, self._run.sources.files), git_state(job))

    def attempt(self, job: Job) -> tuple[Path | None, str]:
        """The finished wheel and how it was made, if an earlier one serves."""
        reasons = []
        # Which nightly is the newest shows only on installing it.
        is_possible = (
            self._is_on and not (job.variant.torch or "").endswith(".dev0") and job.settings.debug_info != "split"
        )
        for path in earlier.earlier_wheels(job, self._places) if is_possible else ():
            try:
                with Wheel(path) as wheel:
                    recorded = manifest.Manifest.parse(wheel.info(manifest.FILE), str(path))
                    if recorded.variant == job.variant.name and wheel.info(REUSE_FILE):
                        return self._edit(
                            job, wheel, recorded, msgspec.json.decode(wheel.info(REUSE_FILE), type=ReuseRecord)
                        )
            except NeedsBackend as reason:
                reasons.append(str(reason))
            except (InputError, FileNotFoundError, msgspec.DecodeError):
                continue
        if reasons:
            job.note(f"building, because {reasons[0]}")
        return None, "built"

    def _edit(self, job: Job, wheel: Wheel, recorded: manifest.Manifest, record: ReuseRecord) -> tuple[Path, str]:
        files, root = self._current_files(), self._run.sources.root
        swap = plan_swap(job, files, record, wheel)
        used = [name for name in files if short_hash(name) in record.inputs]
        now = conditions(job, used, record.requirements, record.outside, git_state(job) if record.uses_git else None)
        if changed := [name for name in {**now, **record.conditions} if now.get(name) != record.conditions.get(name)]:
            raise NeedsBackend(f"{changed[0]} changed")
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
        job.note(
            f"edited the earlier wheel: {count} Python file{'s' * (count != 1)} changed"
            if is_edited
            else "nothing changed"
        )
        return draft.write(job.folder / "finished"), "edited" if is_edited else "reused"

    def record(
        self,
        job: Job,
        draft: Draft,
        contents: Contents,
        before: Snapshot,
        reads: Reads,
        backend: Backend,
        vendored: list[Path],
    ) -> str:
        """Add the record to a wheel that the backend has just made, and return its key."""
        files = before.files
        roles = assign_roles(job, files, reads, draft.source, contents.digests)
        outside = outside_inputs(job, [*reads.outside, *map(str, vendored)])
        opened = reads.by_others | reads.by_python
        uses_git = any(".git" in name.split("/") for name in opened)
        requirements = sorted(backend.requirements)
        record = ReuseRecord(
            conditions=conditions(job, roles.inputs, requirements, outside, before.git_state if uses_git else None),
            requirements=[process.without_credentials(line) for line in requirements],
            outside=outside,
            uses_git=uses_git,
            own_version=str(draft.name.version),
            own_build_tag=draft.name.build,
            inputs={short_hash(name): files[name].state for name in roles.inputs},
            shipped={short_hash(name): member for name, member in roles.shipped.items()},
            unread={short_hash(name): short_hash(posixpath.dirname(name)) for name in roles.unread},
            rest=rest_hash(files, roles.rest),
            readme=short_hash(roles.readme) if roles.readme else "",
            listed=sorted(short_hash(folder) for folder in self._run.sources.folders if folder in opened),
        )
        if job.run.channel != "release":
            draft.put_info(REUSE_FILE, msgspec.json.encode(record, order="sorted"))
        return short_hash(sorted(record.conditions.items()), sorted(record.inputs.items()), record.rest)

    def keep(self, job: Job, finished: Path) -> None:
        if job.run.channel != "release" and job.variant.platform.system == "linux":
            earlier.keep(job, finished, manifest.of_wheel(finished).reuse_key)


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
