"""Every command and its API, on a small input, a large one and ten times that, beside its peer if it has one.

Usage: python benchmarks/everything.py [NAME...]

Each case prepares its input in the working folder, and gives its commands. Those write to `out`, which starts empty.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import inputs
from archive import unzip_and_zip
from harness import Command, api, empty, race, workspace
from index import write_wheels
from inputs import run

Commands = dict[str, Command]
Case = Callable[[int], Commands]
CASES: dict[str, tuple[Case, tuple[int, int, int], str]] = {}
HERE = Path()
WHEEL_SIZES = (0, 1, 10), "copies of scikit-image"


def case(sizes: tuple[int, int, int], unit: str) -> Callable[[Case], None]:
    return lambda prepare: CASES.update({prepare.__name__.replace("_", "-"): (prepare, sizes, unit)})


def ours(command: str, call: str, **peers: Command) -> Commands:
    return {"CLI": ["wheelyard", *command.split()], "API": api(f"w = wheelyard; {call}"), **peers}


def sh(script: str) -> Command:
    return ["sh", "-c", script]


def after(setup: str, commands: Commands) -> Commands:
    """`setup` runs, untimed, before each."""
    return commands | {"setup": sh(setup)}


@case(*WHEEL_SIZES)
def edit(size: int) -> Commands:
    wheel = inputs.wheel(HERE, size)
    peer = ["editwheel", "edit", "--version", "9", "--output", "out", wheel]
    return ours(
        f"edit {wheel} --version 9 -w out", f"w.edit_wheels(['{wheel}'], w.Edits(version='9'), 'out')", editwheel=peer
    )


@case(*WHEEL_SIZES)
def repair(size: int) -> Commands:
    wheel = inputs.wheel(HERE, size)
    return ours(
        f"repair {wheel} -w out",
        f"w.repair_wheel('{wheel}', 'out')",
        auditwheel=sh(f"auditwheel repair {wheel} -w out"),
    )


@case(*WHEEL_SIZES)
def check(size: int) -> Commands:
    wheel = inputs.wheel(HERE, size)
    return ours(f"check {wheel}", f"w.check_wheels(['{wheel}'])", auditwheel=["auditwheel", "show", wheel])


@case(*WHEEL_SIZES)
def inspect(size: int) -> Commands:
    wheel = inputs.wheel(HERE, size)
    return ours(f"inspect {wheel}", f"w.inspect_wheel('{wheel}')")


@case(*WHEEL_SIZES)
def diff(size: int) -> Commands:
    old = inputs.wheel(HERE, size)
    run("wheelyard", "edit", old, "--version", "9", "-w", "new")
    [new] = Path("new").iterdir()
    peer = sh(f"unzip -qd out/a {old}; unzip -qd out/b {new}; diff -rq out/a out/b; true")
    return ours(f"diff {old} {new}", f"w.diff_wheels('{old}', '{new}')", **{"unzip, diff": peer})


@case(*WHEEL_SIZES)
def doctor(size: int) -> Commands:
    run("uv", "venv", "--python", sys.executable, "env")
    run("uv", "pip", "install", "--no-deps", "--python", "env", inputs.wheel(HERE, size))
    return ours("doctor --python env", "w.diagnose(python='env')")


@case(*WHEEL_SIZES)
def generate_rpm_wheel(size: int) -> Commands:
    wheel = inputs.wheel(HERE, size)
    return ours(f"generate rpm --wheel {wheel} -w out", f"w.build_rpm('{wheel}', 'out')")


@case((10, 2000, 20_000), "headers")
def archive(size: int) -> Commands:
    wheel = inputs.library_wheel(HERE, size).absolute()
    peer = {"unzip, zip": unzip_and_zip(wheel, "demo", Path("out"))}
    return ours(f"archive {wheel} --name a -w out", f"w.archive_wheels(['{wheel}'], 'a', 'out')", **peer)


def _matrix_case(name: str, call: str) -> None:
    def prepare(size: int) -> Commands:
        inputs.project(HERE, 1, inputs.matrix_config(size))
        return after("git -C project clean -qfd", ours(f"{name} project", f"w.{call}('project')"))

    CASES[name.replace(" ", "-")] = (prepare, (1, 100, 1000), "variants")


for _name, _call in {
    "matrix": "list_variants",
    "ci plan": "plan_run",
    "generate workflows": "generate_workflows",
    "generate images": "generate_images",
    "generate devcontainer": "generate_devcontainer",
    "generate rpm": "generate_rpm",
}.items():
    _matrix_case(_name, _call)

FILE_SIZES = (5, 1000, 10_000), "files"
LOOP = "uv build -q --wheel -o out/raw project && auditwheel repair out/raw/*.whl -w out; git -C project clean -qfd"


@case(*FILE_SIZES)
def init(size: int) -> Commands:
    inputs.project(HERE, size)
    return after("git -C project checkout -q .", ours("init project", "w.init_config('project')"))


@case(*FILE_SIZES)
def build_cold(size: int) -> Commands:
    inputs.project(HERE, size)
    call = "w.build_wheels('project', 'out')"
    return ours("build project -w out", call, **{"uv, auditwheel": sh(LOOP)})


@case(*FILE_SIZES)
def build_after_an_edit(size: int) -> Commands:
    run("wheelyard", "build", inputs.project(HERE, size))
    call = "w.build_wheels('project', 'out', w.BuildOptions(reuse=True))"
    commands = ours("build project -w out --reuse", call, **{"uv, auditwheel": sh(LOOP)})
    return after("echo >>project/demo/m0.py", commands)


@case(*FILE_SIZES)
def build_sdist(size: int) -> Commands:
    inputs.project(HERE, size)
    peer = {"uv, auditwheel": sh(LOOP.replace("--wheel ", ""))}
    return ours("build project -w out --sdist", "w.build_sdist('project', 'out')", **peer)


@case(*FILE_SIZES)
def smoke(size: int) -> Commands:
    run("wheelyard", "build", inputs.project(HERE, size))
    return ours("smoke project", "w.smoke_wheels('project')")


@case(*FILE_SIZES)
def release_cut(size: int) -> Commands:
    inputs.project(HERE, size, 'release.repositories = "acme/infra"')
    commands = ours("release cut 1.2 project", "w.cut_release('1.2', 'project')")
    return after("git -C project update-ref -d refs/heads/release/1.2", commands)


INDEX_SIZES = (3, 300, 3000), "wheels of 200 kB"


@case(*INDEX_SIZES)
def index_add(size: int) -> Commands:
    write_wheels(Path("in"), size, 3, 200_000)
    peer = ["simple503", "in", "out", "--copy", "--extract-metadata"]
    return ours("index add out in --channel test", "w.index_add('out', ['in'], 'test')", simple503=peer)


def _index_case(name: str, rest: str, call: str) -> None:
    def prepare(size: int) -> Commands:
        run(
            "wheelyard",
            "index",
            "add",
            "site",
            write_wheels(Path("in"), size, 3, 200_000),
            "--channel",
            "test",
            "--force",
        )
        return after("cp -al site out", ours(f"index {name} out/site {rest}", f"w.index_{name}('out/site'{call})"))

    CASES[f"index-{name}"] = (prepare, *INDEX_SIZES)


_index_case("promote", "demo0 1.0", ", 'demo0', '1.0'")
_index_case("yank", "demo0 1.0 --channel test", ", 'demo0', '1.0', channel='test'")
_index_case("prune", "--channel test --keep 1 --yes", ", channel='test', keep=1, dry_run=False")
_index_case("verify", "", "")
_index_case("rebuild", "", "")


@case((4, 250, 2500), "rows and records")
def ci_filter(size: int) -> Commands:
    records = {str(n): ["a", "1", "url", "pull", "linux", f"test (c{2 * n})"] for n in range(size)}
    Path("jobs.json").write_text(json.dumps(records))
    matrix = json.dumps({"include": [{"config": f"c{n}"} for n in range(size)]}, separators=(",", ":"))
    request = f"test_matrix={matrix!r}, workflow='pull', job_name='linux', disabled_jobs='jobs.json'"
    flags = "--workflow pull --job-name linux --disabled-jobs jobs.json"
    return ours(f"ci filter --test-matrix {matrix} {flags}", f"w.filter_matrix(w.FilterRequest({request}))")


@case((20, 2000, 20_000), "tests")
def ci_shard(size: int) -> Commands:
    inputs.test_suite(HERE, size)
    peer = sh("pytest -q --collect-only --splits 4 --group 1 --splitting-algorithm least_duration")
    call = "w.shard_pytest([], w.ShardOptions(shard=1, shards=4, timings=['junit.xml']))"
    return ours("ci shard --shard 1 --shards 4 --timings junit.xml", call, **{"pytest-split": peer})


@case((1, 5, 50), "pins")
def ci_pins(size: int) -> Commands:
    companion = inputs.project(HERE, 1)
    pinned = run("git", "rev-parse", "HEAD", cwd=companion)
    files = {f"ci_commit_pins/p{n}.txt": pinned for n in range(size)}
    inputs.write(HERE, files | {"wheelyard.toml": "".join(f"pins.p{n}.repository = 'project'\n" for n in range(size))})
    return ours("ci pins verify", "w.verify_pins()")


@case((1, 5, 50), "workloads of 10 ms")
def perf_run(size: int) -> Commands:
    commands = [f"sleep 0.01 #{n}" for n in range(size)]
    inputs.project(HERE, 1, "".join(f"perf.workloads.w{n} = '{command}'\n" for n, command in enumerate(commands)))
    return ours("perf run project", "w.perf_run('project')", hyperfine=["hyperfine", "-w1", "-r20", *commands])


@case((2, 500, 5000), "workloads")
def perf_compare(size: int) -> Commands:
    inputs.write(HERE, {"a.json": inputs.timings(size, 1), "b.json": inputs.timings(size, 2)})
    return ours("perf compare a.json b.json", "w.perf_compare('a.json', 'b.json')")


@case((2, 20, 200), "commits")
def perf_history(size: int) -> Commands:
    project = inputs.project(HERE, 1, "perf = {runs = 5, workloads.a = 'true'}")
    for _ in range(size):
        run("wheelyard", "perf", "run", inputs.commit(project))
    return ours("perf history project --last 999 -o out/a.svg", "w.perf_history('project', last=999)")


@case((1, 1, 1), "start")
def version(_: int) -> Commands:
    return ours("--version", "pass", python=[sys.executable, "-c", "pass"])


def time_case(name: str) -> None:
    prepare, sizes, unit = CASES[name]
    for size in dict.fromkeys(sizes):
        with workspace() as folder:
            os.chdir(folder)
            commands = prepare(size)
            setup = commands.pop("setup", ["true"])
            commands = {title: command for title, command in commands.items() if shutil.which(command[0])}
            timings = race(commands, 3 if size == sizes[2] > 1 else 5, lambda _: (empty(Path("out")), run(*setup)))  # noqa: B023
            os.chdir(folder.parent)
        cli, call = timings.pop("CLI"), timings.pop("API")
        peers = "".join(f"{t.seconds:8.2f} s {title}, {t.seconds / cli.seconds:.1f}x" for title, t in timings.items())
        print(
            f"{name:22}{size:7} {unit:23}{cli.seconds:7.3f} s{call.seconds:7.3f} s{cli.peak_mb:5.0f} MB{peers}",
            flush=True,
        )


if __name__ == "__main__":
    os.environ |= inputs.IDENTITY
    print(f"{'':53}{'CLI':>9}{'API':>9}{'peak':>8}  peer, and how much faster wheelyard is")
    for chosen in sys.argv[1:] or CASES:
        time_case(chosen)
