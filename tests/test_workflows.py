import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from wheelyard import Event, Progress, list_variants, plan_run
from wheelyard.files import write_script
from wheelyard.provision.conda import conda_prefix

from support.actions import Workflow
from support.binaries import MACHINE
from support.projects import ROOT, commit_all, git, make_project, snapshot, write
from support.servers import serving

INSTALL = 'ci.install = "git+https://example.org/wheelyard@v1"\n'
LARGE = """
python = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.14t"]
torch = ["2.12", "2.13", "2.14"]
accelerators = ["cpu", "cu126", "cu130", "cu132", "rocm7.2", "xpu"]
platforms = ["linux-x86_64", "linux-aarch64", "windows-amd64", "macos-arm64"]
gpu-runner = "self-hosted, gpu"
torch-index = "https://example.org/{accelerator}"
overrides = [{select = "*-rocm*", image = "manylinux2_28-builder:rocm7.2"}]
ci.index = "s3://bucket/wheels"
ci.aws-role = "arn:aws:iam::123456789012:role/wheels"
ci.pypi = true
ci.pypi-accelerator = "cu130"
ci.pypi-torch = "2.14"
ci.registry = "ghcr.io/acme"
ci.rounds = 3
ci.implied-labels.release-blocker = ["ciflow/binaries/all"]
"""
WHEELS = ".github/workflows/wheelyard.yml"


@pytest.fixture(scope="session")
def linters(kept):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WHEELYARD_CACHE_DIR", str(kept / "cache"))
        return conda_prefix("linters", ["actionlint", "shellcheck"], MACHINE, Progress()) / "bin"


@pytest.mark.parametrize(
    "config", ["", "ci.rounds = 1\nci.nightly = ''", LARGE, LARGE.replace("ghcr.io", "example.org")]
)
def test_linters_find_nothing(cli, tmp_path, linters, config):
    commit_all(make_project(tmp_path / "it's $HOME #1", INSTALL + config).parent)
    cli("generate", "workflows", "it's $HOME #1").ok()
    env = os.environ | {"PATH": f"{linters}:{os.environ['PATH']}"}
    for command in (["actionlint"], [sys.executable.rpartition("/")[0] + "/zizmor", "--offline", "--pedantic", "."]):
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    for file in Path(".github/workflows").iterdir():
        assert len(file.read_text().splitlines()) < 400
        for job in yaml.safe_load(file.read_text())["jobs"].values():
            for script in (step["run"] for step in job["steps"] if "run" in step):
                assert script.startswith(("wheelyard ", "uv tool install", "exit 1")) and "${{" not in script
            assert "id-token" not in job["permissions"] or job["environment"]


def test_a_large_matrix_is_planned_by_event(tmp_path, monkeypatch):
    make_project(tmp_path, INSTALL + LARGE)
    names = [variant.name for variant in list_variants().variants]
    assert len(names) > 200

    def planned(jobs):
        return sorted(name for job in jobs for name in job.only.split(","))

    nightly = plan_run(event=Event(name="schedule"))
    assert (nightly.channel, nightly.publish, planned(nightly.build)) == ("nightly", True, sorted(names))
    assert all(len({name.partition("-")[2] for name in job.only.split(",")}) == 1 for job in nightly.build)
    assert len(nightly.build) == len({name.partition("-")[2] for name in names})
    assert planned(nightly.gpu) == sorted(name for name in names if "-cpu-" not in name)
    assert nightly.gpu[0].runner == ["self-hosted", "gpu"]
    reduced = plan_run(event=Event(name="pull_request"))
    assert not reduced.publish
    assert planned(reduced.build) == sorted(v.name for v in list_variants(pull_request=True).variants)
    assert planned(plan_run(event=Event(name="pull_request"), labels=["Release-Blocker"]).build) == sorted(names)
    monkeypatch.setenv("GITHUB_RUN_ID", "77")
    candidate = plan_run(event=Event(name="push", tag="v1.2.0-rc3"))
    assert candidate.channel == "test"
    assert all("run77" in job.cache for job in candidate.build) and "run77" not in nightly.build[0].cache
    monkeypatch.setattr("wheelyard.ci.plan.GITHUB_JOB_LIMIT", 10)
    packed = plan_run(event=Event(name="schedule"))
    assert len(packed.build) <= 10 and planned(packed.build) == sorted(names)


@pytest.mark.parametrize(("tag", "phrase"), [("v1.3.0-rc1", "version is 1.2.0"), ("v1.2.0", "release candidate")])
def test_a_wrong_tag_is_refused(cli, tmp_path, tag, phrase):
    cli("ci", "plan", make_project(tmp_path), "--tag", tag).fails(2, phrase)


@pytest.mark.parametrize(
    ("config", "phrase"),
    [
        ("", "ci.install"),
        ("ci.install = 'x${{ secrets.KEY }}'", "stay text"),
        ("ci.install = 'git+https://me:word@example.org/w'", "credentials"),
        (INSTALL + "ci.index = 's3://bucket'", "aws-role"),
        (INSTALL + "ci.index = 'site'", "outlast"),
        (INSTALL + "ci.nightly = 'daily'", "cron"),
        (INSTALL + "ci.nightly = '0 25 * * *'", "cron"),
        (INSTALL + "ci.minutes = 600", "360"),
        (INSTALL + LARGE.replace('ci.pypi-torch = "2.14"', ""), "one torch"),
    ],
)
def test_mistakes_are_refused(cli, tmp_path, config, phrase):
    cli("generate", "workflows", make_project(tmp_path, config)).fails(2, phrase)
    assert not (tmp_path / ".github").exists()


def test_config_text_stays_text(cli, tmp_path):
    text = "./a b\"; $(touch x) 'é' #: \\"
    cli("generate", "workflows", make_project(tmp_path, f"ci.install = {json.dumps(text)}")).ok()
    assert yaml.safe_load(Path(WHEELS).read_text())["env"]["WHEELYARD"] == text


def test_drift_is_shown_and_no_ones_work_is_overwritten(cli, tmp_path):
    make_project(tmp_path, INSTALL + LARGE)
    assert cli("generate", "workflows", "--check").status == 1
    assert not Path(".github").exists()
    cli("generate", "workflows").ok()
    generated = Path(WHEELS).read_bytes()
    Path(WHEELS).write_bytes(generated.replace(b"\n", b"\r\n"))
    cli("generate", "workflows", "--check").ok()
    write(tmp_path, {".github/workflows/mine.yml": "name: mine\n"})
    make_project(tmp_path, INSTALL + "ci.nightly = '1 2 * * *'")
    drift = cli("generate", "workflows", "--check")
    assert drift.status == 1 and '+    - cron: "1 2 * * *"' in drift.out and "+++ /dev/null" in drift.out
    for text, phrase, flags in ((generated + b"# mine\n", "by hand", []), (b"name: mine\n", "in the way", ["--force"])):
        Path(WHEELS).write_bytes(text)
        before = snapshot(tmp_path)
        cli("generate", "workflows", *flags).fails(2, phrase)
        assert snapshot(tmp_path) == before
    Path(WHEELS).write_bytes(generated + b"# mine\n")
    cli("generate", "workflows", "--force").ok()
    assert sorted(file.name for file in Path(".github/workflows").iterdir()) == ["mine.yml", "wheelyard.yml"]


def test_only_a_hosted_runner_has_its_disk_freed(cli, tmp_path, monkeypatch):
    write_script(tmp_path / "bin/sudo", f'echo "$@" >{tmp_path}/called')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("RUNNER_ENVIRONMENT", "self-hosted")
    assert "Nothing" in cli("ci", "free-disk").ok().out and not Path("called").exists()
    monkeypatch.setenv("RUNNER_ENVIRONMENT", "github-hosted")
    cli("ci", "free-disk").ok()
    assert "/usr/share/dotnet" in Path("called").read_text()


def test_smoke_repeats_the_test_of_built_wheels(cli, tmp_path):
    make_project(tmp_path / "p", 'smoke = \'python -c "import demo" && test -z "$BREAK"\'')
    cli("smoke", "p").fails(2, "wheelhouse")
    cli("build", "p").ok()
    assert cli("smoke", "p", "--json").ok().json["wheels"][0]["smoke"]["loaded"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BREAK", "1")
        cli("smoke", "p").fails(1, "smoke test")
        patch.setattr("wheelyard.build.retest.find_gpus", lambda: ([], None))
        cli("smoke", "p", "--need-gpu").fails(1, "no GPU")


@pytest.mark.heavy
def test_the_workflows_own_steps_end_in_an_installable_index(cli, tmp_path):
    own = tmp_path / "wheelyard"
    shutil.copytree(ROOT / "src", own / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, own)
    slow, site = tmp_path / "slow", tmp_path / "site"
    config = f"ci = {{install = '{own}', index = '{site}', runner = 'self-hosted', minutes = 8}}"
    # The first round compiles, and then runs out of time.
    stall = f"import atexit, time; atexit.register(lambda: os.path.exists('{slow}') and 'bdist_wheel' in sys.argv and time.sleep(99))"
    project = make_project(tmp_path / "project", config, setup=stall)
    cli("generate", "workflows", project).ok()
    commit_all(project)

    def run(event, name="wheelyard.yml", **github):
        return Workflow(project, name, tmp_path / "hub", event, **github)

    pull = run("pull_request").run()
    assert list(pull.results.values()) == ["success"] * 3 + ["skipped", "success", "skipped"], pull.log
    assert not site.exists()
    labelled = run("pull_request")
    labelled.github["event"] = {"action": "labeled", "label": {"name": "triaged"}}
    assert set(labelled.run().results.values()) == {"skipped"}

    candidate = run("push", ref="refs/tags/v1.2.0-rc1", run_number=2)
    [step] = [step for step in candidate.document["jobs"]["build"]["steps"] if "--time-limit 6m" in step.get("run", "")]
    step["run"] = step["run"].replace("6m", "15s")
    candidate.before_job = lambda name: slow.touch() if name == "build" else slow.unlink(missing_ok=True)
    candidate.run()
    assert set(candidate.results.values()) == {"success"}, candidate.log["build"]
    assert "1 variant left" in candidate.log["build"] and "100% of 1" in candidate.log["build-2"]

    assert run("push", ref="refs/tags/v1.2.0-rc2", run_number=3).run().results["publish"] == "success"
    promotion = run("workflow_dispatch", "wheelyard-promote.yml", inputs={"version": "1.2.0"}).run()
    assert promotion.results == {"promote": "success"}, promotion.log
    assert sorted(path.name.split("-")[2] for path in site.glob("files/test/demo/*.whl")) == ["201", "301"]
    assert [path.name.split("-")[2] for path in site.glob("files/release/demo/*.whl")] == ["301"]
    with serving(site) as url:
        pip = [sys.executable, "-m", "pip", "--isolated", "install", "--target", "lib", "demo"]
        subprocess.run([*pip, "--index-url", f"{url}/release/cpu/"], check=True)
    assert subprocess.check_output([sys.executable, "-c", "import demo; print(demo.answer())"], cwd="lib") == b"42\n"

    write(project, {"native.c": "broken"})
    git(project, "commit", "--all", "--message", "Break it")
    broken = run("schedule", run_number=4).run()
    assert [broken.results[job] for job in ("build", "check", "publish")] == ["failure", "failure", "skipped"]
    assert list(broken.artifacts.glob("logs-1-*/*.log"))


def test_a_fork_gets_no_gpu_and_a_mistyped_label_is_refused(cli, tmp_path, monkeypatch):
    make_project(tmp_path, INSTALL + LARGE)
    cli("ci", "plan", "--event-name", "pull_request", "--label", "ciflow/binaries/al").fails(2, "Did you mean")
    monkeypatch.setenv("GITHUB_EVENT_PATH", "event.json")
    for head, has_gpu in (("acme/demo", True), ("other/demo", False)):
        sides = {side: {"repo": {"full_name": name}} for side, name in (("head", head), ("base", "acme/demo"))}
        Path("event.json").write_text(json.dumps({"pull_request": sides}))
        assert bool(cli("ci", "plan", "--event-name", "pull_request", "--json").json["gpu"]) == has_gpu


def test_a_pure_wheel_serves_each_python_and_must_match_the_tag(cli, tmp_path):
    write(
        tmp_path,
        {
            "setup.py": "import setuptools; setuptools.setup(name='pure', version='1.1.0', py_modules=['pure'])",
            "pure.py": "",
        },
    )
    write(tmp_path, {"wheelyard.toml": f"python = ['3.{sys.version_info.minor}', '3.9']"})
    cli("build", "--only", f"cp3{sys.version_info.minor}-*").ok()
    assert [file.name for file in Path("wheelhouse").iterdir()] == ["pure-1.1.0-py3-none-any.whl"]
    cli("ci", "plan", "--tag", "v1.1.0-rc1", "--expect", "wheelhouse").ok()
    cli("ci", "plan", "--tag", "v1.2.0-rc1", "--expect", "wheelhouse").fails(1, "the tag is for 1.2.0")
