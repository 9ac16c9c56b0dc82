import json
from pathlib import Path

import pytest

from support.projects import commit_all, git, write
from support.servers import serving

MATRIX = """{ include: [
  { config: "default", shard: 1, num_shards: 2, python: 3.10 },
  { config: "default", shard: 2, num_shards: 2 },
  { config: "Dynamo", shard: 1, num_shards: 1 },
  { config: "slow", files: "test/*_cuda.py", ciflow: periodic },
]}"""
ALL = ["default", "default", "Dynamo", "slow"]
JOB = ["--workflow", "pull", "--job-name", "linux-cuda12 / build"]


@pytest.fixture
def outputs(cli, tmp_path, monkeypatch):
    def run(*flags, matrix=MATRIX):
        monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "output"))
        Path("output").write_text("")
        said = cli("ci", "filter", "--test-matrix", matrix, *flags).ok()
        found = dict(line.split("=", 1) for line in Path("output").read_text().splitlines())
        rows = json.loads(found["test-matrix"])["include"]
        return found | {"rows": rows, "configs": [row["config"] for row in rows], "err": said.err}

    return run


def records(*jobs, platform="linux-cuda12", workflow="pull"):
    return json.dumps({job: ["ann", "7", "https://example.org/7", workflow, platform, job] for job in jobs})


def test_upstreams_empty_flags_keep_every_row_as_it_is(outputs):
    empty = [word for flag in ("selected-test-configs", "pr-number", "tag", "schedule") for word in (f"--{flag}", "")]
    found = outputs(*empty, *JOB, "--event-name", "push", "--branch", "main")
    assert found["configs"] == ALL and found["rows"][0] == {
        "config": "default",
        "shard": 1,
        "num_shards": 2,
        "python": "3.10",
    }
    assert [found[key] for key in ("is-test-matrix-empty", "is-unstable", "keep-going", "ci-no-td")] == [
        "False",
        "False",
        "True",
        "False",
    ]


@pytest.mark.parametrize(
    ("flags", "configs"),
    [
        (["--label", "bug", "--label", "airflow/dags"], ALL[:3]),
        (["--label", "ciflow/periodic"], ALL),
        (["--label", "ciflow/all"], ALL),
        (["--label", "everything"], ALL),
        (["--tag", "ciflow/periodic/12"], ALL),
        (["--label", "Test-Config/dynamo"], ["Dynamo"]),
        (["--label", "test-config/docs"], []),
        (["--selected-test-configs", " DYNAMO, slow,"], ALL[2:]),
        (["--label", "test-config/default", "--selected-test-configs", "slow"], []),
        (["--label", "bug", "--ciflow", "trunk"], []),
        (["--label", "ciflow/trunk", "--ciflow", "trunk"], ALL[:3]),
    ],
)
def test_labels_select_rows_and_each_drop_is_explained(outputs, tmp_path, flags, configs):
    implied = "ci.implied-labels = {everything = 'more', more = ['ciflow/periodic', 'everything']}"
    write(tmp_path, {"wheelyard.toml": implied, ".github/workflows/other.yml": 'matrix: [{ config: "docs" }]'})
    found = outputs(*flags)
    assert found["configs"] == configs and found["is-test-matrix-empty"] == str(not configs)
    assert found["err"].count(", because ") == len(ALL) - len(configs)


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--label", "test-config/defualt"], "Did you mean 'test-config/default'"),
        (["--label", "test-configs/default"], "Did you mean 'test-config/default'"),
        (["--label", "ciflow/peridic"], "Did you mean 'ciflow/periodic'"),
        (["--label", "keep-goign"], "Did you mean 'keep-going'"),
        (["--selected-test-configs", "dinamo"], "dynamo"),
        (["--test-matrix", ""], "empty"),
        (["--test-matrix", "{include: [{"], "cannot be read"),
        (["--test-matrix", "{rows: []}"], "include"),
        (["--test-matrix", "{include: []}"], "no rows"),
        (["--tag", "ciflow/peridic/12"], "Did you mean 'ciflow/periodic'"),
        (["--disabled-jobs", "absent.json"], "absent.json"),
        (["--pr-number", "x"], "number"),
        ([*JOB, "--disabled-jobs", "absent.json"], "absent.json"),
        ([*JOB, "--unstable-jobs", "bad.json"], "bad.json cannot be read"),
    ],
)
def test_a_mistake_is_an_error_and_sets_no_output(cli, tmp_path, monkeypatch, flags, phrase):
    write(tmp_path, {"bad.json": '{"message": "rate limit"}'})
    monkeypatch.setenv("GITHUB_OUTPUT", "output")
    cli("ci", "filter", "--test-matrix", MATRIX, *flags).fails(2, phrase)
    assert not Path("output").exists()


@pytest.mark.parametrize(
    ("text", "left"),
    [
        *((records(job), []) for job in ("", "build", "test", "build-and-test")),
        (records("test (dynamo)", "build-and-test (slow)"), ALL[:2]),
        (records("lint (default)"), ALL),
        (records("test (default, 1, 2, runner)"), ALL),
        (records("test", platform="linux-cuda12-test"), []),
        (records("", platform=""), []),
        (records("test", platform="linux"), ALL),
        (records("test", workflow="trunk"), ALL),
    ],
)
def test_records_disable_or_mark_rows(outputs, tmp_path, text, left):
    write(tmp_path, {"jobs.json": "\ufeff" + text})
    assert outputs(*JOB, "--disabled-jobs", "jobs.json")["configs"] == left
    assert outputs(*JOB[:3], "linux-cuda12", "--disabled-jobs", "jobs.json")["configs"] == left
    assert outputs(*JOB, "--disabled-jobs", "jobs.json", "--branch", "nightly")["configs"] == ALL
    marked = outputs(*JOB, "--unstable-jobs", "jobs.json")
    assert [row["config"] for row in marked["rows"] if row.get("unstable") != "unstable"] == left
    assert marked["is-unstable"] == str(not left)
    assert ("warning" in marked["err"]) == ("runner" in text)


def test_lists_and_labels_come_over_http(cli, outputs, tmp_path, monkeypatch):
    pull = {
        "number": 12,
        "body": "[ci-no-td]",
        "labels": [{"name": "test-config/default"}, {"name": "test-config/dynamo"}],
    }
    write(tmp_path / "site", {"jobs.json": records("test (default)"), "repos/acme/demo/issues/12": json.dumps(pull)})
    with serving(tmp_path / "site") as url:
        for name, value in {"API_URL": url, "REPOSITORY": "acme/demo", "TOKEN": "t"}.items():
            monkeypatch.setenv(f"GITHUB_{name}", value)
        write(tmp_path, {"wheelyard.toml": f"ci.disabled-jobs = '{url}/jobs.json'"})
        found = outputs(*JOB, "--tag", "ciflow/periodic/12")
        assert (found["configs"], found["ci-no-td"], found["ciflow"]) == (["Dynamo"], "True", '["periodic"]')
        cli("ci", "filter", "--test-matrix", MATRIX, "--pr-number", "13").fails(2, "404")
        private = url.replace("://", "://me:hunter2@") + "/gone.json"
        assert (
            "hunter2"
            not in cli("ci", "filter", "--test-matrix", MATRIX, *JOB, "--disabled-jobs", private).fails(2, "404").err
        )


def test_periodic_modes_replace_each_row(outputs):
    one, periodic = "include: [{config: a}]", ["--event-name", "schedule", "--schedule", "29 8 * * *"]
    leak, rerun = ({"config": "a", mode: mode} for mode in ("mem_leak_check", "rerun_disabled_tests"))
    assert outputs(*JOB, *periodic, matrix=one)["rows"] == [leak, rerun]
    assert outputs(*periodic, matrix=one)["rows"] == [rerun]
    assert outputs(*JOB, *periodic[:3], "0 1 * * *", matrix=one)["rows"] == [{"config": "a"}]
    assert outputs(*JOB, "--label", "enable-mem-leak-check", matrix=one)["rows"] == [leak]


def test_the_event_file_gives_switches_and_issues(outputs, tmp_path, monkeypatch):
    body = "Fixes #1, closes https://github.com/acme/demo/issues/2, prefix #8, fixing #9\n[ci-test-showlocals]\nis-unstable=True"
    event = {"pull_request": {"number": 5, "body": body, "labels": [{"name": "ci-no-test-timeout"}]}}
    commit_all(write(tmp_path, {"event.json": json.dumps(event)}))
    git(tmp_path, "update-ref", "refs/remotes/origin/main", "HEAD")
    git(tmp_path, "commit", "--allow-empty", "--message", "RESOLVED #3")
    monkeypatch.setenv("GITHUB_EVENT_PATH", "event.json")
    found = outputs("--pr-number", "5", "--branch", "pull/5")
    assert found["reenabled-issues"] == "1,2,3"
    assert [key for key, value in found.items() if value == "True"] == ["ci-test-showlocals", "ci-no-test-timeout"]
    for tag in ("trunk/" + "a" * 40, "ciflow/periodic/" + "1" * 40):
        assert outputs("--branch", "", "--tag", tag)["keep-going"] == "True"
