"""Turns the backend's wheel into the variant's: labelled, pinned, repaired and with a manifest, in one write."""

import os
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from wheelyard import manifest
from wheelyard.build.compile import Workshop
from wheelyard.build.job import Job
from wheelyard.linkage.debuginfo import save_debug_info
from wheelyard.linkage.host import split_path
from wheelyard.linkage.scan import Contents
from wheelyard.matrix.axes import Python
from wheelyard.matrix.values import manylinux_floor
from wheelyard.repair.apply import write_repaired
from wheelyard.repair.options import RepairOptions
from wheelyard.repair.othersystems import plan_other, vendor_other
from wheelyard.repair.plan import RepairPlan, plan_repair
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.draft import Draft
from wheelyard.wheel.name import WheelName


def _repair_options(job: Job, workshop: Workshop) -> RepairOptions:
    variant, settings, tools, torch = job.variant, job.settings.repair, job.tools, workshop.environment.torch()
    searched = (
        entry for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH") for entry in split_path(workshop.variables.get(name))
    )
    library_path = [
        *(job.project_copy / folder for folder in (*settings.library_path, *searched)),
        *(workshop.target or workshop.environment).site.glob("nvidia/*/lib"),
        *(tools.gcc.library_folders if tools.gcc else ()),
    ]
    floor = variant.manylinux
    return RepairOptions(
        plat=f"manylinux_{manylinux_floor(floor)}_{variant.platform.machine}" if floor else "auto",
        only_plat=bool(floor),
        allow_pure=True,
        strip=job.settings.debug_info != "keep",
        strip_program=str(tools.gcc.tools / "strip") if tools.gcc else None,
        exclude=settings.exclude,
        include=tuple(os.fspath(job.project_copy / name) if "/" in name else name for name in settings.include),
        library_path=tuple(map(os.fspath, library_path)),
        bundle_cuda=settings.bundle_cuda,
        cuda_major=variant.accelerator.cuda_major if variant.accelerator else None,
        torch_specifier=variant.torch_specifier(torch.version) if torch else None,
        providers=settings.providers,
    )


def vendor_for(job: Job, workshop: Workshop, built: Path) -> Path:
    """On Linux, vendoring is part of the one write."""
    if job.variant.platform.system == "linux":
        return built
    return vendor_other(built, job.folder / "vendored", _repair_options(job, workshop), workshop.variables)


def plan_for(job: Job, workshop: Workshop, wheel: Wheel, contents: Contents) -> RepairPlan:
    options = _repair_options(job, workshop)
    plan = plan_other(wheel, contents, options) or plan_repair(wheel, contents, options)
    for change in plan.changes:
        if change.source:
            job.note(f"vendored {change.source} as {change.member}")
    return plan


def finish(job: Job, workshop: Workshop, draft: Draft, contents: Contents, plan: RepairPlan, reuse_key: str) -> Path:
    variant, torch = job.variant, workshop.environment.torch()
    record = manifest.Manifest(
        variant=variant.name,
        channel=job.run.channel,
        accelerator=str(variant.accelerator) if variant.accelerator else None,
        torch=str(torch) if torch else None,
        torch_stable_abi=variant.stable_torch,
        toolchain=job.tools.versions,
        gpu_archs=variant.gpu_archs,
        reuse_key=reuse_key,
        excluded=job.settings.repair.exclude,
        providers=job.settings.repair.providers,
        check=job.settings.check,
    )
    draft.put_info(manifest.FILE, bytes(record))
    draft.name = _with_python_tags(job, draft.name)
    give_version(job, draft, draft.name.version, draft.name.build)
    finished = write_repaired(draft, contents, plan, job.folder / "finished")
    if job.settings.debug_info == "split" and contents.binaries:
        tools = f"{job.tools.gcc.tools}/" if job.tools.gcc else ""
        save_debug_info(draft.source, contents.binaries, finished.with_suffix(".debug.zip"), tools)
    return finished


def give_version(job: Job, draft: Draft, own: Version, own_build_tag: str) -> None:
    draft.name = replace(draft.name, version=job.version_for(own), build=job.run.build_tag or own_build_tag)


def _with_python_tags(job: Job, name: WheelName) -> WheelName:
    """The tags that the variant claims. `check` then holds the binaries to them."""
    variant = job.variant
    if name.platform_tags == ("any",):
        return name
    if variant.abi3:
        own = Python.parse(name.python_tags[0])
        if "abi3" in name.abi_tags and own and own > variant.abi3:
            raise job.failure(f"the backend built for the stable ABI of Python {own}", f"Set `abi3` to {own}.")
        return replace(name, python_tags=(variant.abi3.tag,), abi_tags=("abi3",))
    if variant.needs_own_python_tag and name.abi_tags != (variant.python.tag,):
        job.note(
            f"the wheel is tagged {name.python_tags[0]}-{name.abi_tags[0]}; with `abi3`, one build would serve all"
        )
        return replace(name, python_tags=(variant.python.tag.removesuffix("t"),), abi_tags=(variant.python.tag,))
    return name
