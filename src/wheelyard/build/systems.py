"""What a build needs on macOS and on Windows."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from wheelyard import process
from wheelyard.errors import InputError
from wheelyard.files import scratch_dir
from wheelyard.matrix.variant import Variant

# What torch's own libraries need, and the first macOS for arm64.
_MACOS_WITH_TORCH, _MACOS = "14.0", "11.0"
_COMPONENTS = {"amd64": "x86.x64", "arm64": "ARM64"}
_INSTALL = "Install Visual Studio's C++ build tools, or start from its developer prompt."


def macos_variables(variant: Variant, variables: Mapping[str, str]) -> dict[str, str]:
    usual = _MACOS_WITH_TORCH if variant.torch else _MACOS
    target = variant.settings.macos or variables.get("MACOSX_DEPLOYMENT_TARGET") or usual
    if not re.fullmatch(r"\d\d(\.\d+){0,2}", target):
        raise InputError(f"{target!r} is not a version of macOS", "Write one like 14.0.")
    major, minor, *_ = [*target.split("."), "0"]
    machine = variant.platform.machine
    return {
        "MACOSX_DEPLOYMENT_TARGET": f"{major}.{minor}",
        "ARCHFLAGS": f"-arch {machine}",
        # Otherwise the tag is that of the interpreter, which may be universal2.
        "_PYTHON_HOST_PLATFORM": f"macosx-{major}.{minor if int(major) < 11 else 0}-{machine}",
    }


def msvc_variables(variant: Variant, variables: Mapping[str, str], *, is_needed: bool) -> dict[str, str]:
    """What vcvarsall.bat of the newest Visual Studio adds. Nothing, where a compiler has been chosen already."""
    ready = {"DISTUTILS_USE_SDK": "1"}
    if "VCTOOLSINSTALLDIR" in variables or "CC" in variables:
        return ready if "VCTOOLSINSTALLDIR" in variables else {}
    machine = variant.platform.machine
    finder = Path(variables.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio/Installer/vswhere.exe")
    wanted = ["-requires", f"Microsoft.VisualStudio.Component.VC.Tools.{_COMPONENTS[machine]}"]
    question = ["-latest", "-products", "*", *wanted, "-property", "installationPath", "-utf8"]
    home = process.run([finder, *question]).strip() if finder.is_file() else ""
    if not home:
        if is_needed:
            raise InputError(f"MSVC for {machine} was not found", _INSTALL)
        return {}
    with scratch_dir() as folder:
        # With /u, `set` writes UTF-16, whatever the console's code page.
        script = f'call "%WHEELYARD_VCVARS%" {machine} >nul && cmd /u /c set'
        env = {**variables, "WHEELYARD_VCVARS": os.fspath(Path(home, "VC/Auxiliary/Build/vcvarsall.bat"))}
        process.run(process.shell(script), env=env, stdout=folder / "set")
        lines = (folder / "set").read_text(encoding="utf-16-le").splitlines()
    after = {name.upper(): value for name, _, value in (line.partition("=") for line in lines) if name}
    if "VCTOOLSINSTALLDIR" not in after:
        raise InputError(f"vcvarsall.bat in {home} set up no compiler for {machine}", _INSTALL)
    return {name: value for name, value in after.items() if env.get(name) != value} | ready
