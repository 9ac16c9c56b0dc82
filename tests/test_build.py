import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import wheelyard

from support.binaries import MACHINE, embedding, fatbin, needs, stub
from support.projects import ROOT, commit_all, git, make_project, snapshot, stand_in_torch, torch_project, write
from support.wheels import PYTHON, assert_valid, info_file, members_of, requirements_of, unpack

GPU_CODE = embedding(fatbin(("sm", 90)))


@pytest.fixture
def build(cli):
    def run(project, *flags) -> Path:
        [built] = cli("build", project, "--json", *flags).ok().json["wheels"]
        assert_valid(Path(built["wheel"]))
        return Path(built["wheel"])

    return run


@pytest.fixture
def refused(cli, tmp_path):
    def run(project, status, *phrases):
        outcome = cli("build", project).fails(status, *phrases)
        assert not (tmp_path / "wheelhouse").exists()
        return outcome

    return run


@pytest.fixture
def torches(tmp_path, monkeypatch):
    folder = tmp_path / "find links"
    stand_in_torch(folder, "2.13.0", "cpu")
    stand_in_torch(folder, "2.14.1", "cu130", labelled=False)
    monkeypatch.setenv("PIP_FIND_LINKS", folder.name)
    return folder


@pytest.fixture
def nvcc_on_path(tmp_path, monkeypatch):
    """Answers only the questions about its version and home. No test here compiles with it."""
    home = tmp_path / "toolkit"
    write(
        home, {"bin/nvcc": f"#!/bin/sh\necho 'release 13.0, V13.0.88'\necho '#$ TOP={home}' >&2\n", "bin/neighbour": ""}
    )
    for program in (home / "bin").iterdir():
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(home / "bin"), prepend=":")
    monkeypatch.setenv("CUDA_HOME", str(home))
    return home


def answer_of(wheel, tmp_path):
    site = unpack(tmp_path / "site", wheel)
    return int(subprocess.check_output([sys.executable, "-c", "import demo; print(demo.answer())"], cwd=site))


def test_the_first_example(tmp_path):
    [built] = wheelyard.build_wheels(ROOT / "examples/hello", tmp_path / "out")
    assert re.fullmatch(rf"hello-1\.0\.0-{PYTHON}-{PYTHON}-manylinux.*_{MACHINE}\.whl", built.wheel.name)
    assert len(built.smoke.loaded) == 1
    assert json.loads(info_file(built.wheel, "wheelyard.json"))["variant"] == f"{PYTHON}-linux_{MACHINE}"


@needs("git")
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_hooks_and_patches_act_on_a_copy(build, tmp_path, newline):
    config = """
    patches = "patches/*.patch"
    before-build = "python -c 'import six' && echo \\"#define MORE $MORE\\" > more.h"
    build-requires = "six"
    env.MORE = 100
    config-settings."--build-option" = "--build-number=7"
    test-requires = "six"
    smoke = "python -c 'import demo, six; assert demo.answer() == 107'"
    """
    repository = tmp_path / "my repo"
    project = make_project(repository / "python", config, answer="MORE + 1", prelude='#include "more.h"')
    commit_all(repository)
    (project / "native.c").write_text((project / "native.c").read_text().replace("MORE + 1", "MORE + 7"))
    write(project, {"patches/1.patch": git(project, "diff", "--relative").replace("\n", newline)})
    git(project, "checkout", ".")
    before = snapshot(repository)
    wheel = build(project)
    assert wheel.name.startswith("demo-1.2.0-7-")
    assert answer_of(wheel, tmp_path) == 107
    assert snapshot(repository) == before


@needs("git")
def test_the_copy_has_history_submodules_and_uncommitted_work_but_no_leftovers(build, tmp_path):
    inner = commit_all(write(tmp_path / "inner", {"inner.h": "#define INNER 1"}))
    probe = 'test "$(git describe --tags)" = v1 && git submodule update --init && test -e ignored'
    project = make_project(tmp_path / "p", f"before-build = '{probe}'", files={".gitignore": "ignored"})
    git(commit_all(project), "submodule", "add", inner, "inner")
    git(commit_all(project), "tag", "v1")
    stale = {
        f"build/lib.linux-{MACHINE}-cpython-3{sys.version_info.minor}/demo/stale.py": "",
        "ignored": "",
        "demo/new.py": "",
    }
    make_project(project, f"before-build = '{probe}'", answer="INNER", prelude='#include "inner/inner.h"', files=stale)
    wheel = build(project)
    assert answer_of(wheel, tmp_path) == 1
    assert [name for name in members_of(wheel) if name.endswith(".py")] == ["demo/__init__.py", "demo/new.py"]


def test_an_outside_library_is_vendored(build, tmp_path):
    folder = stub(tmp_path / "host", "libfoo.so", value=5).parent
    extension = f"libraries=['foo'], library_dirs=['{folder}'], runtime_library_dirs=['{folder}']"
    wheel = build(make_project(tmp_path / "p", answer="libfoo()", prelude="int libfoo(void);", extension=extension))
    shutil.rmtree(folder)
    assert answer_of(wheel, tmp_path) == 5


def test_a_torch_project_with_no_config_is_labelled_and_pinned(cli, torches, tmp_path, nvcc_on_path):
    (torches / f"torch-2.14.1-{PYTHON}-{PYTHON}-manylinux_2_17_{MACHINE}.whl").unlink()
    probe = """
assert not shutil.which("nvcc") and shutil.which("neighbour")
assert not {"CUDA_HOME", "FORCE_CUDA"} & set(os.environ)
assert os.environ["BUILD_VERSION"] == "1.2.0+cpu.torch2.13"
"""
    project = torch_project(tmp_path / "p", setup=probe)
    if Path("/proc/driver/nvidia").exists():
        pytest.skip("the default accelerator differs beside a GPU")
    assert "torch 2.13.0+cpu replaces the build requirement `torch>=2`" in cli("build", project).ok().err
    [wheel] = (tmp_path / "wheelhouse").iterdir()
    assert wheel.name.startswith("demo-1.2.0+cpu.torch2.13-")
    assert requirements_of(wheel) == ["torch==2.13.0"]
    assert json.loads(info_file(wheel, "wheelyard.json"))["torch"] == "2.13.0+cpu"


def test_a_cuda_variant_gets_what_torch_builds_expect(build, torches, tmp_path, nvcc_on_path):
    probe = f"""
assert os.environ["CUDA_HOME"] == "{nvcc_on_path}" and os.environ["FORCE_CUDA"] == "1"
assert os.environ["TORCH_CUDA_ARCH_LIST"] == "9.0" and os.environ["CUDAARCHS"] == "90-real"
"""
    config = 'torch = 2.14\naccelerators = "cu130"\ngpu-archs = "sm_90"\ntorch-pin = "minor"'
    wheel = build(torch_project(tmp_path / "p", config, probe, prelude=GPU_CODE), "--channel", "nightly")
    assert re.match(r"demo-1\.2\.0\.dev\d{8}\+cu130\.torch2\.14-", wheel.name)
    assert requirements_of(wheel) == ["torch~=2.14.1"]


def test_a_cuda_variant_without_gpu_code_fails_with_the_likely_cause(refused, torches, tmp_path, nvcc_on_path):
    setup = "cuda = False and torch.cuda.is_available()"
    project = torch_project(tmp_path / "p", 'torch = 2.14\naccelerators = "cu130"', setup, files={"k.cu": ""})
    refused(project, 1, "no-gpu-code", "line 5 of setup.py", "torch.cuda.is_available()")


def test_a_cpu_variant_with_gpu_code_fails(refused, tmp_path):
    refused(make_project(tmp_path / "p", 'accelerators = "cpu"', prelude=GPU_CODE), 1, "CPU variant")


def test_another_torch_is_never_substituted(refused, torches, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    refused(
        torch_project(tmp_path / "p", 'torch = 2.14\naccelerators = "cpu"'), 2, "torch 2.14.1+cpu", "PIP_FIND_LINKS"
    )


def test_a_failed_compile_shows_the_first_error_and_keeps_the_log(refused, tmp_path):
    prelude = "int first = undeclared_one;\n" + "\n".join(f"int later{n} = undeclared_{n};" for n in range(30))
    err = refused(make_project(tmp_path / "p", prelude=prelude), 1, "native.c:3", "undeclared_one").err
    assert "undeclared_29" not in err
    assert "undeclared_29" in Path(re.search(r"log is in (.*)", err)[1]).read_text()


def test_a_missing_library(refused, tmp_path):
    refused(make_project(tmp_path / "p", extension="libraries=['nosuchthing']"), 1, "-lnosuchthing")


def test_a_missing_compiler(refused, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    refused(make_project(tmp_path / "p"), 2, "needs a C compiler", "no-such-cc")


def test_a_mistyped_key(refused, tmp_path):
    refused(make_project(tmp_path / "p", 'before-buidl = "x"'), 2, "pyproject.toml", "before-buidl", "before-build")


def test_a_patch_that_matches_nothing_or_does_not_apply(refused, tmp_path):
    refused(make_project(tmp_path / "p", 'patches = "*.patch"'), 2, "no file matches")
    write(tmp_path / "p", {"a.patch": "--- a/native.c\n+++ b/native.c\n@@ -1 +1 @@\n-no such line\n+other\n"})
    refused(tmp_path / "p", 1, "a.patch does not apply")


@pytest.mark.parametrize(
    ("module", "phrase"), [("import no_such_module", "no_such_module"), ("import os; os.abort()", "status -6")]
)
def test_a_wheel_that_does_not_load_is_withheld(refused, tmp_path, module, phrase):
    refused(make_project(tmp_path / "p", files={"demo/__init__.py": module}), 1, "does not load", phrase)


@pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="this machine has the driver")
def test_what_needs_an_absent_driver_is_reported_as_not_run(cli, tmp_path):
    driver = stub(tmp_path / "stubs", "libcuda.so.1")
    project = make_project(
        tmp_path / "p", answer="libcuda()", prelude="int libcuda(void);", extension=f"extra_objects=['{driver}']"
    )
    assert re.search(r"not run: .*_native.*GPU driver \(libcuda.so.1\)", cli("build", project).ok().out)


@pytest.mark.heavy
@needs("git")
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_wheelyard_works_when_installed_outside_its_checkout(tmp_path, origin):
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "wheelhouse")
    copy = commit_all(shutil.copytree(ROOT, tmp_path / "copy", ignore=leftovers))
    requirement = f"git+file://{copy}"
    if origin == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", "dist", copy], check=True)
        [requirement] = (tmp_path / "dist").glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", "env"], check=True)
    subprocess.run(["env/bin/pip", "install", "--quiet", requirement], check=True)
    example = shutil.move(copy / "examples/hello", tmp_path / "hello")
    shutil.rmtree(copy)
    subprocess.run(["env/bin/wheelyard", "build", example], check=True)
    assert len(list((tmp_path / "wheelhouse").glob("hello-*manylinux*.whl"))) == 1


@pytest.mark.parametrize("name", ["gcc-12", "x86_64-linux-gnu-gcc", "cc.real"])
def test_a_compiler_may_have_any_name(cli, tmp_path, monkeypatch, name):
    write(tmp_path, {f"bin/{name}": '#!/bin/sh\nexec cc -DANSWER=7 "$@"\n'})
    (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "bin" / name))
    cli("build", make_project(tmp_path / "project", answer="ANSWER")).ok()


@needs("cmake")
def test_switches_reach_cmake_past_a_toolchain_file_of_the_projects_own(cli, tmp_path):
    config = "env.USE_MORE = 7"
    setup = "import subprocess; subprocess.check_call('cmake -B out -DCMAKE_TOOLCHAIN_FILE=own.cmake' * ('bdist_wheel' in sys.argv), shell=True)"
    lists = 'cmake_minimum_required(VERSION 3.21)\nproject(p NONE)\nfile(WRITE ${CMAKE_SOURCE_DIR}/n.h "${USE_MORE} + ${OWN}")'
    files = {"CMakeLists.txt": lists, "own.cmake": "set(OWN 30)"}
    project = make_project(tmp_path / "p", config, setup=setup, answer='\n#include "n.h"\n', files=files)
    assert answer_of(cli("build", project, "--json").ok().json["wheels"][0]["wheel"], tmp_path) == 37
