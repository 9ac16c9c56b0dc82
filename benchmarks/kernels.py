"""Real projects built cold by `wheelyard build`, beside a loop of `uv build`, and that loop under sccache.

Usage: python benchmarks/kernels.py flash-attention|pytorch_scatter|pytorch3d SOURCES [ours|times|bytes]

SOURCES is a checkout or an unpacked source archive of that project; it is copied, and not changed. All sides have
their downloads already, use the same interpreters and this machine's g++ and CUDA 13.0, and may use every core.
`times` times all sides, and `ours` leaves the peers out. `bytes` builds what was last timed with no cache, and
requires the same binaries. With none of the three, `times` and `bytes` both run.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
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
flags = ["-O3", "--expt-relaxed-constexpr", "--expt-extended-lambda", "--use_fast_math", "--threads", "4"]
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
        self.binaries: dict[str, dict[str, dict[str, str]]] = {}
        """Their digests, by config, variant and file."""

    def ours(self, matrix: Matrix) -> tuple[Timing, list[dict]]:
        timing, wheels = self._build(matrix.config())
        self.binaries[matrix.config()] = {wheel["variant"]: digests_of(wheel["wheel"]) for wheel in wheels}
        for wheel in wheels:
            print(f"  {wheel['variant']:40}{wheel['seconds']:7.1f} s  {wheel['compile_seconds']}")
        print(f"  wheelyard: {timing.seconds:.1f} s", flush=True)
        return timing, wheels

    def _build(self, config: str, *flags: str) -> tuple[Timing, list[dict]]:
        file, result = self.folder / "config.toml", self.folder / "result.json"
        file.write_text(config)
        command = ["wheelyard", "build", self.project, "--config", file, "-w", self.folder / "wheels", "--json", *flags]
        script = f"{shlex.join(map(str, command))} > {shlex.quote(str(result))}"
        return race({"ours": ["sh", "-c", script]}, 1)["ours"], json.loads(result.read_text())["wheels"]

    def loop(self, matrix: Matrix, *, with_sccache: bool = False) -> list[Timing]:
        """Each variant in one place, with one path to its environment, which gives sccache its best chance."""
        variables = {"MAX_JOBS": str(os.cpu_count()), "TORCH_NO_COMPILER_WRAPPER": "1", "CUDA_HOME": CUDA_HOME}
        if matrix.archs:
            variables |= {"FORCE_CUDA": "1", "TORCH_CUDA_ARCH_LIST": ";".join(matrix.archs)}
        if with_sccache:
            variables |= {"PYTORCH_NVCC": f"sccache {CUDA_HOME}/bin/nvcc", "SCCACHE_DIR": str(self.folder / "sccache")}
            variables |= {"SCCACHE_SERVER_UDS": str(self.folder / "socket"), "CXX": str(self._sccache_wrapper())}
        env = ["env", "-C", self.folder, *(f"{name}={value}" for name, value in variables.items())]
        timings = []
        try:
            for torch, python in product(matrix.torches, matrix.pythons):
                script = f"""{environment_script(python, torch, matrix)}
                rm -rf copy; cp -r {shlex.quote(str(self.project))} copy
                PATH=$PWD/env/bin:$PATH uv build -q --wheel --no-build-isolation -p env/bin/python -o loop copy"""
                timings.append(race({"loop": [*env, "sh", "-ec", script]}, 1)["loop"])
                print(f"  uv build, Python {python}, torch {torch}: {timings[-1].seconds:.1f} s", flush=True)
        finally:
            if with_sccache:
                stats = subprocess.run([*env, "sccache", "--stop-server"], capture_output=True, text=True, check=False)
                print(*re.findall(r"^(?:Version .*|Cache (?:hits|misses) [^r]*?\d+$)", stats.stdout, re.M), sep="\n")
        return timings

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
        Comparison(small, self.folder)._build(matrix.config())
        scripts = [environment_script(python, torch, matrix) for python in matrix.pythons for torch in matrix.torches]
        subprocess.run(["sh", "-ec", "\n".join(scripts)], cwd=self.folder, check=True)
        empty_caches()

    def require_same_bytes(self, config: str, variant: str, digests: dict[str, str]) -> None:
        _, [uncached] = self._build(f"{config}compiler-cache = false\n", "--only", variant)
        if digests_of(uncached["wheel"]) != digests:
            sys.exit(f"{variant}: the binaries differ from those of a build with no cache")
        print(f"  {variant}: all {len(digests)} binaries equal those of a build with no cache", flush=True)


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


def digests_of(wheel: str) -> dict[str, str]:
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.endswith(".so")]
        assert names
        return {name: hashlib.sha256(archive.read(name)).hexdigest() for name in names}


def total(timings: list[Timing]) -> Timing:
    return Timing([sum(timing.seconds for timing in timings)], max(timing.peak_mb for timing in timings))


def few_kernels(sources: Path, project: Path) -> Path:
    for name in ("csrc/flash_attn", "csrc/cutlass/include"):
        shutil.copytree(sources / name, project / name)
    return write(
        project, {"pyproject.toml": BUILD_SYSTEM, "setup.py": FLASH_SETUP % (KERNELS,), "binding.cpp": BINDING}
    )


def all_of_it(sources: Path, project: Path) -> Path:
    return shutil.copytree(sources, project, ignore=shutil.ignore_patterns(".git"))


def flash_attention(comparison: Comparison, with_peers: bool) -> None:
    """The matrix, then its last variant alone and cold, and then that with one more architecture."""
    matrix = Matrix(PYTHONS, ("2.12.1", "2.13.0", "2.14.1"), ("8.0", "9.0"))
    comparison.warm_up(matrix)
    ours, wheels = comparison.ours(matrix)
    loop = comparison.loop(matrix) if with_peers else []
    empty_caches()
    last = replace(matrix, pythons=matrix.pythons[-1:], torches=matrix.torches[-1:])
    alone, [cold] = comparison.ours(last)
    more, _ = comparison.ours(replace(last, archs=("8.0", "8.9", "9.0")))
    third = wheels[-len(matrix.pythons)]
    spent, whole = (sum(wheel["compile_seconds"].values()) for wheel in (third, cold))
    print(f"  the third torch's compiles take {spent / whole:.0%} of a cold build's")
    print(f"  its first variant takes {third['seconds'] / cold['seconds']:.0%}", flush=True)
    if not with_peers:
        return
    timings = {"wheelyard": alone, "one more architecture": more, "uv build": loop[-1]}
    report("flash-attention, one variant", timings, "uv build")
    timings = {"wheelyard": ours, "loop": total(loop)}
    report("flash-attention, 9 variants", timings, "loop")
    timings["loop under sccache"] = total(comparison.loop(matrix, with_sccache=True))
    report("flash-attention, 9 variants", timings, "loop under sccache")


def pytorch_scatter(comparison: Comparison, with_peers: bool) -> None:
    matrix = Matrix(PYTHONS, ("2.14.1",), ("8.0", "8.6", "9.0"))
    comparison.warm_up(matrix)
    ours, wheels = comparison.ours(matrix)
    first, second = (
        sum(seconds for source, seconds in wheel["source_seconds"].items() if source.endswith(".cu"))
        for wheel in wheels[:2]
    )
    print(f"  .cu files: {first:.0f} s, then {second:.0f} s for the second Python, {second / first:.0%}", flush=True)
    if with_peers:
        report("pytorch_scatter, 3 variants", {"wheelyard": ours, "loop": total(comparison.loop(matrix))}, "loop")


def pytorch3d(comparison: Comparison, with_peers: bool) -> None:
    matrix = Matrix(PYTHONS[:1], ("2.13.0",))
    comparison.warm_up(matrix)
    ours, _ = comparison.ours(matrix)
    if with_peers:
        timings = {"wheelyard": ours, "uv build": total(comparison.loop(matrix))}
        report("pytorch3d, one CPU variant", timings, "uv build")


@dataclass(frozen=True)
class Case:
    project: Callable[[Path, Path], Path]
    time: Callable[[Comparison, bool], None]


CASES = {
    "flash-attention": Case(few_kernels, flash_attention),
    "pytorch_scatter": Case(all_of_it, pytorch_scatter),
    "pytorch3d": Case(all_of_it, pytorch3d),
}


def main(name: str, sources: str, part: str = "") -> None:
    saved = cache_dir("benchmarks") / f"{name}.json"
    # A cache of its own, because the comparison empties parts of it.
    os.environ["WHEELYARD_CACHE_DIR"] = str(cache_dir("benchmarks", "build-cache"))
    os.environ["UV_CACHE_DIR"] = str(cache_dir("uv"))
    with workspace() as folder:
        comparison = Comparison(CASES[name].project(Path(sources), folder / "project"), folder)
        if part != "bytes":
            try:
                CASES[name].time(comparison, part != "ours")
            finally:
                saved.write_text(json.dumps(comparison.binaries))
        if part in ("", "bytes"):
            for config, variants in json.loads(saved.read_text()).items():
                for variant, digests in variants.items():
                    comparison.require_same_bytes(config, variant, digests)


if __name__ == "__main__":
    main(*sys.argv[1:])
