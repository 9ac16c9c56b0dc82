"""Real projects built cold by `wheelyard build`, beside a loop of `uv build`, and that loop under sccache.

Usage: python benchmarks/kernels.py flash-attention|one-variant|pytorch_scatter|pytorch3d SOURCES [--ours]

SOURCES is a checkout or an unpacked source archive of that project (flash-attention for one-variant);
it is copied, and not changed. All sides have
their downloads already, use the same interpreters and this machine's g++ and CUDA 13.0, and may use every core.
With --ours, the peers and the build with no cache are left out.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.files import cache_dir
from wheelyard.matrix.axes import Platform, Python
from wheelyard.progress import SILENT
from wheelyard.provision.pythons import fetch_python

from harness import Timing, empty_caches, race, report, workspace, write

PYTHONS = ("3.11", "3.12", "3.13")
KERNELS = ("flash_fwd_hdim64_fp16_causal_sm80.cu", "flash_fwd_hdim32_bf16_causal_sm80.cu")
CUDA_HOME = os.environ.get("CUDA_HOME", "/usr/local/cuda")

# flash-attention's own flags. Its binding needs all its kernels, so an empty one stands in.
FLASH_SETUP = """
import os
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
flags = ["-O3", "--expt-relaxed-constexpr", "--expt-extended-lambda", "--use_fast_math"]
for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS"):
    flags.append(f"-U__CUDA_NO_{name}__")
folders = [os.path.abspath(f"csrc/{name}") for name in ("flash_attn", "flash_attn/src", "cutlass/include")]
sources = ["binding.cpp", *(f"csrc/flash_attn/src/{name}" for name in %r)]
extension = CUDAExtension("kernels", sources, include_dirs=folders, extra_compile_args={"cxx": ["-O3"], "nvcc": flags})
setup(name="kernels", version="1", packages=[], ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""
SMALL_SETUP = """
from setuptools import setup
from torch.utils import cpp_extension as tools
extension = tools.%sExtension("kernels", ["binding.cpp", *%r])
setup(name="kernels", version="1", packages=[], ext_modules=[extension], cmdclass={"build_ext": tools.BuildExtension})
"""
BINDING = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kernels"};
PyMODINIT_FUNC PyInit_kernels() { return PyModuleDef_Init(&definition); }
"""
BUILD_SYSTEM = '[build-system]\nrequires = ["setuptools", "torch"]\nbuild-backend = "setuptools.build_meta"\n'


@dataclass(frozen=True)
class Matrix:
    pythons: tuple[str, ...]
    torches: tuple[str, ...]
    archs: tuple[str, ...] = ()
    """None for a CPU build."""

    def config(self) -> str:
        config = f"python = {list(self.pythons)}\ntorch = {list(self.torches)}\n"
        return config + (
            f'accelerators = "cu130"\ngpu-archs = {list(self.archs)}\n' if self.archs else 'accelerators = "cpu"\n'
        )


class Comparison:
    def __init__(self, project: Path, folder: Path) -> None:
        self.project, self.folder = project, folder

    def ours(self, matrix: Matrix, name: str, *, is_cached: bool = True) -> tuple[Timing, list[dict]]:
        config, result = self.folder / f"{name}.toml", self.folder / f"{name}.json"
        config.write_text(f"{matrix.config()}compiler-cache = {str(is_cached).lower()}\n")
        command = ["wheelyard", "build", self.project, "--config", config, "-w", self.folder / name, "--json"]
        script = f"{shlex.join(map(str, command))} > {shlex.quote(str(result))}"
        return race({name: ["sh", "-c", script]}, 1)[name], json.loads(result.read_text())["wheels"]

    def loop(self, matrix: Matrix, *, with_sccache: bool = False) -> Timing:
        """Each variant in one place, with one path to its environment, which gives sccache its best chance."""
        variables = {"MAX_JOBS": str(os.cpu_count()), "TORCH_NO_COMPILER_WRAPPER": "1", "CUDA_HOME": CUDA_HOME}
        if matrix.archs:
            variables |= {"FORCE_CUDA": "1", "TORCH_CUDA_ARCH_LIST": ";".join(matrix.archs)}
        if with_sccache:
            variables |= {"PYTORCH_NVCC": f"sccache {CUDA_HOME}/bin/nvcc", "SCCACHE_DIR": str(self.folder / "sccache")}
            variables |= {"SCCACHE_SERVER_UDS": str(self.folder / "socket"), "CXX": str(self._sccache_wrapper())}
        lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        lines.append("trap 'sccache --show-stats > sccache.txt; sccache --stop-server' EXIT" if with_sccache else "")
        for torch in matrix.torches:
            for python in matrix.pythons:
                lines += [
                    environment_script(python, torch, matrix),
                    f"rm -rf copy; cp -r {shlex.quote(str(self.project))} copy",
                    "PATH=$PWD/env/bin:$PATH uv build -q --wheel --no-build-isolation -p env/bin/python -o loop copy",
                ]
        return race({"loop": ["env", "-C", self.folder, "sh", "-ec", "\n".join(lines)]}, 1)["loop"]

    def _sccache_wrapper(self) -> Path:
        wrapper = self.folder / "g++"
        wrapper.write_text(f'#!/bin/sh\nexec sccache {shutil.which("g++")} "$@"\n')
        wrapper.chmod(0o755)
        return wrapper

    def warm_up(self, matrix: Matrix) -> None:
        """Fetches what both sides need, and fills the caches of bytecode."""
        kind, kernels = ("CUDA", ["k.cu"]) if matrix.archs else ("Cpp", [])
        files = {"setup.py": SMALL_SETUP % (kind, kernels), "k.cu": "__global__ void k() {}"}
        small = write(self.folder / "small", files | {"pyproject.toml": BUILD_SYSTEM, "binding.cpp": BINDING})
        Comparison(small, self.folder).ours(matrix, "warm-up")
        scripts = [environment_script(python, torch, matrix) for python in matrix.pythons for torch in matrix.torches]
        subprocess.run(["sh", "-ec", "\n".join(scripts)], cwd=self.folder, check=True)
        empty_caches()

    def require_same_bytes(self, matrix: Matrix, cached: list[dict]) -> list[dict]:
        _, uncached = self.ours(matrix, "uncached", is_cached=False)
        for one, other in zip(cached, uncached, strict=True):
            if binaries(one["wheel"]) != binaries(other["wheel"]):
                sys.exit(f"{one['variant']}: the binaries differ from those of a build with no cache")
        print(f"  the binaries of {len(cached)} variants equal those of a build with no cache", flush=True)
        return uncached


def environment_script(python: str, torch: str, matrix: Matrix) -> str:
    """torch does not look for the headers in NVIDIA's packages."""
    interpreter = fetch_python(Python(int(python[2:])), Platform.running().machine, SILENT)
    links = (
        ""
        if matrix.archs
        else " ".join(f"-f {shlex.quote(link)}" for link in os.environ.get("PIP_FIND_LINKS", "").split())
    )
    return f"""
    uv venv --quiet --clear --python {shlex.quote(str(interpreter))} env
    uv pip install --quiet --python env {links} setuptools ninja torch=={torch}{"" if matrix.archs else "+cpu"}
    export CPATH=$PWD/env/lib/python{python}/site-packages/nvidia/cu13/include"""


def binaries(wheel: str) -> dict[str, bytes]:
    with zipfile.ZipFile(wheel) as archive:
        found = {name: archive.read(name) for name in archive.namelist() if name.endswith(".so")}
    assert found
    return found


def show(wheels: list[dict]) -> None:
    for wheel in wheels:
        print(f"  {wheel['variant']:40}{wheel['seconds']:7.1f} s  {wheel['compile_seconds']}", flush=True)


def few_kernels(sources: Path, folder: Path) -> Path:
    project = folder / "project"
    for name in ("csrc/flash_attn", "csrc/cutlass/include"):
        shutil.copytree(sources / name, project / name)
    return write(
        project, {"pyproject.toml": BUILD_SYSTEM, "setup.py": FLASH_SETUP % (KERNELS,), "binding.cpp": BINDING}
    )


def flash_attention(sources: Path, folder: Path, with_peers: bool) -> None:
    project = few_kernels(sources, folder)
    matrix, comparison = Matrix(PYTHONS, ("2.12.1", "2.13.0", "2.14.1"), ("8.0", "9.0")), Comparison(project, folder)
    comparison.warm_up(matrix)
    timing, wheels = comparison.ours(matrix, "wheelyard")
    show(wheels)
    print(f"  wheelyard: {timing.seconds:.1f} s", flush=True)
    if not with_peers:
        return
    timings = {"wheelyard": timing, "loop": comparison.loop(matrix)}
    report(f"flash-attention, {len(wheels)} variants", timings, "loop")
    timings["loop under sccache"] = comparison.loop(matrix, with_sccache=True)
    report(f"flash-attention, {len(wheels)} variants", timings, "loop under sccache")
    print(
        *re.findall(r"^(?:Version .*|Cache (?:hits|misses) +\d+)", (folder / "sccache.txt").read_text(), re.M), sep="\n"
    )
    uncached = comparison.require_same_bytes(matrix, wheels)
    third = max(range(len(wheels)), key=lambda at: ("torch2.14" in wheels[at]["variant"], wheels[at]["seconds"]))
    ours, whole = (sum(run[third]["compile_seconds"].values()) for run in (wheels, uncached))
    print(f"  the third torch's compiles: {ours:.0f} s, {ours / whole:.0%} of those with no cache")


def pytorch_scatter(sources: Path, folder: Path, with_peers: bool) -> None:
    project = shutil.copytree(sources, folder / "project", ignore=shutil.ignore_patterns(".git"))
    matrix, comparison = Matrix(PYTHONS, ("2.14.1",), ("8.0", "8.6", "9.0")), Comparison(project, folder)
    comparison.warm_up(matrix)
    timing, wheels = comparison.ours(matrix, "wheelyard")
    show(wheels)
    first, second = (
        sum(seconds for source, seconds in wheel["source_seconds"].items() if source.endswith(".cu"))
        for wheel in wheels[:2]
    )
    print(f"  wheelyard: {timing.seconds:.1f} s")
    print(f"  .cu files: {first:.0f} s, then {second:.0f} s for the second Python, {second / first:.0%}", flush=True)
    if with_peers:
        report("pytorch_scatter, 3 variants", {"wheelyard": timing, "loop": comparison.loop(matrix)}, "loop")
        comparison.require_same_bytes(matrix, wheels)


def pytorch3d(sources: Path, folder: Path, with_peers: bool) -> None:
    project = shutil.copytree(sources, folder / "project", ignore=shutil.ignore_patterns(".git"))
    matrix, comparison = Matrix(PYTHONS[:1], ("2.13.0",)), Comparison(project, folder)
    comparison.warm_up(matrix)
    timing, wheels = comparison.ours(matrix, "wheelyard")
    show(wheels)
    if with_peers:
        report("pytorch3d, one CPU variant", {"wheelyard": timing, "uv build": comparison.loop(matrix)}, "uv build")
        comparison.require_same_bytes(matrix, wheels)


def one_variant(sources: Path, folder: Path, with_peers: bool) -> None:
    """Of flash-attention, and then with one more architecture."""
    matrix, comparison = (
        Matrix(PYTHONS[:1], ("2.14.1",), ("8.0", "9.0")),
        Comparison(few_kernels(sources, folder), folder),
    )
    comparison.warm_up(matrix)
    timing, wheels = comparison.ours(matrix, "wheelyard")
    timings = {"wheelyard": timing}
    timings["one more architecture"], more = comparison.ours(replace(matrix, archs=("8.0", "8.9", "9.0")), "more")
    show([*wheels, *more])
    if with_peers:
        report("flash-attention, one variant", timings | {"uv build": comparison.loop(matrix)}, "uv build")
        comparison.require_same_bytes(matrix, wheels)


COMPARISONS = {
    "flash-attention": flash_attention,
    "one-variant": one_variant,
    "pytorch_scatter": pytorch_scatter,
    "pytorch3d": pytorch3d,
}


def main(name: str, sources: str, *flags: str) -> None:
    # A cache of its own, because the comparison empties parts of it.
    os.environ["WHEELYARD_CACHE_DIR"] = str(cache_dir("benchmarks", "build-cache"))
    os.environ["UV_CACHE_DIR"] = str(cache_dir("uv"))
    with workspace() as folder:
        COMPARISONS[name](Path(sources), folder, "--ours" not in flags)


if __name__ == "__main__":
    main(*sys.argv[1:])
