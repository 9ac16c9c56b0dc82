"""Puts the variant's GPU toolkit within a build's reach, and every other out of it."""

import os
from pathlib import Path

from wheelyard.build.job import Job
from wheelyard.build.toolkits import CUDA_LOCATIONS, Toolkit
from wheelyard.catalog.accelerator import CudaArch
from wheelyard.linkage.host import prepend, split_path


def with_accelerator(variables: dict[str, str], job: Job, site: Path, target_site: Path) -> dict[str, str]:
    toolkit, archs = job.tools.toolkit, job.variant.gpu_archs
    if toolkit and toolkit.kind == "cuda":
        return _with_cuda(variables, job, toolkit, site, target_site)
    if job.variant.accelerator:
        variables = _without_cuda(variables | (toolkit.variables if toolkit else {}), job.folder / "no-cuda")
    if toolkit and toolkit.home and toolkit.kind == "rocm":
        variables |= dict.fromkeys(("ROCM_HOME", "ROCM_PATH", "HIP_PATH"), str(toolkit.home))
        variables |= {"FORCE_CUDA": "1", "USE_ROCM": "1"} | ({"PYTORCH_ROCM_ARCH": ";".join(archs)} if archs else {})
        prepend(variables, "PATH", toolkit.home / "bin")
        prepend(variables, "CMAKE_PREFIX_PATH", toolkit.home)
        # To torch's extensions, ROCm is CUDA.
        del variables["USE_CUDA"]
    return variables | ({"USE_XPU": "1"} if toolkit and toolkit.kind == "xpu" else {})


def _with_cuda(variables: dict[str, str], job: Job, toolkit: Toolkit, site: Path, target_site: Path) -> dict[str, str]:
    """torch's headers include those of cuBLAS and others, which lie in NVIDIA's packages, where torch does not look."""
    if job.variant.platform.system == "windows" and toolkit.home:
        prepend(variables, "PATH", toolkit.home / "bin")
        return variables | _cuda_variables(job, toolkit.home, "nvcc.exe")
    # Through the link whose name does not depend on the Python, for the compiler cache's sake.
    packages = job.folder / "site" / "nvidia"
    home = toolkit.home or packages / f"cu{toolkit.series.partition('.')[0]}"
    links = job.folder / "cuda-links"
    _add_linker_names(sorted(target_site.glob("nvidia/*/lib")), links)
    if not toolkit.home:
        for root in {site, target_site}:
            _add_linker_names([lib := root / "nvidia" / home.name / "lib"], lib)
            lib.with_name("lib64").symlink_to("lib")
        # nvlink loads libnvvm from here for link-time optimisation.
        if not (home / "nvvm/lib64").exists():
            (home / "nvvm/lib64").symlink_to("../lib")
    prepend(variables, "PATH", home / "bin")
    prepend(variables, "CPATH", *sorted(packages.glob("*/include")))
    for name in ("LIBRARY_PATH", "CMAKE_LIBRARY_PATH"):
        prepend(variables, name, links, *filter(None, [toolkit.stubs]))
    return variables | _cuda_variables(job, home, "nvcc")


def _cuda_variables(job: Job, home: Path, nvcc: str) -> dict[str, str]:
    archs = [arch for arch in map(CudaArch.parse, job.variant.gpu_archs) if arch]
    return {
        **dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"), str(home)),
        "CUDACXX": str(home / "bin" / nvcc),
        "FORCE_CUDA": "1",
        "USE_CUDA": "1",
        "TORCH_CUDA_ARCH_LIST": ";".join(map(str, archs)),
        "CUDAARCHS": ";".join(arch.number + ("" if arch.ptx else "-real") for arch in archs),
    }


def _without_cuda(variables: dict[str, str], folder: Path) -> dict[str, str]:
    """Projects look for nvcc on PATH, in variables and through CMake. Each way must come up empty."""
    folder.mkdir()
    path = []
    for number, entry in enumerate(split_path(variables.get("PATH"))):
        if Path(entry, "nvcc.exe").exists():
            continue
        path.append(_all_but_nvcc(Path(entry), folder / str(number)) if Path(entry, "nvcc").exists() else entry)
    # Unset and not "0": some projects test only whether FORCE_CUDA is there.
    unwanted = (*CUDA_LOCATIONS, "FORCE_CUDA", "TORCH_CUDA_ARCH_LIST", "CUDAARCHS")
    return {name: value for name, value in variables.items() if name not in unwanted} | {
        "PATH": os.pathsep.join(path),
        "CUDACXX": str(folder / "no-nvcc-in-a-cpu-build"),
        "CUDAToolkit_ROOT": str(folder),
        "CUDA_VISIBLE_DEVICES": "",
        "USE_CUDA": "0",
    }


def _all_but_nvcc(original: Path, stand_in: Path) -> str:
    stand_in.mkdir()
    for program in original.absolute().iterdir():
        if program.name != "nvcc":
            (stand_in / program.name).symlink_to(program)
    return str(stand_in)


def _add_linker_names(folders: list[Path], links: Path) -> None:
    """The packages ship libcublas.so.13, and `-lcublas` looks for libcublas.so."""
    links.mkdir(exist_ok=True)
    for library in [file for folder in folders for file in sorted(folder.glob("lib*.so.*"))]:
        link = links / (library.name.partition(".so")[0] + ".so")
        if not link.exists():
            link.symlink_to(library)
