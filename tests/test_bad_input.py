"""Input past the limits, and machines that fail: a clear message, nothing half-written, nothing lost."""

import os
import resource
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from support.binaries import stub
from support.processes import WHEELYARD
from support.projects import make_project, snapshot, write
from support.servers import serving
from support.wheels import MANYLINUX, assert_valid, make_wheel, members_of, wheel_members, write_zip

NAME = f"demo-1.0-{MANYLINUX}.whl"


def limited(*arguments, memory=2 << 30, file_size=resource.RLIM_INFINITY, prefix=(), **options):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))

    done = subprocess.run(
        [*prefix, *WHEELYARD, *arguments], preexec_fn=limit, capture_output=True, text=True, timeout=100, **options
    )
    assert "unexpectedly" not in done.stderr and "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout + done.stderr


def elf(entries, tables: bytes) -> bytes:
    """A library whose dynamic section has these entries; their addresses count from `tables`."""
    start = 64 + 2 * 56
    dynamic = b"".join(
        struct.pack("<QQ", tag, value + start * is_address) for tag, value, is_address in [*entries, (0, 0, 0)]
    )
    size = start + len(tables) + len(dynamic)
    header = b"\x7fELF\2\1\1" + bytes(9) + struct.pack("<HHIQQQIHHHHHH", 3, 62, 1, 0, 64, 0, 0, 64, 56, 2, 0, 0, 0)
    segments = [(1, 4, 0, 0, 0, size, size, 4096), (2, 4, size - len(dynamic), 0, 0, len(dynamic), 0, 8)]
    return header + b"".join(struct.pack("<IIQQQQQQ", *segment) for segment in segments) + tables + dynamic


def many_imports():
    count = 10_000_000
    tables = b"\0name\0\0\0" + struct.pack("<II", 0, count) + struct.pack("<I20x", 1) * count
    return {"demo/a.so": elf([(5, 0, 1), (10, 8, 0), (4, 8, 1), (6, 16, 1)], tables)}


def many_search_paths():
    strings = b"\0" + b"".join(b"lib%05d\0" % n for n in range(20_000))
    paths = b":".join(b"$ORIGIN/%d" % n for n in range(200_000)) + b"\0"
    needed = [(1, 1 + 9 * n, 0) for n in range(20_000)]
    return {
        "demo/a.so": elf([(5, 0, 1), (10, len(strings + paths), 0), (15, len(strings), 0), *needed], strings + paths)
    }


def many_versions():
    groups = b"".join(struct.pack("<HHIII", 1, 1, 1, 16 * (1000 - n), 16 * (n < 999)) for n in range(1000))
    tables = b"\0a\0\0\0\0\0\0" + groups + struct.pack("<IHHII", 0, 0, 2, 1, 16) * 4100
    return {f"demo/a{n}.so": elf([(5, 0, 1), (10, 1 << 16, 0), (0x6FFFFFFE, 8, 1)], tables) for n in range(200)}


def many_load_commands():
    commands = struct.pack("<III4s", 0xC, 16, 12, b"a") * 250_000
    one = b"\xcf\xfa\xed\xfe" + struct.pack("<7I", 0x100000C, 0, 6, 250_000, len(commands), 0, 0) + commands
    whole = b"\xca\xfe\xba\xbe" + struct.pack(">I", 30) + struct.pack(">8xI8x", 608) * 30 + one
    return {f"demo/a{n}.so": whole for n in range(40)}


@pytest.mark.parametrize("files", [many_imports, many_search_paths, many_versions, many_load_commands])
def test_a_binary_past_the_limits_is_refused_within_two_gigabytes(tmp_path, files):
    status, said = limited("check", make_wheel(tmp_path, files(), tag=MANYLINUX))
    assert status == 1 and "limit" in said, said[:500]


@pytest.mark.parametrize(
    "change",
    [
        lambda: {"demo-1.0.dist-info/METADATA": b"A:\n" * 20_000_000},
        lambda: {"demo-1.0.dist-info/RECORD": b"a,b,1\n" * 40_000_000},
        lambda: {"a/" * 5000 + "b": b""},
        lambda: {"demo-1.0.dist-info/wheelyard.json": b'{"x":' + b"[" * 100_000},
    ],
    ids=["fields", "rows", "folders", "json"],
)
def test_a_wheel_past_the_limits_is_refused_within_two_gigabytes(change):
    status, said = limited("check", write_zip(Path(NAME), wheel_members({}, tag=MANYLINUX) | change()))
    assert status in (1, 2) and ("limit" in said or "recursion" in said), said[:500]


@pytest.mark.parametrize(
    "arguments",
    [
        ["matrix", "--config", "deep.toml"],
        ["ci", "filter", "--test-matrix", "[" * 15_000],
        ["ci", "filter", "--test-matrix", "- " * 30_000],
        ["ci", "filter", "--test-matrix", "a: &x [1]\ninclude: [{config: *x}]"],
        ["perf", "compare", "deep.json", "deep.json"],
        ["ci", "shard", "--tests", "deep.toml", "--timings", "laughs.xml"],
    ],
    ids=["toml", "yaml", "yaml-blocks", "yaml-aliases", "json", "xml"],
)
def test_text_that_nests_without_end_is_refused(tmp_path, arguments):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    write(
        tmp_path,
        {
            "deep.toml": "a = " + "[" * 5000,
            "deep.json": "[" * 100_000,
            "laughs.xml": f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><a>&e12;</a>',
        },
    )
    assert limited(*arguments)[0] == 2


@pytest.fixture
def writers(tmp_path):
    """Commands that write into `out`."""
    files = {"demo/lib/libbig.so": stub(tmp_path, "libbig.so"), "demo/include/big.h": os.urandom(300_000)}
    wheel = make_wheel(tmp_path, files, tag=MANYLINUX)
    (tmp_path / "out").mkdir()
    return [
        ["edit", wheel, "--local", "cpu", "-w", "out"],
        ["repair", wheel, "-w", "out"],
        ["archive", wheel, "--name", "lib", "-w", "out"],
        ["index", "add", "out", wheel, "--channel", "test", "--force"],
    ]


def left_in(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_a_file_that_cannot_grow_leaves_nothing(writers):
    for command in writers:
        status, said = limited(*command, file_size=100_000)
        assert (status, left_in("out")) == (2, []) and "out/" in said and "too large" in said, said


def can_unshare(flag):
    return pytest.mark.skipif(
        not shutil.which("unshare") or bool(subprocess.run(["unshare", flag, "true"], capture_output=True).returncode),
        reason="needs namespaces",
    )


@can_unshare("--mount")
@pytest.mark.parametrize(("options", "phrase"), [("size=128k", "No space left"), ("ro", "Read-only")])
def test_a_full_or_read_only_disk_is_named(writers, options, phrase):
    script = f'mount -t tmpfs -o {options} none out && "$@"; status=$?; find out -type f ! -name "*.lock" -printf "LEFT %p"; exit $status'
    for command in writers:
        status, said = limited(*command, prefix=["unshare", "--mount", "sh", "-c", script, "sh"])
        assert status == 2 and phrase in said and "out" in said and "LEFT" not in said, said


@can_unshare("--mount")
def test_a_read_only_cache_is_named_and_generators_need_none(tmp_path, monkeypatch):
    make_project(tmp_path, "ci.install = 'x'")
    (tmp_path / "cache").mkdir()
    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(tmp_path / "cache"))
    prefix = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o ro none cache && exec "$@"', "sh"]
    status, said = limited("build", prefix=prefix)
    assert status == 2 and "WHEELYARD_CACHE_DIR" in said
    assert limited("generate", "workflows", prefix=prefix)[0] == 0


@can_unshare("--net")
def test_with_no_network_a_build_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    project = make_project(tmp_path / "project", "compiler-cache = false")
    before = snapshot(project)
    status, said = limited("build", project, prefix=["unshare", "--net"], memory=resource.RLIM_INFINITY)
    assert status == 2 and "network" in said and snapshot(project) == before and not Path("wheelhouse").exists(), said


def test_a_closed_pipe_ends_quietly(tmp_path):
    wheel = make_wheel(tmp_path, {f"demo/{n}.py": b"" for n in range(3000)})
    for command in (["inspect", wheel, "-v"], ["inspect", wheel, "--json"], ["completion", "bash"]):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run([*WHEELYARD, *command], stdout=writer, stderr=subprocess.PIPE)
        os.close(writer)
        assert (done.returncode, done.stderr) == (141, b"")


def test_two_runs_share_one_new_cache_and_one_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(tmp_path / "cache"))
    project = make_project(tmp_path / "project")
    runs = [subprocess.Popen([*WHEELYARD, "build", project]) for _ in range(2)]
    assert [run.wait(200) for run in runs] == [0, 0]
    [wheel] = Path("wheelhouse").iterdir()
    assert_valid(wheel)


def test_no_credential_reaches_the_output_a_log_the_cache_or_a_wheel(tmp_path, monkeypatch):
    secret = "s3cr3t-hunter2"
    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(tmp_path / "cache"))
    helper = make_wheel(tmp_path / "site/helper", {"helper.py": b""}, "helper", tag="py3-none-any")
    with serving(tmp_path / "site") as url:
        private = url.replace("://", f"://me:{secret}@")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private)
        monkeypatch.setenv("MY_TOKEN", secret)
        config = f"""
build-requires = "helper @ {private}/helper/{helper.name}"
env.API_KEY = "{secret}-too"
before-build = "echo $PIP_EXTRA_INDEX_URL $MY_TOKEN $API_KEY"
compiler-cache = false
"""
        write(tmp_path, {"config.toml": config})
        project, said = make_project(tmp_path / "project"), ""
        for source, expected in (({}, 0), ({"native.c": "broken"}, 1)):
            flags = ["-v", "--config", "config.toml", "--reuse-from", private]
            status, text = limited("build", write(project, source), *flags, memory=resource.RLIM_INFINITY)
            said += text
            assert status == expected, text
    [wheel] = Path("wheelhouse").iterdir()
    assert secret not in said and not any(secret.encode() in data for data in members_of(wheel).values())
    assert list(Path("cache/logs").iterdir())
    assert [path for path in left_in("cache") if secret.encode() in path.read_bytes() or secret in str(path)] == []
