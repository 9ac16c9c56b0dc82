"""Repairs macOS wheels through delocate and Windows ones through delvewheel, without what torch provides."""

import os
import shutil
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from wheelyard import process
from wheelyard.catalog.libraries import known_libraries, matches
from wheelyard.errors import FaultError, InputError
from wheelyard.linkage.host import prepend
from wheelyard.linkage.othersystems import OtherInstalled, file_of, is_torch_library
from wheelyard.linkage.scan import Contents, scan
from wheelyard.repair.options import RepairOptions
from wheelyard.repair.plan import RepairPlan
from wheelyard.wheel import requirements
from wheelyard.wheel.archive import Wheel


def plan_other(wheel: Wheel, contents: Contents, options: RepairOptions) -> RepairPlan | None:
    """All but the vendoring, which the system's tool decides. None unless the wheel has such binaries."""
    installed = OtherInstalled.of(wheel, contents)
    if not installed.binaries:
        return None
    known, outside = known_libraries().other_systems, installed.outside_names
    links_torch = any(map(is_torch_library, outside))
    has_torch = links_torch or bool(requirements.mandatory(wheel.metadata, "torch"))
    supplied = (
        *known.drivers,
        *(known.with_torch + known.redistributable) * has_torch,
        *map(str.lower, options.exclude),
    )
    left = [name for name in outside if is_torch_library(name) or matches(name.lower(), supplied)]
    return RepairPlan(
        wheel.name.platform_tags,
        torch_specifier=options.torch_specifier if links_torch else None,
        left_outside=tuple(left),
        notes=tuple(f"{_tool(installed)} vendors {name}" for name in outside if name not in left),
    )


def _tool(installed: OtherInstalled) -> str:
    return "delvewheel" if installed.system == "windows" else "delocate"


def vendor_other(
    path: Path,
    folder: Path,
    options: RepairOptions,
    variables: Mapping[str, str] = os.environ,
) -> Path:
    """The wheel with its libraries, in `folder`; or the same path, if the tool has nothing to do."""
    with Wheel(path) as wheel:
        contents = scan(wheel).raise_if_unreadable()
        plan, installed = plan_other(wheel, contents, options), OtherInstalled.of(wheel, contents)
    if not plan or not _has_work(installed, plan, options):
        return path
    env, searched = dict(variables), [*map(Path, options.library_path)]
    if installed.system == "windows":
        command = _delvewheel(plan, options, searched)
    else:
        command = _delocate(plan)
        prepend(env, "DYLD_LIBRARY_PATH", *searched)
    try:
        process.run([sys.executable, "-m", *command, "--wheel-dir", folder, path.absolute()], env=env)
    except process.CommandError as error:
        cause = "".join(
            f"\n  {line}" for line in error.output.strip().splitlines() if not line.startswith((" ", "Traceback"))
        )
        raise FaultError(
            f"{path.name}: {_tool(installed)} failed:{cause[-2000:]}",
            "--ldpaths, or `repair.library-path`, names more folders.",
        ) from None
    return next(folder.glob("*.whl"))


def _has_work(installed: OtherInstalled, plan: RepairPlan, options: RepairOptions) -> bool:
    """Both tools recompress every member, so they run only if they will change something."""
    return bool(
        plan.notes or options.include or any(installed.too_new()) or any(map(installed.build_paths, installed.binaries))
    )


def _delvewheel(plan: RepairPlan, options: RepairOptions, searched: list[Path]) -> list[str]:
    known = known_libraries().other_systems
    torch = [name.removeprefix("lib").replace(".so", ".dll") for name in known_libraries().providers["torch"].libraries]
    # What a vendored library needs must stay out too.
    supplied = (*known.with_torch, *known.redistributable) if any(map(is_torch_library, plan.left_outside)) else ()
    lists = {
        "--exclude": [
            *plan.left_outside,
            *torch,
            *known.drivers,
            *options.exclude,
            *(g for g in supplied if ".dll" in g),
        ],
        "--include": [file_of(name, "windows") for name in options.include],
        "--add-path": [*map(str, searched), *(str(Path(n).parent) for n in options.include if Path(n).name != n)],
    }
    flags = [f"{flag}={os.pathsep.join(dict.fromkeys(values))}" for flag, values in lists.items() if values]
    return ["delvewheel", "repair", "--ignore-existing", "--analyze-existing", f"--lib-sdir={options.lib_sdir}", *flags]


def _delocate(plan: RepairPlan) -> list[str]:
    if not find_spec("delocate") or not all(map(shutil.which, ("otool", "install_name_tool", "codesign"))):
        raise InputError("repairing a macOS wheel needs delocate and Xcode's command-line tools", "Run it on a Mac.")
    # delocate must find a library before it can exclude it, and torch need not be installed here.
    flags = [*(f"--exclude=/{name}" for name in plan.left_outside), "--exclude=/torch/lib/"]
    flags += ["--ignore-missing-dependencies"] * bool(plan.left_outside)
    return ["delocate.cmd.delocate_wheel", *flags]
