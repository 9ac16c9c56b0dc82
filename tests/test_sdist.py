import os
import tarfile
from pathlib import Path

from support.projects import commit_all, git, make_project, write


def test_the_sdist_holds_submodules_and_is_the_same_from_any_clone(cli, tmp_path):
    commit_all(write(tmp_path / "lib", {"answer.h": "#define ANSWER 7\n"}))
    files = {".gitattributes": "data export-ignore\n", "data/big": "x", "tool.sh": "", "rpm/sources": "x"}
    project = commit_all(
        make_project(tmp_path / "a", answer="ANSWER", prelude='#include "third_party/lib/answer.h"', files=files)
    )
    git(project, "submodule", "add", tmp_path / "lib", "third_party/lib")
    (project / "link.c").symlink_to("native.c")
    write(commit_all(project), {".env": "TOKEN=1"})
    result = cli("build", project, "--sdist", "--json").ok().json
    assert len(result["wheels"]) == 1
    with tarfile.open(result["sdist"]) as archive:
        names = {name.removeprefix("demo-1.2.0/") for name in archive.getnames()}
        assert {(m.uid, m.uname, m.mtime) for m in archive} == {(0, "", 315619200)}
    assert names >= {"PKG-INFO", "third_party/lib/answer.h", "tool.sh", "link.c"} and not names & {
        ".env",
        "data/big",
        "rpm/sources",
    }

    mask = os.umask(0o077)
    git(tmp_path, "clone", project, "other clone")
    os.umask(mask)
    cli("build", "other clone", "--sdist").fails(2, "third_party/lib is not checked out")
    git(tmp_path / "other clone", "submodule", "update", "--init")
    again = cli("build", "other clone", "--sdist", "-w", "again", "--json").ok().json["sdist"]
    assert Path(again).read_bytes() == Path(result["sdist"]).read_bytes()


def test_an_sdist_that_does_not_build_is_not_kept(cli, tmp_path):
    project = commit_all(make_project(tmp_path / "a", prelude='#include "forgotten.h"'))
    write(project, {"forgotten.h": ""})
    cli("build", project, "--sdist").fails(1, "forgotten.h", "demo-1.2.0.tar.gz")
    assert not Path("wheelhouse").exists()
