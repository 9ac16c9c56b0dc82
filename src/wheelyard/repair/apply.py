"""Carries out a repair plan."""

import shutil
from pathlib import Path

import msgspec

from wheelyard.binary.elf import read_elf_file
from wheelyard.binary.patch import apply_edit
from wheelyard.errors import InputError
from wheelyard.files import scratch_dir
from wheelyard.linkage.othersystems import OtherInstalled
from wheelyard.linkage.scan import Contents, scan
from wheelyard.parallel import map_all
from wheelyard.repair import provenance
from wheelyard.repair.options import RepairOptions
from wheelyard.repair.othersystems import plan_other, vendor_other
from wheelyard.repair.plan import Change, RepairPlan, plan_repair
from wheelyard.wheel import requirements
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.deflating import DEFAULT_LEVEL
from wheelyard.wheel.draft import Draft

# Installers replace the first line by the environment's interpreter.
_LAUNCHER = """\
#!python
import os
import sys
import sysconfig

program = os.path.join(sysconfig.get_path("platlib"), {member!r})
os.execv(program, [program, *sys.argv[1:]])
"""


class Repaired(msgspec.Struct, frozen=True):
    input: Path
    output: Path
    plan: RepairPlan


def repair_wheel(
    wheel: Path | str,
    wheel_dir: Path | str = "wheelhouse",
    options: RepairOptions | None = None,
    *,
    dry_run: bool = False,
) -> Repaired:
    """Make a wheel find all its libraries on other machines, and tag it for the oldest that it runs on."""
    options = options or RepairOptions()
    with Wheel(Path(wheel)) as source:
        contents = scan(source).raise_if_unreadable()
        plan = plan_other(source, contents, options) or plan_repair(source, contents, options)
        draft = Draft(source)
        draft.departs_from_build = True
        if dry_run:
            name = msgspec.structs.replace(draft.name, platform_tags=plan.platform_tags)
            return Repaired(source.path, Path(wheel_dir, str(name)), plan)
        if not OtherInstalled.of(source, contents).binaries:
            return Repaired(
                source.path, write_repaired(draft, contents, plan, Path(wheel_dir), options.zip_level), plan
            )
    with scratch_dir() as scratch, Wheel(vendor_other(Path(wheel), scratch, options)) as vendored:
        plan, draft = msgspec.structs.replace(plan, platform_tags=vendored.name.platform_tags), Draft(vendored)
        if vendored.path != Path(wheel) and Path(wheel_dir, vendored.path.name).resolve() == Path(wheel).resolve():
            raise InputError(f"{wheel}: the result would replace its own input", "Choose another folder with -w.")
        return Repaired(Path(wheel), write_repaired(draft, Contents(), plan, Path(wheel_dir), options.zip_level), plan)


def write_repaired(
    draft: Draft, contents: Contents, plan: RepairPlan, folder: Path, zip_level: int = DEFAULT_LEVEL
) -> Path:
    """Apply the plan on top of whatever else the draft holds, and write the wheel once."""
    draft.digests = contents.digests
    draft.name = msgspec.structs.replace(draft.name, platform_tags=plan.platform_tags)
    if plan.torch_specifier:
        requirements.pin(draft.metadata, "torch", plan.torch_specifier)
    for requirement in plan.requirements:
        draft.metadata.add(requirements.FIELD, requirement)
    with scratch_dir() as scratch:

        def prepare(numbered: tuple[int, Change]) -> Path:
            return _changed_file(draft.source, contents, numbered[1], scratch / str(numbered[0]))

        for change, file in zip(plan.changes, map_all(prepare, enumerate(plan.changes)), strict=True):
            draft.put(change.member, file, executable=True)
            if change.moved_from:
                draft.put(change.moved_from, _LAUNCHER.format(member=change.member).encode())
        provenance.record(draft, {change.member: change.source for change in plan.changes if change.source})
        return draft.write(folder, zip_level)


def _changed_file(wheel: Wheel, contents: Contents, change: Change, file: Path) -> Path:
    if change.source and not change.edit:
        return change.source
    if change.source:
        shutil.copyfile(change.source, file)
        before = read_elf_file(file)
    else:
        member = change.moved_from or change.member
        wheel.extract(member, file)
        before = contents.binaries[member]
    apply_edit(file, before, change.edit, f"{wheel.path.name}: {change.member}")
    return file
