import json
import math
import random
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from scipy import stats

from wheelyard import Timings, Workload, compare_timings
from wheelyard.perf.estimate import ratio_with_interval, t_bound

from support.binaries import needs
from support.projects import commit_all, git, write


def runs(chance, slowdown=0.0, count=20):
    return [(1 + slowdown) * chance.gauss(1, 0.04) * (1.5 if chance.random() < 0.05 else 1) for _ in range(count)]


def timings(chance, slowdowns):
    return Timings(workloads={str(n): Workload(seconds=runs(chance, by)) for n, by in enumerate(slowdowns)})


@pytest.mark.parametrize(("workloads", "trials"), [(1, 3000), (10, 600), (100, 300)])
def test_the_gate_has_few_false_alarms_and_catches_slowdowns(workloads, trials):
    chance, alarms, caught = random.Random(workloads), 0, 0
    for _ in range(trials):
        base = timings(chance, [0] * workloads)
        alarms += bool(compare_timings(base, timings(chance, [0] * workloads)).regressions)
        caught += (
            compare_timings(base, timings(chance, [0.12] + [0] * (workloads - 1))).changes[0].verdict == "regression"
        )
    print(f"{workloads} workloads: {alarms / trials:.2%} false alarms, {caught / trials:.2%} caught")
    assert alarms <= 0.02 * trials and caught >= 0.95 * trials


def test_the_statistics_agree_with_scipy():
    for freedom in (1, 2, 3, 8, 21, 200):
        for risk in (0.05, 1e-5):
            assert t_bound(freedom, risk) == pytest.approx(stats.t.isf(risk / 2, freedom), rel=1e-6)
    chance = random.Random(1)
    for count in (5, 12, 20, 90):
        old, new = runs(chance, 0, count), runs(chance, 0.1, count + 3)
        theirs = stats.ttest_ind(*([*map(math.log, side)] for side in (new, old)), trim=0.2, equal_var=False)
        ratio, _, high = ratio_with_interval(old, new, 0.05)
        assert math.log(ratio) / math.log(high / ratio) == pytest.approx(
            theirs.statistic / stats.t.isf(0.025, int(theirs.df))
        )


@pytest.mark.parametrize(
    ("result", "phrase"),
    [
        ({"times": [1, 1, 1]}, "has 3 runs"),
        ({"times": [1] * 9 + [math.nan]}, "NaN"),
        ({"times": [1] * 9 + [None]}, "NaN"),
        ({"times": [1] * 9, "exit_codes": [0, 1]}, "failed"),
        ({"times": [1] * 9, "command": "other"}, "no baseline"),
        ({"times": "x"}, "holds no timings"),
    ],
)
def test_what_cannot_be_judged_does_not_pass(cli, result, phrase):
    good = [{"command": name, "times": [1] * 9} for name in "ab"]
    Path("old.json").write_text(json.dumps({"results": good}))
    Path("new.json").write_text(json.dumps({"results": [good[0], good[1] | result]}))
    cli("perf", "compare", "old.json", "new.json").fails(2, phrase)
    assert cli("perf", "compare", "old.json", "new.json", "--allow-new").status == (0 if "command" in result else 2)
    cli("perf", "compare", "absent.json", "old.json").fails(2, "absent.json")
    cli("perf", "compare", "old.json", "old.json", "--threshold", "0.05").fails(2, "percent")


@needs("hyperfine")
def test_hyperfines_files_are_read(cli):
    for name, seconds in (("old", 0.005), ("new", 0.05)):
        subprocess.run(["hyperfine", "-N", "-r", "10", "--export-json", f"{name}.json", f"sleep {seconds}"], check=True)
    assert cli("perf", "compare", "old.json", "new.json").status == 1
    assert "faster" in cli("perf", "compare", "new.json", "old.json").ok().out


def test_pytest_benchmarks_files_are_read(cli, tmp_path):
    for name, seconds in (("old", 0.001), ("new", 0.01)):
        write(
            tmp_path,
            {
                f"{name}/test_a.py": f"import time\ndef test_a(benchmark): benchmark.pedantic(time.sleep, [{seconds}], rounds=15)"
            },
        )
        subprocess.run([sys.executable, "-m", "pytest", f"--benchmark-json=../{name}.json"], cwd=name, check=True)
    done = cli("perf", "compare", "old.json", "new.json", "--json")
    assert (done.status, done.json["changes"][0]["workload"]) == (1, "test_a.py::test_a")
    cli("perf", "compare", "old.json", "new.json", "--threshold", "5000%").ok()


def test_runs_are_interleaved_stored_by_commit_and_charted(cli, tmp_path):
    config = f"[perf]\nruns = 10\nsetup = 'cp time ready'\nworkloads.'<nap>' = 'cat ready >>{tmp_path}/order; sleep $(cat ready)'"
    project = commit_all(write(tmp_path / "repo", {"wheelyard.toml": config, "time": "0.002\n", ".gitignore": "ready"}))
    first = git(project, "rev-parse", "HEAD").strip()
    cli("perf", "run", project).ok()
    cli("perf", "compare", "--project", project).fails(2, "no baseline")
    git(project, "commit", "--allow-empty", "--message", "Not timed")
    write(project, {"time": "0.04\n"})
    cli("perf", "compare", "--project", project).fails(2, "no timings", "with its changes")
    git(project, "commit", "--all", "--message", "Slower")
    cli("perf", "run", project, "-o", "new.json").ok()
    for sides in ([], ["HEAD~", "HEAD"], ["HEAD", "new.json"]):
        done = cli("perf", "compare", *sides, "--project", project, "--json")
        assert (done.status, done.json["base"]) == (1, first[:12])

    write(project, {"time": "0.001\n"})
    Path("order").unlink()
    assert "faster" in cli("perf", "run", project, "--base", "HEAD").ok().out
    assert Path("order").read_text().split()[:6] == ["0.04", "0.001", "0.001", "0.04", "0.04", "0.001"]
    history = cli("perf", "history", project, "-o", "chart.svg", "--json").ok().json["workloads"]["<nap>"]
    assert len(history) == 2 and history[1]["seconds"] >= 0.04
    assert len(ElementTree.parse("chart.svg").findall(".//{*}circle")) == 2
    assert git(project, "status", "--porcelain").split() == ["M", "time"]

    write(project, {"time": "0.5\n"})
    cli("perf", "compare", "--project", project).fails(2, "no timings")
    write(project, {"time": "oops"})
    cli("perf", "run", project).fails(1, "oops", "<nap> failed")


def test_untracked_code_never_replaces_a_commits_timings_and_a_new_workload_is_said(cli, tmp_path):
    config = "[perf]\nruns = 5\nsetup = 'touch left'\nworkloads.a = 'cat *.sh | sh'\n"
    project = commit_all(write(tmp_path / "repo", {"wheelyard.toml": config, "a.sh": "true"}))
    assert [cli("perf", "run", project, "--json").ok().json["dirty"] for _ in range(2)] == [False, False]
    write(project, {"b.sh": "\nsleep 0.05"})
    assert cli("perf", "run", project, "--json").ok().json["dirty"]
    assert cli("perf", "compare", "--project", project).status == 1
    commit_all(write(project, {"wheelyard.toml": config + "workloads.b = 'sh b.sh'"}))
    git(project, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", project.as_uri(), "partial")
    changes = cli("perf", "run", "partial", "--base", "HEAD~", "--json").json["changes"]
    assert [change["verdict"] for change in changes] == ["regression", "not judged"]
    Path("far.json").write_text(json.dumps({"machine": "far", "workloads": {}}))
    cli("perf", "compare", "far.json", "HEAD", "--project", "partial").fails(2, "from far")
