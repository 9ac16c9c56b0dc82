from pathlib import Path

import pytest

from support.projects import commit_all, git, make_project, write
from support.wheels import assert_valid, members_of

FILE = Path(".github/ci_commit_pins/demo.txt")


@pytest.fixture
def commits(tmp_path):
    """A companion with two commits on its branch, and one that only a pull request has."""
    companion = commit_all(make_project(tmp_path / "companion/python").parent)
    git(companion, "config", "uploadpack.allowFilter", "true")
    git(companion, "config", "uploadpack.allowAnySHA1InWant", "true")
    found = [git(companion, "rev-parse", "HEAD").strip()]
    for name in ("second", "forked"):
        commit_all(write(companion, {f"python/demo/{name}.py": ""}))
        found.append(git(companion, "rev-parse", "HEAD").strip())
    git(companion, "update-ref", "refs/pull/1/head", "HEAD")
    git(companion, "reset", "--hard", "HEAD~")
    git(companion, "tag", "--annotate", "--message", "One", "v1")
    write(tmp_path, {"wheelyard.toml": f"pins.demo = {{repository = '{companion.as_uri()}', subdirectory = 'python'}}"})
    return found


def test_verify_accepts_only_what_the_repository_itself_holds(cli, tmp_path, commits):
    first, second, forked = commits
    for text, commit in {
        f"\ufeff{first.upper()} \r\n": first,
        second: second,
        "v1\n": second,
        forked: "",
        "0" * 40: "",
        first[:9]: "",
        "r2.15": "",
        f"{first}\n{second}": "",
        "--upload-pack=x": "",
    }.items():
        write(tmp_path, {FILE: text})
        done = cli("ci", "pins", "verify", "--json")
        assert (done.status, done.json["pins"][0]["commit"]) == (int(not commit), commit), text


def test_update_follows_the_branch_and_leaves_a_named_one(cli, tmp_path, commits):
    write(tmp_path, {".ci/docker/ci_commit_pins/other.txt": "r2.15\n"})
    cli("ci", "pins", "update").ok()
    assert FILE.read_text() == f"{commits[1]}\n"
    assert f"was {commits[1][:12]}" in cli("ci", "pins", "update", "demo", "--to", commits[0][:8]).ok().out
    cli("ci", "pins", "update", "demo", "--to", commits[2]).fails(2, "no branch or tag holds")
    cli("ci", "pins", "update", "dmeo").fails(2, "Did you mean 'demo'")
    assert [pin["value"] for pin in cli("ci", "pins", "--json").ok().json["pins"]] == [commits[0], "r2.15"]
    FILE.write_text("v1")
    cli("ci", "pins", "update").ok()
    assert FILE.read_text() == "v1"
    Path("companion").rename("gone")
    cli("ci", "pins", "verify").fails(2, "cannot be read")


def test_a_companion_is_built_at_its_pin(cli, tmp_path, commits):
    write(tmp_path, {FILE: commits[0]})
    wheel = Path(cli("ci", "pins", "build", "demo", "--json").ok().json["wheels"][0]["wheel"])
    assert_valid(wheel)
    assert wheel.name.startswith(f"demo-1.2.0+git{commits[0][:8]}-") and "demo/second.py" not in members_of(wheel)
