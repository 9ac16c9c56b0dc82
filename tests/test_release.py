import tomllib
from pathlib import Path

import pytest

from wheelyard.config.change import set_keys
from wheelyard.config.project import Project

from support.projects import commit_all, git, make_project, write
from support.servers import serving

WORKFLOW = """\
# see acme/infra/.github/workflows/a.yml@main
jobs:
  a: {uses: acme/infra/.github/workflows/a.yml@MOVED, with: {other: "Acme/Infra@MOVED"}}  # acme/infra@main
  b: don't run "echo #1" acme/infra/x@MOVED # it's acme/infra@main
  c: acme/infra/x@maintenance acme/infra@main-2 acme/infra@main/x acme/infra@main.old
  d: acme/infra-two/x@main notacme/infra@main other/acme/infra@main other/repo@main
  e: pip install git+https://github.com/acme/infra.git@MOVED#egg=infra
"""
CONFIG = """
ci.install = "git+https://github.com/acme/infra@main"  # ours
ci.registry = "ghcr.io/acme"
release.repositories = ["acme/infra"]
gpu-archs = ["9.0+PTX"]
pins.xla = {repository = "https://example.org/xla", release = "r{version}"}
pins.floating.repository = "../companion"
[[tool.wheelyard.release.edits]]
files = ["pyproject.toml", "**/*.sh"]
find = "+PTX"
replace = ""
[[tool.wheelyard.release.edits]]
files = "ci/*.sh"
find = 'clone (\\S+)$'
replace = 'clone -b r{version} \\1'
regex = true
"""


@pytest.fixture
def repo(cli, tmp_path, monkeypatch):
    commit_all(write(tmp_path / "companion", {"a": ""}))
    git(tmp_path / "companion", "branch", "stable")
    files = {
        ".github/actions/x/action.yml": WORKFLOW.replace("MOVED", "main").replace("\n", "\r\n"),
        ".github/ci_commit_pins/xla.txt": "a" * 40,
        ".github/ci_commit_pins/floating.txt": "stable",
        "ci/build.sh": b"ARCHS=9.0+PTX # \xe9\r\ngit clone xla\r\n",
    }
    project = make_project(tmp_path / "my repo", CONFIG, files=files)
    (project / "ci/build.sh").chmod(0o755)
    cli("generate", "workflows", project).ok()
    commit_all(project)
    for key, value in (("user.name", "Tester"), ("user.email", "tester@example.org")):
        git(project, "config", key, value)
    git(tmp_path, "init", "--bare", "--quiet", "remote")
    git(project, "remote", "add", "origin", "../remote")
    monkeypatch.chdir(project)
    return project


def state(repo):
    return [
        git(repo, *command)
        for command in (["for-each-ref"], ["status", "--porcelain", "--branch"], ["worktree", "list"])
    ]


def configure(repo, old, new):
    Path("pyproject.toml").write_text(Path("pyproject.toml").read_text().replace(old, new, 1))
    commit_all(repo)


def test_a_cut_makes_every_change_once_and_pushes_nothing(cli, repo, tmp_path):
    with serving(write(tmp_path / "site", {"jobs": "{}", "tests": "a.py::test_b\n"})) as url:
        configure(
            repo, "ci.registry", f"ci.disabled_jobs = '{url}/jobs'\nci.disabled-tests = '{url}/tests'\nci.registry"
        )
        before, [image] = state(repo), cli("images", "--json").json["images"]
        shown = cli("release", "cut", "1.2", "--bump", "--dry-run").ok().out
        assert state(repo) == before and "+r1.2" in shown and '+version = "1.3.0"' in shown
        cut = cli("release", "cut", "1.2", "--bump", "--json").ok().json
    assert cut["diff"].replace("\r", "").splitlines()[:5] == shown.splitlines()[:5] and len(cut["warnings"]) == 1
    assert Project().stated_version == "1.3.0" and git(repo, "diff", "--name-only", "HEAD~") == "pyproject.toml\n"
    after = state(repo)
    assert "already" in cli("release", "cut", "1.2", "--bump").ok().out
    assert state(repo) == after and not git(tmp_path / "remote", "for-each-ref")

    git(repo, "checkout", "release/1.2")
    assert git(repo, "log", "-1", "--format=%an %s") == "Tester [RELEASE-ONLY CHANGES] Branch Cut for Release 1.2\n"
    assert Path(".github/actions/x/action.yml").read_bytes().decode() == WORKFLOW.replace(
        "MOVED", "release/1.2"
    ).replace("\n", "\r\n")
    assert Path("ci/build.sh").read_bytes() == b"ARCHS=9.0 # \xe9\r\ngit clone -b r1.2 xla\r\n"
    assert Path("ci/build.sh").stat().st_mode & 0o100
    assert Path(".github/ci_commit_pins/floating.txt").read_text() == git(tmp_path / "companion", "rev-parse", "stable")
    project = Project()
    ci = project.config.ci
    assert (project.stated_version, ci.channel, project.config.gpu_archs) == ("1.2.0", "test", ("9.0",))
    assert project.config.release.edits[0].find == "+PTX" and "# ours" in Path("pyproject.toml").read_text()
    assert (Path(ci.disabled_jobs).read_text(), Path(ci.disabled_tests).read_text()) == ("{}", "a.py::test_b\n")
    assert ci.image_tags == {image["name"]: image["reference"].rpartition(":")[2]}
    assert "acme/infra@release/1.2" in Path(".github/workflows/wheelyard.yml").read_text()
    cli("generate", "workflows", "--check").ok()


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ('find = "+PTX"', 'find = "+PXT"', "nowhere in pyproject.toml"),
        ('"ci/*.sh"', '"*.sh"', "no tracked file matches"),
        ("(\\S+)$", "(", "regular expression"),
        ("../companion", "../gone", "cannot be read"),
        ('version = "1.2.0"', 'version = "1.4.0"', "version is 1.4.0"),
        ("ci.registry", "ci.nightly = 'x'\nci.registry", "my repo/pyproject.toml: `ci.nightly`"),
    ],
)
def test_a_failure_leaves_the_repository_as_it_was(cli, repo, old, new, phrase):
    configure(repo, old, new)
    before = state(repo)
    cli("release", "cut", "1.2", "--bump").fails(2, phrase)
    assert state(repo) == before


def test_a_dirty_tree_is_refused_and_a_late_failure_is_undone(cli, repo):
    write(repo, {"native.c": ""})
    cli("release", "cut", "1.2").fails(2, "uncommitted", "native.c")
    git(repo, "checkout", ".")
    cli("release", "cut", "1.2.0").fails(2, "not a release")
    before = state(repo)
    write(repo, {".git/index.lock": ""})
    cli("release", "cut", "1.2", "--bump").fails(2, "index.lock")
    assert state(repo) == before


def test_a_branch_that_was_made_by_hand_gets_the_commit(cli, repo):
    git(repo, "checkout", "-b", "release/1.2")
    cli("release", "cut", "1.2").ok()
    assert Project().config.ci.channel == "test" and not git(repo, "status", "--porcelain")


@pytest.mark.parametrize(
    "text",
    [
        "[tool.wheelyard]\npython = '3.12'\n[tool.other]\na = 1\n",
        "[tool.wheelyard]\nci.install = 'x'\npython = '3.12'\nci.rounds = 2\n[[tool.wheelyard.overrides]]\nselect = '*'\n",
        "[tool.wheelyard]\nci = {install = 'x', Image_Tags = {b = 'c'}}\n",
        "\ufeff[tool.wheelyard.ci]\r\nchannel = 'nightly' # why\r\n[tool.ruff]\r\n[tool.wheelyard.perf]\r\nruns = 9\r\n",
        "[tool]\nwheelyard.ci.install = 'x'\n",
        "[tool.wheelyard.release]\nrepositories = 'a/b'",
        "[project]\nname = 'a'\n",
    ],
)
def test_keys_are_set_in_any_layout(tmp_path, text):
    file = write(tmp_path, {"pyproject.toml": text}) / "pyproject.toml"
    set_keys(file, {("ci", "channel"): "test", ("ci", "image-tags", "a:1.0"): "t"})
    ci = Project().config.ci
    assert (ci.channel, ci.image_tags["a:1.0"]) == ("test", "t")
    assert tomllib.loads(file.read_text("utf-8-sig")) and file.read_bytes().count(b"#") == text.count("#")


def test_each_project_of_one_repository_is_cut(cli, repo):
    cli("generate", "workflows", make_project(repo / "sub", "ci.install = 'x'")).ok()
    commit_all(repo)
    for project in (".", "sub"):
        assert cli("release", "cut", "1.2", project, "--json").ok().json["commit"]
    assert 'channel = "test"' in git(repo, "show", "release/1.2:sub/pyproject.toml")


def test_an_ignored_file_is_not_overwritten(cli, repo):
    pin = repo / ".github/ci_commit_pins/xla.txt"
    git(repo, "rm", "--cached", "--quiet", pin)
    git(commit_all(write(repo, {".gitignore": "xla.txt\n"})), "checkout", "--quiet", "-b", "release/1.2")
    cli("release", "cut", "1.2").fails(2, "xla.txt")
    assert pin.read_text() == "a" * 40


def test_a_linked_pyproject_stays_a_link(cli, repo):
    (repo / "pyproject.toml").rename(repo / "real.toml")
    (repo / "pyproject.toml").symlink_to("real.toml")
    real = repo / "real.toml"
    real.write_text(real.read_text().replace('["pyproject.toml", "**/*.sh"]', '"**/*.sh"'))
    commit_all(repo)
    cli("release", "cut", "1.2", "--bump").ok()
    assert (repo / "pyproject.toml").is_symlink() and 'version = "1.3.0"' in real.read_text()
