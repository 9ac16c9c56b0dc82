"""Binaries for macOS and Windows, cross-compiled with clang and mingw-w64."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support.binaries import function_of, needs

LLVM = next(iter(sorted(Path("/usr/lib").glob("llvm-*/bin/llvm-lipo"), reverse=True)), Path("/absent/x")).parent
MINGW = "x86_64-w64-mingw32-gcc"
needs_apple = pytest.mark.skipif(
    not all(shutil.which(name, path=LLVM) for name in ("clang", "ld64.lld")), reason="needs LLVM"
)
needs_mingw = needs(MINGW)


def source_for(path: Path, libraries, extra: str) -> str:
    own, *calls = (function_of(file.name.partition(".")[0]) for file in (path, *libraries))
    return (
        "".join(f"int {name}(void);" for name in calls)
        + f"int {own}(void) {{ return 1 {''.join(f'+ {name}()' for name in calls)}; }} {extra}"
    )


def macho(path: Path, *libraries: Path, machine="arm64", minimum="11.0", name=None, rpath=(), flags=()) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    kinds = {
        ".a": ["-c"],
        ".so": ["-bundle"],
        ".dylib": ["-dynamiclib", "-install_name", name or f"@rpath/{path.name}"],
    }
    command = [
        LLVM / "clang",
        f"--target={machine}-apple-macos{minimum}",
        *kinds[path.suffix],
        "-x",
        "c",
        "-",
        "-x",
        "none",
        *libraries,
    ]
    if path.suffix != ".a":
        command += [
            "-nostdlib",
            "-fuse-ld=lld",
            "-Wl,-undefined,dynamic_lookup,-headerpad,0x400",
            *(f"-Wl,-rpath,{entry}" for entry in rpath),
        ]
    output = path.with_suffix(".o") if path.suffix == ".a" else path
    subprocess.run([*command, *flags, "-o", output], input=source_for(path, libraries, ""), text=True, check=True)
    if path.suffix == ".a":
        subprocess.run([LLVM / "llvm-ar", "--format=darwin", "rcs", path, output], check=True)
    return path


def fat(path: Path, *parts: Path) -> Path:
    subprocess.run([LLVM / "llvm-lipo", "-create", *parts, "-output", path], check=True)
    return path


def dll(path: Path, *libraries: Path, extra="") -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [MINGW, "-shared", "-s", "-x", "c", "-", "-x", "none", *libraries, "-o", path]
    subprocess.run(command, input=source_for(path, libraries, extra), text=True, check=True)
    return path
