"""nvcc's steps are cached one by one. The judges are a build with no cache, and nvcc itself."""

import json
import random
import re
import subprocess
import uuid

import pytest

from support.binaries import MACHINE
from support.projects import write

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(MACHINE != "x86_64", reason="the toolchains are x86-64's")]

# It compiles as torch does without ninja, by nvcc's own path, and packs the objects' hashes.
BACKEND = """
import base64, hashlib, json, os, subprocess, zipfile
def build_wheel(folder, *_, **__):
    nvcc = os.path.join(os.environ["CUDA_HOME"], "bin", "nvcc")
    os.makedirs("out", exist_ok=True)
    commands = json.load(open("commands.json"))
    for name, flags in commands.items():
        subprocess.run([nvcc, "-c", os.path.abspath("k.cu"), "-o", f"out/{name}.o", "-Ifirst", "-Isecond", "-Xcompiler", "-fPIC", *flags], check=True)
        if "-dlto" in flags:
            subprocess.run([nvcc, "-dlink", "-dlto", "-arch=sm_80", f"out/{name}.o", "-o", "out/linked.o"], check=True)
    subprocess.run(["cp", "-r", "out/.", os.environ["OBJECTS"]], check=True)
    raise SystemExit("the objects are made")
"""
SOURCE = """
#include <cassert>
#include <tuning.h>
template <int N> __device__ int sum(const int *p) {
    int total = %(template)d;
#pragma unroll %(unroll)d
    for (int i = 0; i < p[N]; ++i) total += p[i] * TUNING;
    return total;
}
namespace { __global__ void hidden(int *p) { assert(p); *p = sum<2>(p) + FLAG; } }
__global__ void kernel(int *p) {
#if __CUDA_ARCH__ == 800
    *p = %(only_80)d;
#else
    asm volatile("mov.u32 %%0, %(assembly)d;" : "=r"(*p));
#endif
}
int host(int *p) { hidden<<<1, 1>>>(p); return %(host)d; }
"""
FIRST = dict.fromkeys(("template", "unroll", "only_80", "assembly", "host", "flag", "header"), 1)
TWO = ["-gencode=arch=compute_80,code=sm_80", "-gencode", "arch=compute_90,code=[sm_90,compute_90]"]


class Project:
    def __init__(self, cli, folder, cuda):
        self.cli, self.folder, self.cuda, self.salt = cli, folder, cuda, uuid.uuid4().int % 10**9

    def objects(self, commands, values=FIRST, *, cache=True, name="p", more=None):
        out = self.folder / uuid.uuid4().hex
        out.mkdir()
        config = f'manylinux = "2_28"\naccelerators = "{self.cuda}"\ncompiler-cache = {str(cache).lower()}\nenv.OBJECTS = "{out}"'
        files = {
            "pyproject.toml": f'[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n[tool.wheelyard]\n{config}',
            "own.py": BACKEND,
            "k.cu": SOURCE % values,
            "first/.keep": "",
            "second/tuning.h": f"#define TUNING {self.salt + values['header']}",
            "commands.json": json.dumps({key: [*flags, f"-DFLAG={values['flag']}"] for key, flags in commands.items()}),
        }
        self.said = (
            self.cli("build", write(self.folder / name, files | (more or {})), "-v")
            .fails(1, "the objects are made")
            .err
        )
        return {file.name: file.read_bytes() for file in out.iterdir()}


@pytest.fixture(params=["cu126", "cu130"])
def project(request, cli, tmp_path):
    return Project(cli, tmp_path, request.param)


FLAG_SETS = {
    "plain": TWO,
    "threads": [*TWO, "--threads", "4", "-O3", "-MD", "-MF", "out/threads.d"],
    "lines": ["-arch=sm_80", "-lineinfo", "-g"],
    "separate": ["-arch=sm_80", "-rdc=true"],
    "ptx": ["-gencode=arch=compute_80,code=compute_80"],
}


@pytest.mark.parametrize("project", ["cu126", "cu128", "cu129", "cu130"], indirect=True)
def test_objects_are_the_same_from_the_cache_without_it_and_in_another_checkout(project, kept):
    cold = project.objects(FLAG_SETS)
    assert b"second/tuning.h" in cold["threads.d"] and not any(bytes(kept) in cold[f"{name}.o"] for name in FLAG_SETS)
    assert project.objects(FLAG_SETS, name="deeper/q") == cold
    assert project.objects(FLAG_SETS, cache=False, name="r") == cold


def test_no_edit_gets_a_false_hit(project):
    chance, values, more, seen = random.Random(project.cuda), dict(FIRST), {}, []
    for edit in chance.sample([*FIRST, "hide"], 5):
        if edit == "hide":
            more = {"first/tuning.h": f"#define TUNING {project.salt - 1}"}
        else:
            values[edit] += 1
        seen.append(project.objects({"k": TWO}, values, more=more))
        assert seen[-1] == project.objects({"k": TWO}, values, cache=False, more=more), edit
    assert len({found["k.o"] for found in seen}) >= 4


def test_one_more_architecture_compiles_only_that(project):
    def compiled():
        """ptxas says what it does, and the cache repeats that with the time that it took then."""
        return sorted(
            line
            for line in project.said.splitlines()
            if line.startswith("cp3") and ("Compile time" in line or "for 'sm_" in line)
        )

    verbose = ["-Xptxas", "-v"]
    project.objects({"k": [TWO[0], *verbose]})
    first = compiled()
    more = project.objects({"k": [*TWO, *verbose]})
    assert first and set(first) < set(compiled())
    assert more == project.objects({"k": [*TWO, *verbose]}, cache=False)


def test_what_is_not_understood_is_left_to_nvcc(project):
    made = project.objects(
        {
            "kept": ["-arch=sm_80", "--keep", "--keep-dir", "out"],
            "usage": ["-arch=sm_80", "-Xcompiler", "-fstack-usage"],
        }
    )
    assert {"kept.o", "k.ptx", "usage.o"} <= made.keys() and any(name.endswith(".su") for name in made)


def test_the_steps_give_what_nvcc_gives(project):
    """With `-v`, nvcc itself runs. It names its intermediate files anew each time, which only the symbol table shows."""
    flags = [*TWO, "-O3", "-DNDEBUG", *(["--frandom-seed=1"] if project.cuda >= "cu129" else [])]
    # Without an anonymous namespace, whose name follows the path that the source was given by.
    source = (
        (SOURCE % FIRST)
        .replace("namespace { __global__", "namespace named { __global__")
        .replace("{ hidden<<<", "{ named::hidden<<<")
    )
    made = project.objects({"steps": flags, "nvcc": [*flags, "-v"]}, more={"k.cu": source})

    def section(name, part):
        (project.folder / "a.o").write_bytes(made[f"{name}.o"])
        subprocess.run(["objcopy", "-O", "binary", "-j", part, "a.o", "part"], cwd=project.folder, check=True)
        return (project.folder / "part").read_bytes()

    assert section("steps", ".text") == section("nvcc", ".text") != b""
    assert section("steps", ".nv_fatbin") == section("nvcc", ".nv_fatbin") != b""


def test_options_in_files_mean_what_they_mean_to_nvcc(project):
    more = {"k.cu": '#define S(x) #x\n#define T(x) S(x)\nconst char *said = "<" T(V) ">";'}
    more |= {"plain.txt": '"-DV=a"', "quoted.txt": "-DV='x'", "empty.txt": "-DOTHER"}
    commands = {
        "two_words": ["--options-file", "plain.txt"],
        "joined": ["-optf=plain.txt"],
        "listed": ["-optf", "empty.txt,plain.txt"],
        "quoted": ["-optf", "quoted.txt"],
        "named": ["-DV=a", "-MD", "-MF=out/other.d", "-MT=target"],
    }
    made = project.objects(commands, more=more)
    assert [name for name in commands if b"<a>" not in made[f"{name}.o"]] == ["quoted"]
    assert b"<'x'>" in made["quoted.o"] and made["other.d"].startswith(b"target :")


def test_a_changed_options_file_of_ptxas_is_seen(project):
    commands = {"k": ["-arch=sm_80", "-Xptxas", "--options-file p.txt"]}
    slow, fast = (project.objects(commands, more={"p.txt": level})["k.o"] for level in ("-O0", "-O3"))
    # nvcc names its intermediate files anew each time, so the size is what can be compared.
    assert len(slow) != len(fast)


def test_two_objects_of_one_source_have_modules_of_their_own(project):
    source = "namespace { __global__ void k() {} struct A { A() { k<<<1, 1>>>(); } } a; }"
    made = project.objects({"one": ["-rdc=true"], "two": ["-rdc=true"]}, more={"k.cu": source})
    one, two = (set(re.findall(rb"__cudaRegisterLinkedBinary\w+", data)) for data in made.values())
    assert one and two and one.isdisjoint(two)


def test_link_time_optimisation_links(project):
    assert "linked.o" in project.objects({"k": ["-arch=sm_80", "-rdc=true", "-dlto"]})
