import os
import time
from pathlib import Path

import pytest

from wheelyard.build.cache import using_cache
from wheelyard.progress import SILENT

from support.projects import write

DAY = 24 * 3600


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Each entry has a megabyte, and was last used the number of days ago that it is named for."""
    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(tmp_path / "cache"))
    for name, days in {"toolchains/40/file": 40, "ccache/0/a/9": 9, "torch/5/file": 5, "logs/1.log": 1}.items():
        path = write(tmp_path / "cache", {name: bytes(10**6)}) / name
        for each in (path, path.parent):
            os.utime(each, (time.time() - days * DAY,) * 2)
    return write(tmp_path / "cache", {"mine.txt": "not wheelyard's"})


def parts(outcome):
    return [part["name"] for part in outcome.ok().json["parts"]]


def test_prune_takes_the_unused_then_the_least_recently_used(cli, cache):
    assert parts(cli("cache", "--json")) == ["toolchains", "torch", "ccache", "logs"]
    assert "4.0 MB in " in cli("cache").ok().out
    assert parts(cli("cache", "prune", "--all", "--dry-run", "--json")) == parts(cli("cache", "--json"))
    assert parts(cli("cache", "prune", "--json")) == ["toolchains"]
    assert parts(cli("cache", "prune", "--max-size", "2.5MB", "--json")) == ["ccache"]
    assert parts(cli("cache", "prune", "--older-than", "3d", "--json")) == ["torch"]
    cli("cache", "prune", "--all").ok()
    assert (parts(cli("cache", "--json")), (cache / "mine.txt").exists()) == ([], True)


def test_builds_keep_it_within_bounds_but_never_under_a_running_one(cli, cache, monkeypatch):
    with using_cache(SILENT):
        cli("cache", "prune").fails(1, "a build is using")
    monkeypatch.setenv("WHEELYARD_CACHE_MAX_SIZE", "1.5MB")
    with using_cache(SILENT):
        with using_cache(SILENT):
            pass
        assert Path(cache, "toolchains/40").exists()
    assert parts(cli("cache", "--json")) == ["logs"]
