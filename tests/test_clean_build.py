"""The default build gives what a clean one does. The judges are an empty cache and `uv build`."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from support.binaries import needs
from support.projects import MODULE, commit_all, git, make_project, snapshot, write
from support.wheels import members_of, unpack

pytestmark = needs("git")

GENERATE = """
import os, pathlib, subprocess
here = pathlib.Path(__file__).resolve().parent
values = {
    "TOOL": subprocess.check_output(["make-a-number"], text=True),
    "VARIABLE": os.environ["DEMO" + "_PAD_TOKEN_ID".upper()],
    "DOWNLOAD": pathlib.Path(os.environ["DEMO_SERVER"], "number").read_text(),
    "NEIGHBOUR": sum(int(file.read_text()) for file in here.parent.glob("sha" + "red/*.txt")),
}
(here / "generated.h").write_text("".join(f"#define {name} {int(value)}\\n" for name, value in values.items()))
"""
PRELUDE = """
#include "generated.h"
#include <dep.h>
#include "own.h"
#if __has_include("optional.h")
#define OPTIONAL 1
#else
#define OPTIONAL 0
#endif
"""
BACKENDS = {
    "setuptools": {
        "system": '["setuptools"]\nbuild-backend = "setuptools.build_meta"',
        "setup.py": "import runpy; runpy.run_path('generate.py')\nfrom setuptools import *\n"
        "setup(packages=['demo'], ext_modules=[Extension('demo._native', ['native.c'], include_dirs=['include'])])",
    },
    "scikit-build-core": {
        "system": '["scikit-build-core"]\nbuild-backend = "scikit_build_core.build"',
        "CMakeLists.txt": """cmake_minimum_required(VERSION 3.21)
project(demo C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_SOURCE_DIR}/generate.py COMMAND_ERROR_IS_FATAL ANY)
Python_add_library(_native MODULE WITH_SOABI native.c)
target_include_directories(_native PRIVATE include)
install(TARGETS _native DESTINATION demo)""",
    },
    "meson-python": {
        "system": '["meson-python"]\nbuild-backend = "mesonpy"',
        "meson.build": """project('demo', 'c')
py = import('python').find_installation(pure: false)
run_command(py, meson.project_source_root() / 'generate.py', check: true)
py.extension_module('_native', 'native.c', include_directories: 'include', install: true, subdir: 'demo')
py.install_sources('demo/__init__.py', subdir: 'demo')""",
    },
}


class World:
    """A project and all around it. Each number has a digit of its own in the module's answer."""

    PARTS = ("TOOL", "VARIABLE", "DOWNLOAD", "NEIGHBOUR", "DEP", "OWN", "OPTIONAL", "FLAG")

    def __init__(self, folder, backend, monkeypatch):
        self.folder, self.project, self.monkeypatch = folder, folder / "project", monkeypatch
        self.values = dict.fromkeys(self.PARTS, 1) | {"OPTIONAL": 0}
        self.hiding = None
        files = dict(BACKENDS[backend])
        answer = " + ".join(f"{name} * {10**place}L" for place, name in enumerate(self.PARTS))
        files |= {
            "pyproject.toml": f'[build-system]\nrequires = {files.pop("system")}\n[project]\nname = "demo"\nversion = "1"',
            "native.c": MODULE % (PRELUDE, answer),
            "generate.py": GENERATE,
            "include/.keep": "",
            ".gitignore": "own.h\n",
            "demo/__init__.py": "from demo._native import answer\n",
        }
        commit_all(write(self.project, files))
        monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
        monkeypatch.setenv("C_INCLUDE_PATH", str(folder / "develop/include"))
        monkeypatch.setenv("DEMO_SERVER", str(folder / "server"))
        monkeypatch.setenv("CC", str(folder / "bin/my-cc"))

    def edit(self, chance):
        what = chance.choice([*self.PARTS, "hide", "hide", "python"])
        if what == "hide":
            self.hiding = None if self.hiding else chance.randint(1, 9)
        elif what == "python":
            write(self.project, {"demo/__init__.py": f"from demo._native import answer  # {chance.random()}\n"})
        elif what == "OPTIONAL":
            self.values[what] ^= 1
        else:
            self.values[what] = self.values[what] % 9 + 1

    def write(self):
        values = self.values
        files = {
            "bin/make-a-number": f"#!/bin/sh\necho {values['TOOL']}\n",
            "bin/my-cc": '#!/bin/sh\nexec cc -DFLAG=$DEMO_FLAG "$@"\n',
            "server/number": str(values["DOWNLOAD"]),
            "shared/a.txt": str(values["NEIGHBOUR"]),
            "develop/include/dep.h": f"#define DEP {values['DEP']}\n",
            "project/own.h": f"#define OWN {values['OWN']}\n",
            "project/include/dep.h": f"#define DEP {self.hiding}\n" if self.hiding else None,
            "project/optional.h": "" if values["OPTIONAL"] else None,
        }
        for name, text in files.items():
            (self.folder / name).unlink(missing_ok=True)
            if text is not None:
                write(self.folder, {name: text})
                (self.folder / name).chmod(0o755)
        self.monkeypatch.setenv("DEMO_PAD_TOKEN_ID", str(values["VARIABLE"]))
        self.monkeypatch.setenv("DEMO_FLAG", str(values["FLAG"]))
        seen = values | {"DEP": self.hiding or values["DEP"]}
        return sum(seen[name] * 10**place for place, name in enumerate(self.PARTS))


def built(cli, project, *flags):
    [result] = cli("build", project, "--json", *flags).ok().json["wheels"]
    return Path(result["wheel"])


def empty_cache(folder, kept):
    """With only the downloads of the usual one."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name in ("uv", "toolchains"):
        (folder / name).symlink_to(kept / "cache" / name)
    return folder


@pytest.mark.parametrize(
    ("backend", "seed", "steps"),
    [("setuptools", 0, 4), *(pytest.param(name, 1, 10, marks=pytest.mark.heavy) for name in BACKENDS)],
)
def test_after_any_edit_the_default_build_equals_one_from_an_empty_cache(
    cli, tmp_path, monkeypatch, kept, backend, seed, steps
):
    world, chance = World(tmp_path / "world", backend, monkeypatch), random.Random(f"{backend}{seed}")
    for step in range(steps):
        expected = world.write()
        warm = built(cli, world.project)
        with monkeypatch.context() as patch:
            patch.setenv("WHEELYARD_CACHE_DIR", str(empty_cache(tmp_path / "empty", kept)))
            assert members_of(warm) == members_of(built(cli, world.project, "-w", "clean"))
        site = unpack(tmp_path / f"site{step}", warm)
        assert (
            int(subprocess.check_output([sys.executable, "-c", "import demo; print(demo.answer())"], cwd=site))
            == expected
        )
        for _ in range(chance.randint(1, 2)):
            world.edit(chance)


SCM_PROJECTS = {
    "setuptools": '["setuptools", "setuptools-scm"]\nbuild-backend = "setuptools.build_meta"\n'
    '[tool.setuptools_scm]\n[tool.setuptools.packages.find]\ninclude = ["demo*"]\n'
    '[tool.setuptools.package-data]\ndemo = ["static/*"]',
    "hatchling": '["hatchling", "hatch-vcs"]\nbuild-backend = "hatchling.build"\n'
    '[tool.hatch.version]\nsource = "vcs"\n[tool.hatch.build]\nartifacts = ["*_pb2.py", "demo/static"]',
}
BEFORE_THE_TAG = ("submodule", "chain of links", "absolute link", "link out", "odd names", "attributes")
AFTER_THE_TAG = ("ignored", "untracked", "edited", "same size", "staged", "deleted", "one more commit", "environment")
CLONES = (
    "plain",
    "autocrlf",
    "conditional autocrlf",
    "worktree",
    "shallow",
    "separate git dir",
    "sparse",
    "split index",
)


def odd_checkout(folder, backend, before, clone, after):
    origin, checkout = folder / "origin", folder / "my checkout"
    pyproject = f'[project]\nname = "demo"\ndynamic = ["version"]\n[build-system]\nrequires = {SCM_PROJECTS[backend]}\n'
    files = {"pyproject.toml": pyproject, ".gitignore": "*_pb2.py\nstatic/\n", "docs/a.md": "A\n"}
    commit_all(write(origin, files | {"demo/__init__.py": "", "demo/a.py": "A = 1\n", "demo/b.py": "B = 1\n"}))
    write(folder, {"common/shared.py": "S = 1\n"})
    if "submodule" in before:
        git(origin, "submodule", "add", commit_all(write(folder / "inner", {"inner.py": "I = 1\n"})), "demo/inner")
    if "chain of links" in before:
        (origin / "demo/second.py").symlink_to("./a.py")
        (origin / "demo/first.py").symlink_to("../demo/second.py")
    if "absolute link" in before:
        (origin / "demo/absolute.py").symlink_to(folder / "common/shared.py")
    if "link out" in before:
        (origin / "demo/outside.py").symlink_to("../../common/shared.py")
    if "odd names" in before:
        write(origin, {"demo/größe, 1.txt": "x\n", "demo/build/lib/kept.py": "", "demo/wheelhouse/kept.py": ""})
    if "attributes" in before:
        write(origin, {".gitattributes": "*.py text eol=crlf\n"})
    git(commit_all(write(origin, {"docs/b.md": ""})), "tag", "-a", "-m", "Release", "v1.2.0")
    if clone == "worktree":
        git(origin, "worktree", "add", "--detach", checkout)
    else:
        flags = {
            "autocrlf": ["--config=core.autocrlf=true", "--recurse-submodules"],
            "shallow": ["--depth=1", "--recurse-submodules"],
            "separate git dir": [f"--separate-git-dir={folder}/elsewhere.git", "--recurse-submodules"],
        }
        git(folder, "clone", *flags.get(clone, []), origin.as_uri(), checkout)
    if clone == "conditional autocrlf":
        write(folder, {"windows.inc": "[core]\nautocrlf = true\n"})
        git(checkout, "config", f"includeIf.gitdir:{folder}/.path", str(folder / "windows.inc"))
        (checkout / "demo/a.py").write_bytes(b"A = 1\r\n")
        git(checkout, "add", "demo/a.py")
    if clone == "sparse":
        git(checkout, "sparse-checkout", "set", "demo")
    if clone == "split index":
        git(checkout, "update-index", "--split-index")
    if "one more commit" in after:
        git(checkout, "commit", "--allow-empty", "--message", "More")
    if "ignored" in after:
        write(checkout, {"demo/api_pb2.py": "API = 1\n", "demo/static/app.js": "app()\n"})
    if "untracked" in after:
        write(checkout, {"demo/new.py": "N = 1\n"})
    if "edited" in after or "staged" in after:
        write(checkout, {"demo/a.py": "A = 22\n"})
    if "staged" in after:
        git(checkout, "add", "demo/a.py")
    if "same size" in after:
        write(checkout, {"demo/b.py": (checkout / "demo/b.py").read_bytes().replace(b"1", b"2")})
    if "deleted" in after:
        (checkout / "demo/b.py").unlink()
    if "environment" in after:
        write(checkout, {".venv/pyvenv.cfg": "", ".venv/.gitignore": "*", ".venv/lib/x.py": ""})
    return checkout


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(8, 40))])
def test_members_and_version_are_those_of_uv_build(cli, tmp_path, kept, seed):
    chance = random.Random(seed)
    before, after = chance.sample(BEFORE_THE_TAG, 3), chance.sample(AFTER_THE_TAG, chance.choice([0, 1, 2]))
    checkout = odd_checkout(
        tmp_path / "w", chance.choice(list(SCM_PROJECTS)), before, CLONES[seed % len(CLONES)], after
    )
    untouched = snapshot(tmp_path / "w")
    ours = built(cli, checkout)
    assert snapshot(tmp_path / "w") == untouched
    command = [uv.find_uv_bin(), "build", "--wheel", "--python", sys.executable, "--cache-dir", kept / "cache/uv"]
    subprocess.run([*command, "--out-dir", tmp_path / "uv"], cwd=checkout, check=True, capture_output=True)
    [theirs] = (tmp_path / "uv").glob("*.whl")

    def payload(wheel):
        return wheel.name, {name: data for name, data in members_of(wheel).items() if ".dist-info/" not in name}

    assert payload(ours) == payload(theirs), (before, after)


def test_a_cache_path_may_hold_a_space(cli, tmp_path, monkeypatch, kept):
    from wheelyard.files import command_cache_root

    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(empty_cache(tmp_path / "my cache", kept)))
    project = make_project(tmp_path / "p", "before-build = '$CC --version && test -d $PWD'\ncompiler-cache = false")
    try:
        assert built(cli, project).exists()
    finally:
        shutil.rmtree(command_cache_root())
