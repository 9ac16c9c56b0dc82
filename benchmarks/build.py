"""A four-Python matrix by `wheelyard build`, beside a loop of `uv build` and `auditwheel repair`.

Usage: python benchmarks/build.py [cmake] [torch]

Both sides have their downloads already, use the same interpreters, and may use every core. The loop uses
this machine's g++ and CUDA 13.0; wheelyard starts with an empty compiler cache and no earlier wheel.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from wheelyard.files import cache_dir
from wheelyard.matrix.axes import Platform, Python
from wheelyard.progress import SILENT
from wheelyard.provision.pythons import fetch_python

from harness import empty_caches, race, report, workspace, write

PYTHONS = ("3.11", "3.12", "3.13", "3.14")

BINDING = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C() { return PyModuleDef_Init(&definition); }
"""

TILE = """
template <typename T, int N> %s void tile(const T *a, const T *b, T *c) {
    T sum[N][4] = {};
#pragma %s
    for (int k = 0; k < 8; ++k)
#pragma %s
        for (int i = 0; i < N; ++i)
            for (int j = 0; j < 4; ++j) sum[i][j] += a[i * 8 + k] * b[k * 4 + j] + T(SEED);
    for (int i = 0; i < N; ++i)
        for (int j = 0; j < 4; ++j) c[i * 4 + j] = sum[i][j];
}
template <typename T, int... N> std::vector<void *> all(std::integer_sequence<int, N...>) {
    return {reinterpret_cast<void *>(&tile<T, N + 1>)...};
}
"""

CMAKE = """
cmake_minimum_required(VERSION 3.21)
project(kernels CXX)
set(CMAKE_CXX_STANDARD 17)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
file(GLOB sources csrc/*.cpp)
Python_add_library(_C MODULE WITH_SOABI ${sources})
install(TARGETS _C DESTINATION kernels)
"""

SETUP = """
import glob, pathlib, torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
headers = [str(path) for path in pathlib.Path(torch.__file__).parents[1].glob("nvidia/*/include")]
extension = CUDAExtension("kernels._C", sorted(glob.glob("csrc/*")), include_dirs=headers)
setup(packages=["kernels"], ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""


def kernel(seed: int, is_cuda: bool) -> str:
    includes = "#include <ATen/cuda/CUDAContext.h>\n" * is_cuda + "#include <utility>\n#include <vector>\n"
    tile = TILE % (("__global__", "unroll", "unroll") if is_cuda else ("", "GCC unroll 8", "GCC unroll 32"))
    tables = ", ".join(f"all<{kind}>(std::make_integer_sequence<int, 32>{{}})" for kind in ("float", "double", "int"))
    return (
        f"{includes}#define SEED {seed}\nnamespace {{{tile}}}\nstd::vector<std::vector<void *>> t{seed} = {{{tables}}};"
    )


def write_project(folder: Path, kind: str, kernels: int) -> None:
    is_torch = kind == "torch"
    backend = '["setuptools", "torch==2.14.1"]' if is_torch else '["scikit-build-core"]'
    backend += f'\nbuild-backend = "{"setuptools.build_meta" if is_torch else "scikit_build_core.build"}"'
    config = f'python = {list(PYTHONS)}\nmanylinux = "2_28"\n'
    config += 'torch = "2.14.1"\naccelerators = "cu130"\ngpu-archs = ["8.0", "9.0"]' * is_torch
    project = '[project]\nname = "kernels"\nversion = "1"'
    files = {
        "pyproject.toml": f"[build-system]\nrequires = {backend}\n{project}\n[tool.wheelyard]\n{config}",
        "setup.py" if is_torch else "CMakeLists.txt": SETUP if is_torch else CMAKE,
        "kernels/__init__.py": "from kernels import _C\n",
        "csrc/binding.cpp": BINDING,
        **{f"csrc/kernel{n}.{'cu' if is_torch else 'cpp'}": kernel(n, is_torch) for n in range(kernels)},
    }
    write(folder, files)


def loop(project: Path, out: Path) -> list[str]:
    pythons = [fetch_python(Python(int(text[2:])), Platform.running().machine, SILENT) for text in PYTHONS]
    excludes = "--exclude 'libtorch*' --exclude 'libc10*' --exclude 'libcu*'"
    script = f"""
    for python in {shlex.join(map(str, pythons))}; do
        rm -rf raw; uv build --quiet --wheel --python "$python" --out-dir raw {shlex.quote(str(project))}
        auditwheel repair {excludes} raw/*.whl
    done"""
    settings = [f"UV_CACHE_DIR={cache_dir('uv')}", "TORCH_CUDA_ARCH_LIST=8.0;9.0", "TORCH_NO_COMPILER_WRAPPER=1"]
    cuda_home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return [
        "env",
        "-C",
        str(out),
        *settings,
        f"CUDA_HOME={cuda_home}",
        f"MAX_JOBS={os.cpu_count()}",
        "sh",
        "-ec",
        script,
    ]


def compare(kind: str, kernels: int) -> None:
    with workspace() as folder:
        for name, count in (("warm-up", 1), ("theirs", kernels), ("ours", kernels)):
            write_project(folder / name, kind, count)
        subprocess.run(
            ["wheelyard", "build", folder / "warm-up", "-w", folder / "out"], check=True, capture_output=True
        )
        empty_caches()
        commands = {
            "uv and auditwheel": loop(folder / "theirs", folder),
            "wheelyard": ["wheelyard", "build", folder / "ours", "-w", folder / "wheels"],
        }
        report(f"{kind}, {kernels} kernel files: cold", race(commands, 1), "uv and auditwheel")
        commands["wheelyard --reuse"] = [*commands["wheelyard"], "--reuse"]

        def edit(name: str) -> None:
            module = folder / ("ours" if "wheelyard" in name else "theirs") / "kernels/__init__.py"
            module.write_text(f"{module.read_text()}# {name}\n")

        timings = race({name: commands.pop(name) for name in ["uv and auditwheel"]}, 1, edit) | race(commands, 3, edit)
        report(f"{kind}: after a change to a Python file", timings, "uv and auditwheel")


if __name__ == "__main__":
    # A cache of its own, because the comparison empties parts of it.
    os.environ["WHEELYARD_CACHE_DIR"] = str(cache_dir("benchmarks", "build-cache"))
    for kind in sys.argv[1:] or ("cmake", "torch"):
        compare(kind, 6)
