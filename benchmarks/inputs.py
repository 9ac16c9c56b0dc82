"""Inputs of any size for everything.py."""

import json
import os
import random
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from harness import download

IDENTITY = {f"GIT_{role}_{key}": "bench@example.org" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
MODULE = """#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native"};
PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
"""


def run(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(
        command, cwd=cwd, env=os.environ | IDENTITY, check=True, capture_output=True, text=True
    ).stdout


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def commit(folder: Path) -> Path:
    run("sh", "-c", "git init -q -b main && git add -A && git commit -q --allow-empty -m All", cwd=folder)
    return folder


def wheel(folder: Path, copies: int) -> Path:
    """With no copies, ujson's. Otherwise scikit-image's, with its package that many times."""
    if not copies:
        return download("ujson==5.11.0")
    published, tree = download("scikit-image==0.25.2"), folder / "tree"
    with zipfile.ZipFile(published) as archive:
        archive.extractall(tree)
    for number in range(1, copies):
        shutil.copytree(tree / "skimage", tree / f"skimage{number}")
    run(sys.executable, "-m", "wheel", "pack", "-d", folder, tree)
    return next(folder.glob("*.whl"))


def library_wheel(folder: Path, count: int) -> Path:
    """So many headers, and a library for each hundred."""
    headers = sorted(Path("/usr/include/linux").glob("*.h"))
    files = {f"demo/include/{n}.h": headers[n % len(headers)].read_text(errors="replace") for n in range(count)}
    files["demo/share/cmake/a.cmake"] = ""
    files["demo-1.0.dist-info/METADATA"] = "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n"
    files["demo-1.0.dist-info/WHEEL"] = "Wheel-Version: 1.0\nTag: py3-none-linux_x86_64\n"
    tree = write(folder / "tree", files)
    (tree / "demo/lib").mkdir()
    for number in range(1 + count // 100):
        shutil.copy(run("cc", "-print-file-name=libm.so.6").strip(), tree / f"demo/lib/lib{number}.so")
    run(sys.executable, "-m", "wheel", "pack", "-d", folder, tree)
    return next(folder.glob("*.whl"))


def project(folder: Path, count: int, config: str = "") -> Path:
    """A committed package with one C module, and so many Python files and workflows."""
    pyproject = f"""[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "demo"
version = "1.2.0"
[tool.setuptools]
packages = ["demo"]
ext-modules = [{{name = "demo._native", sources = ["native.c"]}}]
{f"[tool.wheelyard]{chr(10)}{config}" if config else ""}
"""
    files = {f"demo/m{n}.py": f"value = {n}\n" * 50 for n in range(count)}
    files |= {
        f".github/workflows/w{n}.yml": "  - uses: acme/infra/a@main  # why\n" * 50 for n in range(1 + count // 20)
    }
    return commit(write(folder / "project", files | {"pyproject.toml": pyproject, "native.c": MODULE}))


def matrix_config(count: int) -> str:
    """One variant, about a hundred, or about a thousand."""
    axes = {
        1: 'torch = 2.14\naccelerators = "cu130"',
        100: 'python = [3.11, 3.12, 3.13, 3.14]\ntorch = [2.11, 2.12, 2.13, 2.14]\naccelerators = "cpu,cu126,cu130"\n'
        'platforms = "linux-x86_64,windows-amd64"',
        1000: 'python = "3.9,3.10,3.11,3.12,3.13,3.13t,3.14,3.14t,3.15,3.15t"\n'
        'torch = "2.6,2.7,2.8,2.9,2.10,2.11,2.12,2.13,2.14"\ngpu-archs = 9.0\n'
        'accelerators = "cpu,cu118,cu126,cu128,cu130,cu132,rocm6.3,rocm6.4,rocm7.0,rocm7.1,rocm7.2,xpu"\n'
        'platforms = "linux-x86_64,linux-aarch64,linux-s390x,windows-amd64,windows-arm64,macos-arm64"',
    }
    return f'ci.install = "./w"\n{axes[count]}'


def test_suite(folder: Path, count: int) -> None:
    """With JUnit timings, and the same as pytest-split stores them."""
    chance = random.Random(count)
    times = {(n // 20, n): chance.expovariate(1) for n in range(count)}
    files: dict[str, str] = {"pytest.ini": "[pytest]"}
    for file, number in times:
        files[f"test_{file}.py"] = files.get(f"test_{file}.py", "") + f"def test_{number}(): pass\n"
    cases = "".join(f'<testcase classname="test_{f}" name="test_{n}" time="{t}"/>' for (f, n), t in times.items())
    durations = {f"test_{f}.py::test_{n}": t for (f, n), t in times.items()}
    write(folder, files | {"junit.xml": f"<testsuite>{cases}</testsuite>", ".test_durations": json.dumps(durations)})


def timings(count: int, seed: int) -> str:
    chance = random.Random(seed)
    results = [{"command": f"w{n}", "times": [chance.gauss(1, 0.01) for _ in range(20)]} for n in range(count)]
    return json.dumps({"results": results})
