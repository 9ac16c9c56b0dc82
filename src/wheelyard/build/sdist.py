"""A source archive that is the same on every machine, holds the submodules, and is proven by building from it."""

import gzip
import os
import re
import tarfile
from functools import partial
from pathlib import Path

import msgspec

from wheelyard.build.cache import using_cache
from wheelyard.build.compile import Workshop
from wheelyard.build.job import Job, run_job
from wheelyard.build.pipeline import Built
from wheelyard.build.schedule import BuildFailed, BuildOptions, build_wheels, start_run, variants_for_here
from wheelyard.build.tools import gather_tools
from wheelyard.config.project import Project
from wheelyard.config.sources import Sources
from wheelyard.errors import FaultError, InputError
from wheelyard.files import atomic_write, copy_whole, scratch_dir, source_date
from wheelyard.progress import SILENT, Progress
from wheelyard.support.git import git, index_entries
from wheelyard.tarballs import unpack_tar

# A day into 1980, the first year that a wheel made from it can hold.
_USUAL_TIME = 315619200
# They hold or follow this archive's hash.
_RPM_FILES = re.compile(r"rpm/(sources|[^/]+\.(spec|patch))")


def build_sdist(
    project: Path | str = ".",
    wheel_dir: Path | str = "wheelhouse",
    options: BuildOptions | None = None,
    *,
    progress: Progress = SILENT,
) -> tuple[Path, list[Built]]:
    """The archive, and the wheels that were built from it. It is kept only if all of them pass."""
    options = options or BuildOptions()
    if options.shard:
        raise InputError("--sdist cannot go with --shard, which makes no wheel to prove the archive by")
    loaded = Project(project, options.config)
    loaded.require_build_files()
    variant, run = variants_for_here(loaded, options, SILENT)[0], start_run(loaded, Path(wheel_dir), options, progress)
    tracked = _tracked_files(run.sources)
    with using_cache(progress), scratch_dir() as scratch:
        tools = gather_tools(loaded, variant, run.sources, progress)
        archive = run_job(run, variant, tools, partial(_pack, tracked=tracked, folder=scratch))
        unpack_tar(archive, scratch)
        config = loaded.config_file.resolve() if loaded.config_file.is_file() else None
        try:
            proof = msgspec.structs.replace(options, config=config, reuse=False)
            built = build_wheels(scratch / archive.name.removesuffix(".tar.gz"), wheel_dir, proof, progress=progress)
        except BuildFailed as failed:
            for error in failed.failures.values():
                error.fix += (
                    f"\nThis was a build from {archive.name}, which holds what git tracks and the backend packs."
                )
            raise
        return copy_whole(archive, Path(wheel_dir, archive.name)), built


def _pack(job: Job, tracked: list[str], folder: Path) -> Path:
    with job.step("Packing the sources"):
        job.copy_project()
        return _normalised(job, Workshop(job, patched=False).build_sdist(), tracked, folder)


def _tracked_files(sources: Sources) -> list[str]:
    """Relative to the project, with those of submodules, and without those marked `export-ignore`."""
    prefix, found = f"{sources.project.as_posix()}/".removeprefix("./"), []
    submodules = set()
    for checkout in sources.listing.checkouts:
        if checkout.parts and checkout.as_posix() not in submodules:
            continue
        folder, inside = sources.root / checkout, f"{checkout.as_posix()}/".removeprefix("./")
        entries = index_entries(folder)
        for name, (mode, _) in entries.items():
            if mode == "160000" and (inside + name).startswith(prefix) and not (folder / name / ".git").exists():
                raise InputError(
                    f"the submodule {inside}{name} is not checked out", "Run `git submodule update --init --recursive`."
                )
        submodules |= {inside + name for name, (mode, _) in entries.items() if mode == "160000"}
        ignored = _export_ignored(folder, list(entries))
        found += [inside + name for name in entries if name not in ignored]
    return [name.removeprefix(prefix) for name in set(found) & set(sources.listing.files) if name.startswith(prefix)]


def _export_ignored(folder: Path, names: list[str]) -> set[str]:
    """git gives the attribute to a folder, and not to the files in it."""
    above = {name: [name[: at + 1] for at, letter in enumerate(name) if letter == "/"] for name in names}
    with scratch_dir() as scratch:
        asked = {*names, *(parent for parents in above.values() for parent in parents)}
        (scratch / "names").write_bytes(os.fsencode("\0".join(asked)))
        answers = git(folder, "check-attr", "--stdin", "-z", "export-ignore", stdin=scratch / "names").split("\0")
    marked = {name for name, value in zip(answers[::3], answers[2::3], strict=False) if value == "set"}
    return {name for name in names if marked.intersection([name, *above[name]])}


def _normalised(job: Job, original: Path, tracked: list[str], folder: Path) -> Path:
    top, stamp = original.name.removesuffix(".tar.gz"), max(source_date() or 0, _USUAL_TIME)
    unpack_tar(original, job.folder / "sdist")
    unpacked = job.folder / "sdist" / top
    files = {name: job.project.root / name for name in tracked}
    files |= {p.relative_to(unpacked).as_posix(): p for p in unpacked.rglob("*") if p.is_file() or p.is_symlink()}
    with (
        atomic_write(folder / original.name) as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as archive,
    ):
        for name, path in sorted(files.items()):
            if not _RPM_FILES.fullmatch(name) and not any(parent.as_posix() in files for parent in Path(name).parents):
                _add(archive, f"{top}/{name}", path, stamp, job.project.root)
    return folder / original.name


def _add(archive: tarfile.TarFile, name: str, path: Path, stamp: int, root: Path) -> None:
    entry = tarfile.TarInfo(name)
    entry.mtime = stamp
    if path.is_symlink() and path.resolve().is_relative_to(root):
        entry.type, entry.linkname = tarfile.SYMTYPE, Path(os.path.relpath(path.resolve(), path.parent)).as_posix()
        archive.addfile(entry)
    elif path.is_file() and (not path.is_symlink() or not path.is_relative_to(root) or _is_in_repository(path)):
        entry.mode, entry.size = 0o755 if path.stat().st_mode & 0o100 else 0o644, path.stat().st_size
        with path.open("rb") as file:
            archive.addfile(entry, file)
    else:
        raise FaultError(
            f"{path} links to something that the archive cannot hold", "Mark it `export-ignore` in .gitattributes."
        )


def _is_in_repository(link: Path) -> bool:
    return any((parent / ".git").exists() and link.resolve().is_relative_to(parent) for parent in link.parents)
