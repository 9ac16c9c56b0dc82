import json
import os
import re
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from wheelyard import list_variants
from wheelyard.build.jobs import Resources, measure_resources

from support.binaries import embedding, fatbin
from support.projects import make_project, stand_in_torch, torch_project, write
from support.wheels import info_file, members_of, requirements_of, unpack

GB = 10**9
TWO = 'accelerators = ["cpu", "xpu"]\n'


def machine(root, **files):
    """Two sockets, each with four cores of two threads."""
    threads = {
        f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 8},{n % 8 + 8}" for n in range(16)
    }
    named = {name.replace("__", "/").replace("_dot_", "."): text for name, text in files.items()}
    return measure_resources(
        write(root, threads | {"proc/meminfo": "MemAvailable: 64000000 kB"} | named), set(range(16))
    )


def test_cores_and_memory_follow_sockets_and_control_groups(tmp_path):
    assert machine(tmp_path / "plain") == Resources(8, 64_000_000 * 1024)
    version_2 = {"sys__fs__cgroup__a__cpu_dot_max": "250000 100000", "sys__fs__cgroup__a__b__cpu_dot_max": "max 100000"}
    memory = {
        "sys__fs__cgroup__a__b__memory_dot_max": str(16 * GB),
        "sys__fs__cgroup__a__b__memory_dot_stat": f"anon {GB}\nfile {9 * GB}",
    }
    assert machine(tmp_path / "v2", proc__self__cgroup="0::/a/b", **version_2, **memory) == Resources(3, 15 * GB)
    version_1 = {"sys__fs__cgroup__memory__memory_dot_limit_in_bytes": str(2 * GB)}
    assert machine(tmp_path / "v1", proc__self__cgroup="4:memory:/docker/x", **version_1) == Resources(8, 2 * GB)


def test_gpu_jobs_are_bounded_by_memory(tmp_path):
    cpu, cuda = list_variants(
        write(tmp_path, {"wheelyard.toml": 'torch = 2.14\naccelerators = ["cpu", "cu130"]\npython = 3.12'})
    ).variants
    assert [Resources(64, 16 * GB).jobs_for(variant) for variant in (cpu, cuda)] == [6, 3]
    assert Resources(64, GB).jobs_for(cuda) == 1


@pytest.fixture
def oneapi(tmp_path, monkeypatch):
    write(
        tmp_path,
        {
            "oneapi/setvars.sh": f"export PATH={tmp_path}/oneapi/bin:$PATH FROM_SETVARS=1",
            "oneapi/bin/icpx": "#!/bin/sh\necho 2026.1.0",
        },
    )
    (tmp_path / "oneapi/bin/icpx").chmod(0o755)
    monkeypatch.setenv("ONEAPI_ROOT", str(tmp_path / "oneapi"))


def test_keep_going_and_the_job_budget(cli, tmp_path, oneapi):
    project = make_project(
        tmp_path / "p", TWO + 'before-build = "test $MAX_JOBS = 3 && test $FROM_SETVARS"\nenv.NVCC_THREADS = 2'
    )
    cli("build", project, "-j", "1").fails(1, "cpu")
    assert not (tmp_path / "wheelhouse").exists()
    outcome = cli("build", project, "-j", "6", "--keep-going").fails(1, "cpu")
    assert "+xpu" in outcome.out


def test_missing_pieces_are_reported_before_anything_is_built(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(write(tmp_path / "rocm", {".info/version": "6.4.1-83"})))
    outcome = cli("build", make_project(tmp_path / "p", 'accelerators = ["cpu", "rocm7.2"]')).fails(
        2, "ROCm 7.2", "6.4.1"
    )
    assert "Building" not in outcome.err


def test_an_installed_rocm_is_driven(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(write(tmp_path / "rocm", {".info/version": "7.2.0-1"})))
    probe = f"test $PYTORCH_ROCM_ARCH = gfx942 && test $ROCM_HOME = {tmp_path}/rocm"
    config = f'accelerators = "rocm7.2"\ngpu-archs = "gfx942"\nbefore-build = "{probe}"\ngpu-smoke = "false"\ncheck.links-gpu-only = true'
    assert "not run: the GPU steps" in cli("build", make_project(tmp_path / "p", config)).ok().out


def test_pytorch_itself_gets_its_own_variables(cli, tmp_path):
    project = make_project(
        tmp_path / "p",
        "accelerators = 'cpu'\nbefore-build = 'test $PYTORCH_BUILD_VERSION$PYTORCH_BUILD_NUMBER$DESIRED_CUDA$USE_CUDA = 1.2.0+cpu1cpu0'",
    )
    write(
        project, {"pyproject.toml": (project / "pyproject.toml").read_text().replace('name = "demo"', 'name = "torch"')}
    )
    assert "torch-1.2.0+cpu-" in cli("build", project).ok().out


def test_an_installed_torch(cli, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    unpack(next(tmp_path.glob("env/lib/*/site-packages")), stand_in_torch(tmp_path, "2.99.0a0", "cpu"))
    project = torch_project(
        tmp_path / "p", "torch = 'installed'\ntorch-environment = '../env'\nsmoke = 'python -c \"import torch, demo\"'"
    )
    [built] = cli("build", project, "--json").ok().json["wheels"]
    assert requirements_of(Path(built["wheel"])) == ["torch==2.99.0a0"]
    assert "+cpu.torch2.99-" in built["wheel"]


def test_claims_of_stable_abis_are_verified(cli, tmp_path, monkeypatch):
    cli("build", make_project(tmp_path / "plain", "abi3 = 3.10")).fails(1, "python-abi")
    limited = "py_limited_api=True, define_macros=[('Py_LIMITED_API', '0x030a0000')]"
    assert "-cp310-abi3-" in cli("build", make_project(tmp_path / "limited", "abi3 = 3.10", extension=limited)).ok().out
    monkeypatch.setenv("PIP_FIND_LINKS", str(stand_in_torch(tmp_path / "links", "2.13.0", "cpu").parent))
    config = "torch = [2.13, 2.14]\naccelerators = 'cpu'\ntorch-stable-abi = 2.13"
    [built] = cli("build", torch_project(tmp_path / "stable", config), "--json").ok().json["wheels"]
    assert ("+cpu-" in built["wheel"], requirements_of(Path(built["wheel"]))) == (True, ["torch>=2.13"])
    unstable = torch_project(
        tmp_path / "unstable", config, prelude="int _ZN3c105countEv(void); void *use = _ZN3c105countEv;"
    )
    cli("build", unstable).fails(1, "claims torch's stable ABI", "c10::count()")


def test_debug_data_can_be_split_off(cli, tmp_path):
    [built] = cli("build", make_project(tmp_path / "p", "debug-info = 'split'"), "--json").ok().json["wheels"]
    assert not any(b".debug_info" in data for data in members_of(built["wheel"]).values())
    archive = zipfile.ZipFile(Path(built["wheel"]).with_suffix(".debug.zip"))
    [name] = archive.namelist()
    assert re.fullmatch(r"\.build-id/\w\w/\w+\.debug", name)
    assert b".debug_info" in archive.read(name)


def test_a_wheel_that_fails_its_check_is_withheld_unless_waived(cli, tmp_path):
    stack = "extra_link_args=['-Wl,-z,execstack']"
    cli("build", make_project(tmp_path / "p", extension=stack)).fails(1, "executable-stack")
    assert not (tmp_path / "wheelhouse").exists()
    code = embedding(fatbin(("sm", 80)))
    cli("build", make_project(tmp_path / "p", "check.waive = 'build-path'", prelude=code)).ok()
    assert json.loads(info_file(next(tmp_path.glob("wheelhouse/*")), "wheelyard.json"))["check"] == {
        "waive": ["build-path"]
    }


@pytest.mark.parametrize("ending", ["time limit", "interrupt"])
def test_a_stopped_build_leaves_nothing_running_and_resumes_from_its_objects(cli, tmp_path, ending):
    stall = f"""
from setuptools.command.build_ext import build_ext
compile_all = build_ext.run
def run(self):
    compile_all(self)
    if os.getenv("STALL"):
        open("{tmp_path}/pid", "w").write(str(os.getpid())); __import__("time").sleep(60)
build_ext.run = run
"""
    project = make_project(tmp_path / "p", setup=stall, prelude=f'char *unique = "{tmp_path} {time.time()}";')
    flags = ["--time-limit", "6s"] * (ending == "time limit")
    child = subprocess.Popen(
        [sys.executable, "-m", "wheelyard", "build", project, *flags], env=os.environ | {"STALL": "1"}
    )
    if not flags:
        while not (tmp_path / "pid").exists() and child.poll() is None:
            time.sleep(0.1)
        time.sleep(0.1)
        child.send_signal(signal.SIGINT)
    assert child.wait(30) == (1 if flags else 130)
    assert not Path("/proc", (tmp_path / "pid").read_text()).exists()
    assert cli("build", project, "--json").ok().json["wheels"][0]["cache"] == {"hits": 1, "misses": 0}


def test_memory_per_job_may_be_a_fraction(tmp_path):
    [variant] = list_variants(write(tmp_path, {"wheelyard.toml": "memory-per-job = 1.5"})).variants
    assert Resources(64, 16 * GB).jobs_for(variant) == 9
