import json
import shutil
from pathlib import Path

import pytest

from support.binaries import needs
from support.projects import MODULE, commit_all, git, make_project, write
from support.servers import serving
from support.wheels import assert_valid, members_of

FILES = {
    "demo/a.py": "A = 1\n",
    "demo/b.py": "B = 1\n",
    "docs/guide.md": "Guide\n",
    "tests/test_a.py": "pass\n",
    "README.md": "One\n",
}

CMAKE_PROJECT = {
    "pyproject.toml": """
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "demo"
version = "1.2.0"
readme = "README.md"
[tool.scikit-build]
wheel.exclude = ["*_local.py"]
""",
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.21)
project(demo C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
file(STRINGS demo/answer.py answer)
Python_add_library(_native MODULE WITH_SOABI native.c)
target_compile_definitions(_native PRIVATE ANSWER=${answer}${USE_MORE})
install(TARGETS _native DESTINATION demo)
""",
    "native.c": MODULE % ("", "ANSWER"),
    "demo/__init__.py": "from demo._native import answer\n",
    "demo/answer.py": "41\n",
}


def contents(wheel):
    """Without the record of how it was made."""
    return {
        name: data for name, data in members_of(wheel).items() if not name.endswith(("/RECORD", "wheelyard-reuse.json"))
    }


@pytest.fixture
def build(cli, tmp_path):
    def run(project, *flags, how, why=""):
        shutil.rmtree(tmp_path / "wheelhouse", ignore_errors=True)
        outcome = cli("build", project, "--json", "--reuse", *flags).ok()
        [built] = outcome.json["wheels"]
        assert (built["how"], why in outcome.err) == (how, True), outcome.err
        wheel = Path(built["wheel"])
        assert_valid(wheel)
        run.cache, run.contents = built["cache"], contents(wheel)
        if how != "built":
            assert outcome.err.count("taking on trust") == 1
            [clean] = cli("build", project, "--json", "-w", "clean", *flags, "--no-reuse").ok().json["wheels"]
            assert (wheel.name, run.contents) == (Path(clean["wheel"]).name, contents(Path(clean["wheel"])))
        return wheel

    return run


@pytest.fixture
def project(tmp_path):
    folder = make_project(tmp_path / "p", files=FILES)
    pyproject = folder / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("[tool.setuptools]", 'readme = "README.md"\n[tool.setuptools]'))
    return folder


def test_python_files_and_docs_are_swapped_and_equal_a_clean_build(build, project):
    build(project, how="built")
    build(project, how="reused")
    write(
        project,
        {
            "demo/a.py": "A = 2\n",
            "demo/new.py": "N = 1\n",
            "docs/guide.md": "",
            "docs/new.md": "",
            "README.md": "Two\n",
        },
    )
    (project / "demo/b.py").rename(project / "demo/c.py")
    (project / "tests/test_a.py").rename(project / "tests/test_b.py")
    write(project, {"tests/test_a.py": ""})
    build(project, how="edited")
    assert build.contents["demo-1.2.0.dist-info/METADATA"].endswith(b"\n\nTwo\n")
    assert ".dev" in build(project, "--channel", "nightly", "--build-tag", "2", how="reused").name
    for channel in ("test", "release"):
        build(project, "--channel", channel, how="built", why="always runs the backend")
        assert not any(name.endswith("reuse.json") for name in members_of(next(Path("wheelhouse").iterdir())))


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"native.c": MODULE % ("", "43")}, "native.c changed"),
        ({"demo/sub/__init__.py": ""}, "demo/sub/__init__.py is new"),
        ({"demo/data.json": "{}"}, "neither Python nor docs"),
    ],
)
def test_other_changes_go_through_the_backend(build, project, change, why):
    build(project, how="built")
    build(write(project, change), how="built", why=why)


@pytest.mark.parametrize(
    ("config", "setup"),
    [
        ("", "import runpy; runpy.run_path('demo/a.py')"),
        ("", "open('demo/a.py').read()"),
        ("", "shutil.copy('demo/a.py', 'demo/b.py')"),
        ("before-build = 'cat demo/a.py'", ""),
        ("before-build = 'mv demo/a.py demo/moved.py'", ""),
        ("rebuild-on = 'demo/**/a.py'", ""),
        ("rebuild-on = './demo/a.py'", ""),
    ],
)
def test_a_python_file_that_feeds_the_build_is_not_swapped(build, tmp_path, config, setup):
    project = make_project(tmp_path / "p", config, setup=setup, files=FILES)
    build(project, how="built")
    build(write(project, {"demo/a.py": "A = 2\n"}), how="built", why="demo/a.py changed")


def test_a_folder_that_the_build_lists(build, tmp_path):
    project = make_project(tmp_path / "p", setup="os.listdir('demo')", files=FILES)
    build(project, how="built")
    build(write(project, {"demo/new.py": ""}), how="built", why="demo/new.py is new")
    (project / "demo/a.py").unlink()
    build(project, how="built", why="demo/a.py was deleted")


def test_only_those_who_ask_get_an_earlier_wheel(cli, tmp_path):
    def how(project, *flags):
        return cli("build", project, "--json", *flags).ok().json["wheels"][0]["how"]

    plain, configured = make_project(tmp_path / "plain"), make_project(tmp_path / "configured", "reuse = true")
    assert [how(plain), how(plain), how(plain, "--reuse-from", "wheelhouse")] == ["built", "built", "reused"]
    assert [how(configured), how(configured), how(configured, "--no-reuse")] == ["built", "reused", "built"]


@needs("git")
def test_one_project_of_a_repository_never_serves_another(build, tmp_path):
    for name in ("alpha", "beta"):
        pyproject = make_project(tmp_path / "repo" / name) / "pyproject.toml"
        pyproject.write_text(pyproject.read_text().replace('name = "demo"', f'name = "{name}"'))
    commit_all(tmp_path / "repo")
    shutil.copytree(build("repo/alpha", how="built").parent, "artifact")
    assert build("repo/beta", "--reuse-from", "artifact", how="built").name.startswith("beta-")


def test_the_config_a_compilers_variable_and_a_neighbour_count_and_the_wheel_names_none(build, tmp_path, monkeypatch):
    write(tmp_path / "sdk", {"sdk.h": "#define SDK 1"})
    options = {"prelude": '#include "sdk.h"', "answer": "SDK", "extension": "include_dirs=['../sdk']"}
    project = make_project(tmp_path / "p", "env.PAD_TOKEN_ID = 1", **options)
    build(project, how="built")
    monkeypatch.setenv("MY_API_TOKEN", "hunter2")
    members = members_of(build(project, how="reused"))
    assert not [name for name, data in members.items() if b"hunter2" in data or bytes(tmp_path) in data]
    build(make_project(project, "env.PAD_TOKEN_ID = 2", **options), how="built", why="the config changed")
    monkeypatch.setenv("CFLAGS", "-O1")
    build(project, how="built", why="a compiler's variable changed")
    write(tmp_path / "sdk", {"sdk.h": "#define SDK 2"})
    build(project, how="built", why="a file beside the project changed")


@needs("git")
def test_a_version_from_git_is_never_stale(build, tmp_path):
    project = make_project(tmp_path / "p", requires='"setuptools-scm"', files=FILES)
    text = (project / "pyproject.toml").read_text().replace('version = "1.2.0"', 'dynamic = ["version"]')
    git(commit_all(write(project, {"pyproject.toml": text + "[tool.setuptools_scm]"})), "tag", "v1.0")
    assert build(project, how="built").name.startswith("demo-1.0-")
    build(project, how="reused")
    git(commit_all(write(project, {"demo/a.py": "A = 2\n"})), "tag", "v1.1")
    assert build(project, how="built", why="git state").name.startswith("demo-1.1-")


@needs("cmake")
def test_a_cmake_project(build, tmp_path):
    project = write(tmp_path / "p", FILES | CMAKE_PROJECT)
    write(
        project,
        {
            "pyproject.toml": CMAKE_PROJECT["pyproject.toml"]
            + "[tool.wheelyard]\nenv.USE_MORE = 7\nsmoke = \"python -c 'import demo; assert demo.answer() % 10 == 7'\""
        },
    )
    build(project, how="built")
    build(write(project, {"demo/a.py": "A = 2\n", "demo/new.py": "", "README.md": "Two\n"}), how="edited")
    build(write(project, {"demo/answer.py": "42\n"}), how="built", why="demo/answer.py changed")
    build(write(project, {"demo/my_local.py": ""}), how="built", why="demo/my_local.py is new")


def test_earlier_wheels_from_an_artifact_or_an_index(build, project, tmp_path, kept):
    wheel = shutil.copy(build(project, how="built"), write(tmp_path / "index/demo", {"index.html": ""}))
    write(tmp_path / "index/demo", {"index.html": f'<a href="{Path(wheel).name}">wheel</a>'})
    write(project, {"demo/a.py": "A = 2\n"})
    with serving(tmp_path / "index") as url:
        for place in ("index", url):
            shutil.rmtree(kept / "cache/wheels")
            build(project, "--reuse-from", place, how="edited")
    assert json.loads(build.contents["demo-1.2.0.dist-info/wheelyard.json"])["reuse-key"]


def test_a_wheel_that_was_edited_by_hand_is_not_reused(build, cli, project, kept):
    cli("edit", build(project, how="built"), "--add-requires", "more", "-w", "changed").ok()
    cli("edit", "wheelhouse/" + next(Path("wheelhouse").iterdir()).name, "--build-tag", "2", "-w", "tagged").ok()
    for place, how in (("changed", "built"), ("tagged", "reused")):
        shutil.rmtree(kept / "cache/wheels")
        build(project, "--reuse-from", place, how=how)
