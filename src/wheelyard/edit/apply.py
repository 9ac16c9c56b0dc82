"""Applies any number of edits to wheels, with one write each."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import msgspec

from wheelyard.edit.edits import Edits
from wheelyard.edit.members import change_members
from wheelyard.errors import InputError
from wheelyard.parallel import map_all
from wheelyard.wheel import requirements
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.draft import REUSE_FILE, Draft
from wheelyard.wheel.name import WheelName, normalize

# Up to this size, hashing everything takes less time than starting Python.
_ALWAYS_VERIFIED = 4 << 20


class Edited(msgspec.Struct, frozen=True):
    input: Path
    output: Path
    warnings: tuple[str, ...]


def edit_wheels(wheels: Iterable[Path | str], edits: Edits, wheel_dir: Path | str = "wheelhouse") -> list[Edited]:
    """Write an edited copy of each wheel. Its file name, METADATA, WHEEL, folders and RECORD all agree."""
    inputs = list({os.path.realpath(path): Path(path) for path in wheels}.values())
    _refuse_collisions(inputs, edits, Path(wheel_dir))
    return map_all(lambda path: _edit_wheel(path, edits, Path(wheel_dir)), inputs)


def _refuse_collisions(inputs: list[Path], edits: Edits, folder: Path) -> None:
    taken = {path.resolve(): path for path in inputs}
    for path in inputs if len(inputs) > 1 else []:
        output = (folder / str(edits.rename(WheelName.of(path)))).resolve()
        if (other := taken.setdefault(output, path)) is not path:
            raise InputError(f"{path} and {other} would both be {output.name}", "Edit them into different folders.")


def _edit_wheel(path: Path, edits: Edits, folder: Path) -> Edited:
    with Wheel(path) as wheel, ExitStack() as cleanup:
        draft = Draft(wheel)
        draft.name = edits.rename(draft.name)
        draft.version_is_chosen = edits.version is not None
        draft.trusts_record = not edits.verify and sum(m.size for m in wheel.entries) > _ALWAYS_VERIFIED
        change_members(draft, edits)
        only_version = Edits(version=edits.version, local=edits.local, build_tag=edits.build_tag, verify=edits.verify)
        draft.departs_from_build = edits != only_version
        if edits.local == "":
            # Without its label, a wheel is on its way to PyPI.
            draft.delete(f"{wheel.dist_info}/{REUSE_FILE}")
        _change_metadata(draft, edits)
        if edits.set_rpath or (edits.platform_tag is not None and not edits.force):
            from wheelyard.edit.binaries import change_binaries

            change_binaries(draft, edits, cleanup)
        return Edited(path, draft.write(folder), tuple(_warnings(draft, edits)))


def _change_metadata(draft: Draft, edits: Edits) -> None:
    metadata = draft.metadata
    if edits.name:
        metadata.set("Name", [edits.name])
    if edits.requires_python is not None:
        metadata.set(
            "Requires-Python", [requirements.checked_specifier(edits.requires_python)] * bool(edits.requires_python)
        )
    for unwanted in edits.remove_requires:
        if not requirements.remove(metadata, unwanted):
            raise InputError(
                f"{draft.source.path}: it does not require {unwanted}", "`wheelyard inspect` lists what it does."
            )
    for requirement in edits.add_requires:
        requirements.add(metadata, requirement)
    if torch := edits.nightly_torch:
        requirements.pin(metadata, "torch", f"=={torch}")


def _warnings(draft: Draft, edits: Edits) -> Iterable[str]:
    old_name = normalize(draft.source.name.project)
    for line in draft.metadata.all(requirements.FIELD):
        if edits.local == "" and requirements.has_label(line):
            yield f"the requirement `{line}` still has a label, and PyPI has no such version"
        if requirements.project_of(line) == old_name != normalize(draft.name.project):
            yield f"the requirement `{line}` still uses the old name"
