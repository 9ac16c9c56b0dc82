"""Each shard has a cache folder of its own, as another machine would."""

import re
import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelyard.build.history import Compile
from wheelyard.build.shards import Shard

from support.binaries import MACHINE
from support.compiles import TORCHES, TorchProject
from support.projects import make_project, write
from support.wheels import members_of


def project_of(tmp_path, config="", last="int last;"):
    parts = {f"part{n}.c": f"long part{n}(void) {{ return {time.time_ns()}; }}" for n in range(5)} | {"part5.c": last}
    project = make_project(tmp_path / "p", f'remote-cache = "file:{tmp_path}/remote"\n{config}', files=parts)
    setup = project / "setup.py"
    setup.write_text(re.sub(r"(['\"]native\.c['\"])", rf"\1, *{list(parts)}", setup.read_text()))
    return project


def as_a_new_machine(kept):
    for name in ("ccache", "headers", "history"):
        shutil.rmtree(kept / "cache" / name, ignore_errors=True)


def test_after_all_shards_the_final_build_only_links(cli, tmp_path, kept):
    project, shares = project_of(tmp_path), []
    for number in (1, 2, 3):
        as_a_new_machine(kept)
        said = cli("build", project, "--shard", f"{number}/3").ok().err
        shares.append(int(re.search(r"has (\d+) of 7 files; cache hits: 0%", said)[1]))
    assert sorted(shares) == [2, 2, 3] and not list(tmp_path.glob("wheelhouse/*"))
    as_a_new_machine(kept)
    [final] = cli("build", project, "--json").ok().json["wheels"]
    assert final["cache"] == {"hits": 7, "misses": 0}
    write(tmp_path, {"c.toml": "compiler-cache = false"})
    [clean] = cli("build", project, "--json", "--config", "c.toml", "-w", "clean").ok().json["wheels"]
    modules = [
        {name: data for name, data in members_of(one["wheel"]).items() if ".so" in name} for one in (final, clean)
    ]
    assert modules[0] == modules[1] != {}


def test_an_error_in_the_code_fails_the_shard_that_has_it(cli, tmp_path):
    project = project_of(tmp_path, last="int last = oops;" + "\n" * 2000)
    outcomes = sorted((cli("build", project, "--shard", f"{n}/2") for n in (1, 2)), key=lambda done: done.status)
    outcomes[0].ok()
    outcomes[1].fails(1, "oops")


def test_checks_get_true_answers_and_generated_sources_are_shared_out(cli, tmp_path, kept):
    project = project_of(tmp_path)
    checks = """
import os, subprocess, tempfile
def works(code, *flags):
    open("check.c", "w").write(code)
    return not subprocess.call([os.environ["CC"], *flags, "-c", "check.c", "-o", "check.o"])
assert not (works("int a;", "-Wno-such=1", "-fno-such") or works("#include <no-such.h>") or works("int a = b;"))
generated = os.path.relpath(tempfile.mkdtemp(dir=".")) + "/generated.c"
open(generated, "w").write("int generated;")
"""
    write(
        project,
        {"setup.py": checks + (project / "setup.py").read_text().replace('"native.c"', '"native.c", generated')},
    )
    said = "".join(cli("build", project, "--shard", f"{n}/2").ok().err for n in (1, 2))
    assert re.findall(r"has (\d) of 8 files; cache hits: \d+% of (\d)", said) == [("4", "4")] * 2


@pytest.mark.parametrize("text", ["0/2", "3/2", "2", "a/b", "1/0", "-1/2", "1/2/3"])
def test_what_is_no_shard(cli, tmp_path, text):
    cli("build", make_project(tmp_path / "p"), f"--shard={text}").fails(2, "is not a shard")


def test_a_shard_needs_the_cache(cli, tmp_path):
    cli("build", make_project(tmp_path / "p", "compiler-cache = false"), "--shard=1/2").fails(2, "compiler cache")


@given(st.lists(st.integers(0, 4), max_size=40), st.integers(1, 7), st.randoms(use_true_random=False))
def test_shares_are_whole_apart_balanced_and_free_of_order(architectures, count, chance):
    compiles = [Compile(f"s{n}", "deferred", architectures=["80"] * many) for n, many in enumerate(architectures)]
    shares = [Shard(n + 1, count).sources_of(chance.sample(compiles, len(compiles))) for n in range(count)]
    assert sorted(source for share in shares for source in share) == sorted(one.source for one in compiles)
    loads = [sum(1 + 3 * architectures[int(source[1:])] for source in share) for share in shares]
    assert max(loads) - min(loads) <= 13


@pytest.mark.heavy
@pytest.mark.skipif(MACHINE != "x86_64", reason="the toolchains are x86-64's")
def test_the_remote_cache_serves_architectures_and_other_torches(cli, tmp_path, monkeypatch, kept):
    project, config = TorchProject(cli, tmp_path, monkeypatch, "cu130"), f'remote-cache = "file:{tmp_path}/remote"'
    source = f"#include <ATen/a.h>\n__global__ void kernel(int *p) {{ *p = {project.salt}; }}"

    def tools_run(archs, header="", **options):
        as_a_new_machine(kept)
        command = ["k.cu", *(f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs)]
        files = {"k.cu": source, "torch-headers/ATen/a.h": f"int host();{header}"}
        [compiled] = project.make({"k": command}, files, config=config, **options).compiles
        return {"cicc", "ptxas", "compiler"} & compiled.seconds.keys()

    assert tools_run([80, 90]) == {"cicc", "ptxas", "compiler"}
    assert tools_run([80, 90]) == set()
    assert tools_run([90]) == {"compiler"}
    assert tools_run([80, 90], "int more();", torch=TORCHES[1]) == {"compiler"}
