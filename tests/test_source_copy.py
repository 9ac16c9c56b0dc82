import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from wheelyard.build.source import neighbours, tripwires

from support.binaries import needs
from support.projects import commit_all, git, make_project, snapshot, write
from support.wheels import members_of

pytestmark = needs("git")


def asserting(expected, config=""):
    return f"smoke = \"python -c 'import demo; assert demo.answer() == {expected}'\"\n{config}"


def test_ignored_files_are_there_and_those_in_the_wheel_are_named(cli, tmp_path):
    files = {".gitignore": "*_pb2.py\nlocal.h\n", "demo/api_pb2.py": "API = 1\n", "local.h": "#define LOCAL 3"}
    project = commit_all(
        make_project(tmp_path / "p", asserting(3), prelude='#include "local.h"', answer="LOCAL", files=files)
    )
    assert "the wheel holds files that git ignores: demo/api_pb2.py\n" in cli("build", project).ok().err


def test_a_failure_says_what_was_left_out(cli, tmp_path):
    files = {
        "env/pyvenv.cfg": "",
        "env/a.h": "",
        "out/CMakeCache.txt": "",
        "data/big": "",
        "wheelhouse/old-1-py3-none-any.whl": "",
    }
    project = make_project(tmp_path / "p", "leave-out = './data/'", prelude='#include "env/a.h"', files=files)
    cli("build", project).fails(1, "env/a.h", ": data, env, out, wheelhouse/old-1-py3-none-any.whl.")


def test_a_module_from_an_earlier_build_in_place_never_ships(cli, tmp_path):
    own = f"demo/_native.cpython-3{sys.version_info.minor}-{os.uname().machine}-linux-gnu.so"
    project = make_project(tmp_path / "p", asserting(42))
    text = (project / "pyproject.toml").read_text()
    write(
        project, {"pyproject.toml": text.replace("[tool.wheelyard]", "package-data.demo = ['*.so']\n[tool.wheelyard]")}
    )
    write(project, {own: "stale", "demo/_native.cpython-39-x86_64-linux-gnu.so": "stale"})
    [built] = cli("build", project, "--json").ok().json["wheels"]
    assert [name for name in members_of(built["wheel"]) if name.endswith(".so")] == [own]


@pytest.mark.parametrize(
    "way", ["relative link", "absolute link", "link to a link", "named", "composed", "by way of the parent"]
)
def test_neighbours_are_seen_and_never_written_to(cli, tmp_path, way):
    top = write(tmp_path / "top", {"common/v.h": "#define V 1\n", "common/w.h": "#define W 20\n"})
    path = {
        "named": "'../common'",
        "composed": "os.pardir + '/com' + 'mon'",
        "by way of the parent": "'../../top/common'",
    }
    setup = f"common = {path.get(way, repr('common'))}\nopen(common + '/v.h', 'w').write('#define V 2')"
    prelude = '#include "v.h"\n#include "w.h"'
    project = make_project(
        top / "p", asserting(22), setup=setup, prelude=prelude, answer="V + W", extension="include_dirs=[common]"
    )
    (top / "alias").symlink_to(top / "common")
    if "link" in way:
        (project / "common").symlink_to(
            {"relative link": "../common", "absolute link": top / "common"}.get(way, "../alias")
        )
    before = snapshot(commit_all(project).parent)
    assert ("starting again" in cli("build", project).ok().err) == (way == "composed")
    assert snapshot(top) == before


@pytest.mark.parametrize("keeps_access_times", [True, False])
def test_an_optional_neighbour_deep_in_a_large_folder_is_found(cli, tmp_path, monkeypatch, keeps_access_times):
    monkeypatch.setattr(neighbours, "_MOST_FILES", 3)
    if not keeps_access_times:
        probe = tripwires._keeps_access_times
        monkeypatch.setattr(
            tripwires, "_keeps_access_times", lambda folder: folder == Path("/dev/shm") and probe(folder)
        )
    write(tmp_path / "large", {f"other/{number}": "" for number in range(5)} | {"fast/on": ""})
    config = asserting(
        1, "before-build = 'up=..; test -e $up/large/fast/on && echo 1 > n.h || echo 0 > n.h; test ! -d $up/absent'"
    )
    cli("build", make_project(tmp_path / "p", config, answer='\n#include "n.h"\n')).ok()


def test_an_untracked_project_gets_the_answers_of_the_repository_around_it(cli, tmp_path):
    git(commit_all(write(tmp_path / "home", {"notes/a.txt": "A"})), "tag", "v7")
    cli("build", make_project(tmp_path / "home/p", "before-build = 'test $(git describe --tags --dirty) = v7'")).ok()


def test_git_in_the_build_writes_nothing_back_even_from_a_hook(cli, tmp_path, monkeypatch):
    script = "git tag made && git config demo.key 1 && git rm -q --cached native.c && git remote get-url origin | grep example"
    project = commit_all(make_project(tmp_path / "p", f"before-build = '{script}'"))
    git(project, "remote", "add", "origin", "https://example.org/demo")
    before = snapshot(project)
    monkeypatch.setenv("GIT_DIR", str(project / ".git"))
    cli("build", project).ok()
    assert snapshot(project) == before


def test_a_git_lfs_pointer_does_not_ship(cli, tmp_path):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
    cli("build", make_project(tmp_path / "p", files={"demo/weights.py": pointer})).fails(
        1, "lfs-pointer", "git lfs pull"
    )


ORPHAN = """
import pathlib, subprocess, time
if os.getenv("FIRST"):
    writer = f"echo $$ > {marks}/pid; while :; do echo '#define V 1' > {{os.getcwd()}}/v.h; sleep 0.01; done"
    subprocess.Popen(["sh", "-c", writer], start_new_session=True, cwd="/", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env={env})
    time.sleep({seconds})
else:
    pathlib.Path("v.h").write_text("#define V 2"); time.sleep(0.2)
"""


@pytest.mark.parametrize(
    ("ending", "env"), [(signal.SIGHUP, None), (signal.SIGKILL, None), (signal.SIGKILL, {}), (None, {})]
)
def test_no_process_of_an_earlier_run_writes_into_a_later_one(cli, tmp_path, ending, env):
    setup = ORPHAN.format(marks=tmp_path, env=env, seconds=60 if ending else 0.2)
    project = make_project(tmp_path / "p", setup=setup, prelude='#include "v.h"', answer="V")
    first = subprocess.Popen([sys.executable, "-m", "wheelyard", "build", project], env=os.environ | {"FIRST": "1"})
    try:
        while ending and not (tmp_path / "pid").exists() and first.poll() is None:
            time.sleep(0.05)
        if ending:
            first.send_signal(ending)
        first.wait(60)
        write(project, {"pyproject.toml": (project / "pyproject.toml").read_text() + asserting(2)})
        cli("build", project).ok()
        if env is None:
            assert all(orphan.status() == psutil.STATUS_ZOMBIE for orphan in writers(tmp_path))
    finally:
        for orphan in writers(tmp_path):
            orphan.kill()


def writers(marks):
    return [
        child for child in psutil.process_iter(["cmdline"]) if f"> {marks}/pid" in " ".join(child.info["cmdline"] or ())
    ]


def test_variables_that_name_the_tree_name_the_copy(cli, tmp_path, monkeypatch):
    setup = "for name in ('PWD', 'WORKSPACE'): open(os.environ[name] + f'/demo/{name}.py', 'w').close()"
    before = snapshot(project := make_project(tmp_path / "p", setup=setup))
    for name in ("PWD", "WORKSPACE"):
        monkeypatch.setenv(name, str(project))
    [built] = cli("build", project, "--json").ok().json["wheels"]
    assert {"demo/PWD.py", "demo/WORKSPACE.py"} <= members_of(built["wheel"]).keys() and snapshot(project) == before


def test_hatchling_keeps_to_gitignore_wherever_the_copy_lies(cli, tmp_path):
    pyproject = '[project]\nname = "demo"\nversion = "1"\n[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"'
    files = {
        "pyproject.toml": pyproject,
        ".gitignore": "source\nsecret.json\n",
        "demo/__init__.py": "",
        "demo/secret.json": "",
    }
    [built] = cli("build", commit_all(write(tmp_path / "p", files)), "--json").ok().json["wheels"]
    assert [name for name in members_of(built["wheel"]) if name.startswith("demo/")] == ["demo/__init__.py"]


def test_a_search_up_to_the_root_copies_nothing_and_one_of_the_neighbours_only_what_it_wants(cli, tmp_path):
    write(
        tmp_path / "top",
        {f"{number}/large": "" for number in range(6)} | {"3/wanted.h": "#define V 3", "5/.git": "gitdir: ./gone"},
    )
    upwards = "import pathlib; [entry.is_dir() for folder in pathlib.Path.cwd().parents for entry in folder.iterdir()]"
    assert "starting again" not in cli("build", make_project(tmp_path / "top/p", setup=upwards)).ok().err
    search = "import glob; shutil.copy(glob.glob('../*/wanted.h')[0], '.')"
    project = make_project(tmp_path / "top/p", asserting(3), setup=search, prelude='#include "wanted.h"', answer="V")
    assert "reached for ../3/wanted.h;" in cli("build", project).ok().err


def test_git_knows_a_superproject_and_submodules_that_are_not_checked_out(cli, tmp_path):
    script = 'test -n \\"$(git rev-parse --show-superproject-working-tree)\\" && git submodule update --init && test -e inner/a'
    project = commit_all(make_project(tmp_path / "origin", f'before-build = "{script}"'))
    git(project, "submodule", "add", commit_all(write(tmp_path / "inner", {"a": ""})), "inner")
    outer = commit_all(write(tmp_path / "outer", {"b": ""}))
    git(outer, "submodule", "add", commit_all(project), "p")
    git(outer, "submodule", "update", "--init", "--recursive")
    git(outer / "p", "submodule", "deinit", "inner")
    cli("build", outer / "p").ok()


def test_what_a_build_byte_compiles_lies_in_pycache(cli, tmp_path):
    setup = "import compileall, glob; compileall.compile_dir('demo'); assert glob.glob('demo/__pycache__/*.pyc')"
    cli("build", make_project(tmp_path / "p", setup=setup)).ok()
