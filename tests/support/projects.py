import subprocess
from pathlib import Path

from support.binaries import MACHINE, stub
from support.wheels import PYTHON, make_wheel

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"

MODULE = """
#include <Python.h>
%s
static PyObject *answer(PyObject *self, PyObject *unused) { return PyLong_FromLong(%s); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, ""}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", 0, 0, methods};
PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
"""


def write(folder: Path, files: dict) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def make_project(folder, config="", *, answer="42", prelude="", extension="", setup="", requires="", files=None):
    """A setuptools package with one C module, whose `answer()` evaluates a C expression."""
    pyproject = f"""
[build-system]
requires = ["setuptools", {requires}]
build-backend = "setuptools.build_meta"
[project]
name = "demo"
version = "1.2.0"
[tool.setuptools]
packages = ["demo"]
[tool.wheelyard]
{config}
"""
    script = f"""
import os, shutil, sys
from setuptools import Extension, setup
{setup}
setup(ext_modules=[Extension("demo._native", ["native.c"], {extension})])
"""
    sources = {"pyproject.toml": pyproject, "setup.py": script, "native.c": MODULE % (prelude, answer)}
    return write(folder, sources | {"demo/__init__.py": "from demo._native import answer\n"} | (files or {}))


def stand_in_torch(folder: Path, version: str, label: str, *, labelled=True) -> Path:
    """A wheel laid out like torch's, with one function in each library."""
    cuda = f"{label[2:4]}.{label[4:]}" if label.startswith("cu") else None
    files = {
        "torch/__init__.py": b"from torch.version import __version__\n",
        "torch/version.py": f"__version__ = '{version}+{label}'\ncuda = {cuda!r}\n".encode(),
        **{f"torch/lib/{name}": stub(folder / "stubs", name) for name in ("libtorch_cpu.so", "libc10.so")},
    }
    full = f"{version}+{label}" if labelled else version
    return make_wheel(folder, files, "torch", full, f"{PYTHON}-{PYTHON}-manylinux_2_17_{MACHINE}")


def torch_project(folder, config="", setup="", **options):
    lib = "import torch; lib = os.path.dirname(torch.__file__) + '/lib'\n"
    options["prelude"] = "int libtorch_cpu(void);" + options.get("prelude", "")
    extension = "libraries=['torch_cpu'], library_dirs=[lib], runtime_library_dirs=[lib]"
    return make_project(
        folder,
        config,
        answer="libtorch_cpu()",
        setup=lib + setup,
        extension=extension,
        requires='"torch>=2"',
        **options,
    )


def git(folder, *arguments) -> str:
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "protocol.file.allow=always"]
    return subprocess.run(
        ["git", "-C", folder, *identity, *arguments], check=True, capture_output=True, text=True
    ).stdout


def commit_all(folder):
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "All")
    return folder


def snapshot(folder: Path) -> dict:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
