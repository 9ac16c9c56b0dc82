import json
import random
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelyard.ci.shardplugin import select

from support.projects import write

SUITE = {
    "pytest.ini": "[pytest]\naddopts = -v -p no:hypothesispytest -p no:benchmark\nmarkers = big",
    "my tests/test_a.py": """
import time, pytest
def test_long(): time.sleep(0.4)
@pytest.mark.parametrize("text", ["a b", "é", "x::y", "p/q.py", "[z]"])
def test_text(text): time.sleep(0.03)
@pytest.mark.big
def test_big(): pass
""",
    "my tests/test_b.py": "class TestOpsCPU:\n    def test_flaky(self): assert 0\n    def test_flaky_not(self): pass",
}


@pytest.fixture(autouse=True)
def suite(tmp_path, monkeypatch):
    write(tmp_path, SUITE)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "SHARD_NUMBER", "NUM_TEST_SHARDS", "TEST_CONFIG"):
        monkeypatch.delenv(name, raising=False)


def plain_pytest(*arguments):
    return subprocess.run([sys.executable, "-m", "pytest", *arguments], capture_output=True).returncode


def ran(file):
    return sorted(case.get("name") for case in ElementTree.parse(file).iter("testcase"))


def test_shards_are_balanced_and_plain_pytest_runs_each_test_once(cli, monkeypatch):
    plain_pytest("--junitxml=before/all.xml", "-m", "not big")
    monkeypatch.setenv("NUM_TEST_SHARDS", "2")
    for number in "12":
        monkeypatch.setenv("SHARD_NUMBER", number)
        Path("shard.txt").write_text(cli("ci", "shard", "--timings", "before", "--", "-m", "not big").ok().out)
        plain_pytest("@shard.txt", f"--junitxml={number}.xml")
        done = cli("ci", "shard", "--timings", "before", "--run", "--json", "--", "-m", "not big", "--junitxml=run.xml")
        assert ran("run.xml") == ran(f"{number}.xml") and done.json["timed"] == 8
        assert done.status == ("test_flaky" in ran("run.xml"))
    assert ran("1.xml") == ["test_long"] and sorted(ran("1.xml") + ran("2.xml")) == ran("before/all.xml")


@pytest.mark.parametrize(
    "listed",
    [
        "\ufeff# flaky\r\n\r\n.\\my tests\\test_b.py::TestOpsCPU::test_flaky  @ Linux, mac  # issue 7\r\nmy tests/test_a.py::test_text @ rocm\r\n",
        "*::test_flaky # since torch 2.3, see #7\n*test_text @rocm",
        json.dumps(
            {
                "test_flaky (__main__.TestOps)": ["7", "url", ["linux"]],
                "my tests/test_a.py::test_text": [8, "url", ["rocm"]],
            }
        ),
    ],
)
def test_disabled_tests_are_left_out_or_run_alone(cli, tmp_path, monkeypatch, listed):
    write(tmp_path, {"flaky.txt": listed, "wheelyard.toml": "ci.disabled-tests = 'flaky.txt'"})
    assert cli("ci", "shard", "--only-disabled").ok().out == "my tests/test_b.py::TestOpsCPU::test_flaky\n"
    assert (
        cli("ci", "shard", "--run", "--platform", "ROCm", "--json", "--", "-k", "not long").ok().json["left_out"] == 6
    )
    monkeypatch.setenv("REENABLED_ISSUES", "3,7")
    cli("ci", "shard", "--only-disabled").fails(1, "no test")
    assert "passed" not in cli("ci", "shard", "--only-disabled", "--run").ok().out


def test_tests_are_listed_from_the_working_folder(cli, tmp_path, monkeypatch):
    write(
        tmp_path,
        {
            "flaky.txt": "my tests/test_b.py::TestOpsCPU::test_flaky",
            "wheelyard.toml": "ci.disabled-tests = 'flaky.txt'",
        },
    )
    monkeypatch.chdir("my tests")
    assert (
        cli("ci", "shard", "--by-file", "--shard", "2", "--shards", "2").ok().out
        == "test_b.py::TestOpsCPU::test_flaky_not\n"
    )


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--shard", "0", "--shards", "2"], "no shard 0 of 2"),
        (["--shards", "2"], "SHARD_NUMBER"),
        (["--timings", "absent"], "absent"),
        (["--timings", "pytest.ini"], "not a JUnit file"),
        (["--disabled", "page.html"], "cannot be read"),
        (["--only-disabled"], "no list"),
        (["--", "-k", "nothing"], "no test at all"),
        (["--", "broken.py"], "SyntaxError"),
    ],
)
def test_mistakes_are_errors(cli, tmp_path, flags, phrase):
    write(tmp_path, {"broken.py": "def (", "page.html": "<html>Sign in</html>"})
    cli("ci", "shard", *flags).fails(2, phrase)


@given(st.lists(st.none() | st.floats(0, 100), max_size=60), st.integers(1, 7), st.booleans(), st.integers(0, 9))
def test_any_split_is_exact_stable_and_even(times, shards, by_file, seed):
    tests = [f"t/f{number % 9}.py::test_{number}" for number in range(len(times))]
    timings = {f"t.f{n % 9}.test_{n}": time for n, time in enumerate(times) if time is not None}
    request = {"shards": shards, "timings": timings, "disabled": [], "only_disabled": False, "by_file": by_file}
    results = [
        select(random.Random(seed + n).sample(tests, len(tests)), request | {"shard": n + 1}) for n in range(shards)
    ]
    assert sorted(test for result in results for test in result["tests"]) == sorted(tests)
    assert len({result["split"] for result in results}) == 1
    if not by_file:
        assert max(results[0]["seconds"]) - min(results[0]["seconds"]) <= max([1, *timings.values()]) + 1e-3


@pytest.mark.parametrize(("test", "listed"), [("caf\u00e9", "cafe\u0301"), ("cafe\u0301", "caf\u00e9*")])
def test_an_accent_matches_however_it_is_encoded(cli, tmp_path, test, listed):
    (tmp_path / "all.txt").write_text(f"{test}::one\nother::two\n", encoding="utf-8")
    (tmp_path / "flaky.txt").write_text(listed, encoding="utf-8")
    assert cli("ci", "shard", "--tests", "all.txt", "--disabled", "flaky.txt").ok().out == "other::two\n"
