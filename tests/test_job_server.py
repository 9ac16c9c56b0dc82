import json
import socket
import time

import pytest

from wheelyard.build.compiler.arguments import with_link_jobs
from wheelyard.build.history import Compile, History, Setting
from wheelyard.build.jobserver import JobServer, Limits

from support.projects import write

GB = 10**9


class Launchers:
    """Each asks for a job as the launcher does."""

    def __init__(self, path):
        self.path, self.waiting, self.running = path, {}, {}

    def ask(self, *sources):
        for source in sources:
            self.waiting[source] = connection = socket.socket(socket.AF_UNIX)
            connection.connect(self.path)
            connection.sendall(json.dumps({"source": source, "started": time.time(), "is_light": False}).encode())
            connection.setblocking(False)
            time.sleep(0.02)
        return self.admitted()

    def finish(self, source):
        self.running.pop(source).close()
        return self.admitted()

    def admitted(self):
        time.sleep(0.3)
        for source, connection in list(self.waiting.items()):
            try:
                connection.recv(1)
            except BlockingIOError:
                continue
            self.running[source] = self.waiting.pop(source)
        return sorted(self.running)

    def close(self):
        for connection in [*self.waiting.values(), *self.running.values()]:
            connection.close()


@pytest.fixture
def history(tmp_path):
    known = {"short": (1, GB), "long": (50, GB), "large": (20, 9 * GB), "huge": (10, 99 * GB)}
    History(tmp_path).add(
        [Compile(name, "miss", {"cicc": s}, memory) for name, (s, memory) in known.items()], Setting()
    )
    return History(tmp_path)


def test_the_longest_file_goes_first_and_a_new_one_counts_as_long(history):
    with JobServer(Limits(1, 100 * GB, GB), history).serving() as path:
        launchers = Launchers(path)
        assert launchers.ask("first", "short", "large", "new", "long") == ["first"]
        order = [launchers.finish(source) for source in ("first", "new", "long", "large")]
        assert order == [["new"], ["long"], ["large"], ["short"]]
        launchers.close()


def test_memory_limits_the_jobs_and_one_always_runs(history):
    with JobServer(Limits(8, 12 * GB, 4 * GB), history).serving() as path:
        launchers = Launchers(path)
        assert launchers.ask("a", "b", "c", "d") == ["a", "b", "c"]
        assert launchers.finish("a") == ["b", "c", "d"]
        assert launchers.ask("huge", "short") == ["b", "c", "d"]
        assert [launchers.finish(source) for source in "bcd"] == [["c", "d"], ["d"], ["huge"]]
        assert launchers.finish("huge") == ["short"]
        launchers.close()


# As torch calls ninja, which wheelyard lets start all files at once only if they will wait for their turn.
NINJA_WITH_ITS_OWN_COMPILER = """
    lines = ["cxx = COMPILER", "rule compile", "  command = $cxx -MD -c $in"]
    open("build.ninja", "w").write("\\n".join([*lines, *(f"build s{n}.o: compile s{n}.c" for n in range(6)), ""]))
    subprocess.run(["ninja", "-v", "-j", os.environ["MAX_JOBS"]], env=os.environ)"""


@pytest.mark.parametrize("call", ["\n    os.system('make -j8')", NINJA_WITH_ITS_OWN_COMPILER], ids=["make", "ninja"])
def test_a_projects_own_parallelism_stays_within_the_budget(cli, tmp_path, monkeypatch, call):
    script = f'#!/bin/sh\ncase "$*" in *-MD*) echo + >> {tmp_path}/log; sleep 0.3; echo - >> {tmp_path}/log;; esac\nexec gcc "$@"'
    call = call.replace("COMPILER", str(tmp_path / "counting-gcc"))
    backend = f"import os, subprocess\ndef build_wheel(*_, **__):{call}\n    raise SystemExit('made')"
    files = {f"p/s{n}.c": f"long f{n}(void) {{ return {time.time_ns()}; }}" for n in range(6)} | {
        "p/Makefile": "all: s0.o s1.o s2.o s3.o s4.o s5.o",
        "p/own.py": backend,
        "p/pyproject.toml": '[build-system]\nrequires = ["ninja"]\nbuild-backend = "own"\nbackend-path = ["."]',
        "counting-gcc": script,
    }
    (write(tmp_path, files) / "counting-gcc").chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "counting-gcc"))
    cli("build", "p", "--jobs", "2").fails(1, "made")
    signs = (tmp_path / "log").read_text().split()
    at_once = [signs[:end].count("+") - signs[:end].count("-") for end in range(len(signs))]
    assert (len(signs), max(at_once)) == (12, 2)


def test_a_link_with_lto_gets_the_variants_jobs():
    assert with_link_jobs(["a.o", "-flto=auto", "-o", "m.so"], 3) == ["a.o", "-flto=3", "-o", "m.so"]
